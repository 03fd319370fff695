"""What a script's own masks and device numbers come to on this machine."""

from collections.abc import Iterator

from gpuprofile.doctor.checks import masks
from gpuprofile.doctor.facts import TITLES, Facts, Script, Step
from gpuprofile.doctor.findings import Finding, Remedy, lines, not_known
from gpuprofile.doctor.scene import Scene, named
from gpuprofile.errors import GpuProfileError
from gpuprofile.hardware.masks import BUS_ORDER, CUDA, ORDERS
from gpuprofile.profiles.selectors import parse_device
from gpuprofile.startup import ORDER

_DELETE_IT = "delete the line"


def check(scene: Scene, script: Script) -> Iterator[Finding]:
    """At most one finding a step. Of a line that is reached in several ways, the worst is kept."""
    once: dict[tuple[object, ...], Finding] = {}
    for step in script.steps:
        if found := next(_judge(scene, script, step), None):
            key = (step.cell, step.line, found.code, found.message)
            if key not in once or found.is_error:
                once[key] = found._replace(line=step.line, cell=step.cell)
    yield from once.values()
    yield from _absent_frameworks(scene.facts, script)
    yield from map(not_known, script.unread)


def _absent_frameworks(facts: Facts, script: Script) -> Iterator[Finding]:
    installed = [build.framework for build in facts.builds]
    for framework, title in TITLES.items():
        if framework in script.needs and framework not in installed:
            message = f"the script needs {title}, which {facts.python.executable} does not have"
            remedy = Remedy("install it, or name the Python that runs the script with --python PATH")
            yield Finding("install-broken", message, (), remedy, "warning", framework=framework)


def _if_it_runs(step: Step, found: Finding) -> Finding:
    """A card that is not here is an error only on a line that is sure to run, and to stop the program."""
    if step.sure:
        return found
    doubt = "the script may not reach this, or may catch the failure"
    return found._replace(evidence=(*found.evidence, doubt), severity="warning")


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
    elif step.kind == "variable":
        yield from _variable(scene, script, step)
    elif not _yields(scene, script, step):
        yield from _mask(scene, script, step)


def _yields(scene: Scene, script: Script, step: Step) -> bool:
    """Whether a mask from outside wins. Python's hook sets one too late for a shell script to see."""
    if step.removes:
        return _is_chosen_again(scene, step)
    return step.inherits and (step.mask is None or _starts_with_a_mask(scene, script))


def _starts_with_a_mask(scene: Scene, script: Script) -> bool:
    setting = scene.facts.setting
    return setting.shell_has_mask if script.is_shell else CUDA in setting.variables


def _is_chosen_again(scene: Scene, step: Step) -> bool:
    """A hooked Python works a stored choice out anew, whatever a shell has done to the variables."""
    setting = scene.facts.setting
    is_stored = setting.source not in ("run", "mask", "scheduler")
    return step.to_python and scene.facts.python.hooked and is_stored and not setting.disabled


def _knows_cards(scene: Scene, script: Script) -> bool:
    """A batch script runs on some other node."""
    elsewhere = script.for_scheduler and not scene.facts.setting.in_job
    return scene.vendor != "intel" and bool(scene.seen_under({})) and not elsewhere


def _variables(scene: Scene, script: Script, step: Step) -> dict[str, str]:
    outside = scene.facts.setting.variables
    own = {} if step.mask is None or _yields(scene, script, step) else {CUDA: step.mask}
    if script.sets_order:
        own[ORDER] = BUS_ORDER
    for each in script.steps:
        if each.name == ORDER and each.value in ORDERS and each.sure and not each.inherits:
            own[ORDER] = each.value
    return outside | own


def _variable(scene: Scene, script: Script, step: Step) -> Iterator[Finding]:
    setting, spelled = scene.facts.setting, f"{step.name}={step.value}"
    if (step.inherits and step.name in setting.variables) or scene.on_cpu:
        return
    if step.name != ORDER:
        uses_jax = "jax" in script.frameworks or not script.frameworks
        if step.sure and uses_jax and masks.keeps_jax_off(scene, step.name, step.value):
            remedy = Remedy(f"unless the CPU is meant, {_DELETE_IT}")
            yield Finding("platform-forced", f"{spelled} keeps JAX off the card", (), remedy, "warning")
    elif step.value not in ORDERS:
        if scene.vendor == "nvidia":
            remedy = Remedy(f"it takes exactly {' or '.join(ORDERS)}")
            yield _if_it_runs(
                step, Finding("mask-invalid", f"{spelled} keeps CUDA from starting", (), remedy)
            )
    elif CUDA in setting.ours and not _is_chosen_again(scene, step):
        got = scene.seen_under(setting.variables | {ORDER: step.value})
        if got != scene.visible:
            message = f"{spelled} numbers the cards anew, and so replaces the choice of {setting.device}"
            evidence = lines(setting.chosen_by, masks.gets(got))
            yield Finding("script-mask-overrides", message, evidence, Remedy(_DELETE_IT), "warning")


def _give_way(scene: Scene, script: Script, step: Step) -> Remedy:
    """A default helps only where the choice is a mask by the time that the script starts."""
    if step.inherits or step.removes or not (_starts_with_a_mask(scene, script) or script.for_scheduler):
        return Remedy(_DELETE_IT)
    if script.is_shell:
        default = f"{CUDA}=${{{CUDA}:-{'...' if step.mask is None else step.mask}}}"
        return Remedy(f"delete it, or make it a default: {default}")
    return Remedy(f"{_DELETE_IT}, or use os.environ.setdefault")


def _mask(scene: Scene, script: Script, step: Step) -> Iterator[Finding]:
    setting, variables = scene.facts.setting, _variables(scene, script, step)
    checkable = step.mask is not None and _knows_cards(scene, script) and step.at_least <= len(scene.visible)
    fault = masks.fault_in(scene, CUDA, step.mask or "") if checkable else None
    spelled = CUDA if step.mask is None else f"{CUDA}={step.mask or repr('')}"
    spelled = f"unsetting {CUDA}" if step.removes else spelled
    if fault and fault.code != "mask-hides-all":
        advice = (
            f"write {masks.mended(scene, step.mask or '')}, or delete the line and choose with gpuprofile"
        )
        found = Finding(
            "script-mask-missing-card" if fault.code == "mask-missing-card" else fault.code,
            f"{spelled} {fault.why}",
            (masks.has(scene), masks.gets(scene.seen_under(variables))),
            Remedy(advice),
        )
        yield _if_it_runs(step, found) if fault.code == "mask-missing-card" else found
    chosen = setting.device not in (None, "unmanaged") or CUDA in setting.variables
    differs = step.mask is None or step.mask != setting.variables.get(CUDA)
    # A default loses to a mask, but an `auto` has none yet.
    if (chosen and differs) or (script.for_scheduler and not step.inherits):
        given = f"{CUDA}={setting.variables.get(CUDA)}"
        choice = f"the choice of {setting.device or given}"
        message = (
            f"{spelled} replaces {'the cards that the scheduler gives' if script.for_scheduler else choice}"
        )
        evidence = lines(setting.chosen_by, checkable and masks.gets(scene.seen_under(variables)))
        yield Finding("script-mask-overrides", message, evidence, _give_way(scene, script, step), "warning")
    if fault and step.sure:
        remedy = Remedy(f"unless the CPU is meant, {_DELETE_IT}")
        yield Finding(fault.code, f"{spelled} {fault.why}", (), remedy, "warning")
    if checkable:
        yield from masks.order_of(scene, variables)


def _own_choice(scene: Scene, script: Script, step: Step) -> str | None:
    """The script's own `run`, or its GPUPROFILE where no mask beats that."""
    setting = scene.facts.setting
    has_own_mask = not step.inherits or (step.mask is not None and not _yields(scene, script, step))
    has_foreign_mask = CUDA in setting.variables and CUDA not in setting.ours
    return step.choice if step.is_request or not (has_own_mask or has_foreign_mask) else None


def _count_of(scene: Scene, choice: str) -> int:
    """How many cards a choice gives. 0 if that is not known, as for a profile's name."""
    try:
        selector = parse_device(choice)
    except GpuProfileError:
        return 0
    if not isinstance(selector, str) and selector.kind == "auto":
        return min(selector.number, len(scene.seen_under({})))
    return len(masks.cards_of(scene, choice) or ())


def _visible_at(scene: Scene, script: Script, step: Step) -> tuple[int, list[str]]:
    """How many cards the program sees, or 0 if that is not known, and the evidence."""
    choice, variables = _own_choice(scene, script, step), _variables(scene, script, step)
    if choice is None and step.mask is None and not step.inherits:
        return 0, []
    if choice is None and scene.will_pick and CUDA not in variables:
        choice = scene.facts.setting.device
    if choice is not None:
        count = _count_of(scene, choice)
        return count, [f"{choice} gives a program {count}"]
    cards = scene.seen_under(variables)
    evidence = [f"cuda:{number} is {named(card)}" for number, card in enumerate(cards[:4])]
    if CUDA in variables:
        evidence.append(f"under {CUDA}={variables[CUDA]}, cards are counted anew from 0")
    return len(cards), evidence


def _device(scene: Scene, script: Script, step: Step) -> Iterator[Finding]:
    count, evidence = _visible_at(scene, script, step) if _knows_cards(scene, script) else (0, [])
    if max(step.at_least, 1) <= count <= step.index:
        valid = (
            "the one visible card is number 0" if count == 1 else f"the visible cards are 0 to {count - 1}"
        )
        advice = step.fix or ("use device 0" if count == 1 else f"use a device from 0 to {count - 1}")
        message = f"{step.detail} is out of range: {valid}"
        yield _if_it_runs(step, Finding("script-device-index", message, tuple(evidence), Remedy(advice)))
