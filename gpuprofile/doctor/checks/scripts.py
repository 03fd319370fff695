"""What a script's own masks and device numbers come to on this machine."""

from collections.abc import Iterator

from gpuprofile.doctor.checks import masks
from gpuprofile.doctor.facts import Script, Step
from gpuprofile.doctor.findings import Finding, Remedy, lines, not_known
from gpuprofile.doctor.scene import Scene, named
from gpuprofile.hardware.masks import BUS_ORDER, CUDA, leading_number
from gpuprofile.startup import ORDER


def check(scene: Scene, script: Script) -> Iterator[Finding]:
    """At most one finding a step."""
    for step in script.steps:
        if found := next(_judge(scene, script, step), None):
            yield found._replace(line=step.line, cell=step.cell)
    yield from map(not_known, script.unread)


def _judge(scene: Scene, script: Script, step: Step) -> Iterator[Finding]:
    setting = scene.facts.setting
    if step.kind == "late":
        message = f"{CUDA} is set too late to have any effect"
        yield Finding("script-mask-late", message, (step.detail,), Remedy(step.fix))
    elif step.kind == "ineffective" or (step.unexported and not setting.shell_has_mask):
        message = "this mask never reaches the program"
        yield Finding("script-mask-ineffective", message, (step.detail,), Remedy(step.fix))
    elif step.kind == "device":
        yield from _device(scene, script, step)
    elif not _yields(scene, script, step):
        yield from _mask(scene, script, step)


def _yields(scene: Scene, script: Script, step: Step) -> bool:
    """Whether a mask from outside wins. Python's hook sets one too late for a shell script to see."""
    setting = scene.facts.setting
    return step.inherits and (
        step.mask is None or (setting.shell_has_mask if script.is_shell else CUDA in setting.variables)
    )


def _knows_cards(scene: Scene, script: Script) -> bool:
    """A batch script runs on some other node."""
    elsewhere = script.for_scheduler and not scene.facts.setting.in_job
    return scene.vendor != "intel" and bool(scene.seen_under({})) and not elsewhere


def _variables(scene: Scene, script: Script, step: Step) -> dict[str, str]:
    outside = scene.facts.setting.variables
    own = {} if step.mask is None or _yields(scene, script, step) else {CUDA: step.mask}
    return outside | own | ({ORDER: BUS_ORDER} if script.sets_order else {})


def _mask(scene: Scene, script: Script, step: Step) -> Iterator[Finding]:
    setting, variables = scene.facts.setting, _variables(scene, script, step)
    checkable = step.mask is not None and _knows_cards(scene, script)
    fault = masks.fault_in(scene, CUDA, step.mask or "") if checkable else None
    spelled = CUDA if step.mask is None else f"{CUDA}={step.mask or repr('')}"
    if fault and fault.code != "mask-hides-all":
        advice = (
            f"write {masks.mended(scene, step.mask or '')}, or delete the line and choose with gpuprofile"
        )
        yield Finding(
            "script-mask-missing-card" if fault.code == "mask-missing-card" else fault.code,
            f"{spelled} {fault.why}",
            (masks.has(scene), masks.gets(scene.seen_under(variables))),
            Remedy(advice),
        )
    chosen = setting.device not in (None, "unmanaged") or CUDA in setting.variables
    differs = step.mask is None or step.mask != setting.variables.get(CUDA)
    # A default loses to a mask, but an `auto` has none yet.
    if (chosen and differs) or (script.for_scheduler and not step.inherits):
        given = f"{CUDA}={setting.variables.get(CUDA)}"
        choice = (
            "the cards that the scheduler gives"
            if script.for_scheduler
            else f"the choice of {setting.device or given}"
        )
        yield Finding(
            "script-mask-overrides",
            f"{spelled} replaces {choice}",
            lines(
                setting.origin and f"chosen by {setting.origin}",
                checkable and masks.gets(scene.seen_under(variables)),
            ),
            Remedy(step.fix),
            "warning",
        )
    if fault and step.sure:
        remedy = Remedy("unless the CPU is meant, delete the line")
        yield Finding(fault.code, f"{spelled} {fault.why}", (), remedy, "warning")
    if checkable:
        yield from masks.order_of(scene, variables)


def _device(scene: Scene, script: Script, step: Step) -> Iterator[Finding]:
    if not _knows_cards(scene, script) or (step.mask is None and not step.inherits):
        return
    variables = _variables(scene, script, step)
    cards = scene.seen_under(variables)
    seen = [f"cuda:{number} is {named(card)}" for number, card in enumerate(cards)]
    if scene.will_pick and CUDA not in variables:
        device = str(scene.facts.setting.device)
        count = min(leading_number(device.partition(":")[2]) or 1, len(cards))
        evidence = [f"{device} gives a program {count}"]
    else:
        count = len(cards)
        evidence = seen[:4]
        if CUDA in variables:
            evidence.append(f"under {CUDA}={variables[CUDA]}, cards are counted anew from 0")
    if 0 < count <= step.index:
        valid = (
            "the one visible card is number 0" if count == 1 else f"the visible cards are 0 to {count - 1}"
        )
        advice = step.fix or ("use device 0" if count == 1 else f"use a device from 0 to {count - 1}")
        yield Finding(
            "script-device-index", f"{step.detail} is out of range: {valid}", tuple(evidence), Remedy(advice)
        )
