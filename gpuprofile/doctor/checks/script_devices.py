"""Which cards each line of a script gets, and whether the devices that it names are among them."""

from collections.abc import Iterator

from gpuprofile.doctor.catalog import PACKAGES
from gpuprofile.doctor.checks import masks
from gpuprofile.doctor.facts import Script, Step
from gpuprofile.doctor.findings import Finding, Remedy, error, lines, note
from gpuprofile.doctor.scene import Scene
from gpuprofile.errors import GpuProfileError
from gpuprofile.hardware.masks import BUS_ORDER, CUDA, ORDERS
from gpuprofile.hook import ORDER
from gpuprofile.hook.rules.strict import inside
from gpuprofile.profiles.selectors import parse_device


def if_it_runs(step: Step, found: Finding) -> Finding:
    """A card that is not here is an error only on a line that is sure to run, and to stop the program."""
    if step.sure:
        return found
    doubt = "a run may not reach this, may catch the failure, or may be given another value"
    return found._replace(evidence=(*found.evidence, doubt), severity="warning")


def starts_with_a_mask(scene: Scene, script: Script) -> bool:
    setting = scene.facts.setting
    return setting.shell_has_mask if script.is_shell else CUDA in setting.variables


def is_default(scene: Scene, script: Script, step: Step) -> bool:
    """Whether a mask from outside wins. Python's hook sets one too late for a shell script to see."""
    return step.inherits and (step.mask is None or starts_with_a_mask(scene, script))


def is_confined(scene: Scene, script: Script, step: Step) -> bool:
    """Whether the step's mask is read inside the choice. That takes a hooked Python."""
    setting = scene.facts.setting
    is_python = step.to_python or not script.is_shell
    is_told_apart = not script.is_shell or scene.facts.host.system == "linux"  # from a mask of the user's
    in_force = setting.strict or (setting.confines and is_told_apart and not step.looks_typed)
    in_force &= not setting.disabled and setting.source != "scheduler"
    return in_force and is_python and scene.facts.python.hooked and not script.for_scheduler


def confined(scene: Scene, mask: str | None) -> str:
    """What the hook makes of a mask. For an `auto` that has no cards yet, any cards will do."""
    any_cards = ",".join(map(str, range(_count_of(scene, scene.facts.setting.device or ""))))
    return inside(mask, scene.facts.setting.variables.get(CUDA, any_cards))


def knows_cards(scene: Scene, script: Script) -> bool:
    """A batch script runs on some other node."""
    elsewhere = script.for_scheduler and not scene.facts.setting.in_job
    return scene.vendor != "intel" and bool(scene.seen_under({})) and not elsewhere


def variables_at(scene: Scene, script: Script, step: Step) -> dict[str, str]:
    outside = scene.facts.setting.variables
    own = {} if step.mask is None or is_default(scene, script, step) else {CUDA: step.mask}
    if is_confined(scene, script, step):
        return outside | ({CUDA: confined(scene, step.mask)} if own else {})
    if script.sets_order:
        own[ORDER] = BUS_ORDER
    for each in script.steps:
        if each.name == ORDER and each.value in ORDERS and each.sure and not each.inherits:
            own[ORDER] = each.value
    return outside | own


def _has_own_mask(scene: Scene, script: Script, step: Step) -> bool:
    return not step.inherits or (step.mask is not None and not is_default(scene, script, step))


def _own_choice(scene: Scene, script: Script, step: Step) -> str | None:
    """The script's own `run`, or its GPUPROFILE where no mask beats that."""
    setting = scene.facts.setting
    has_foreign_mask = CUDA in setting.variables and CUDA not in setting.ours
    is_beaten = _has_own_mask(scene, script, step) or has_foreign_mask
    return step.choice if step.is_request or not is_beaten else None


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
    if step.discards_mask and not is_confined(scene, script, step):
        return len(scene.seen_under({})), [masks.has(scene)]
    choice, variables = _own_choice(scene, script, step), variables_at(scene, script, step)
    if choice is None and step.mask is None and not step.inherits:
        return 0, []
    if choice is None and scene.will_pick and CUDA not in variables:
        choice = scene.facts.setting.device
    if choice is not None:
        count = _count_of(scene, choice)
        return count, [f"{choice} gives a program {count}"]
    cards = scene.seen_under(variables)
    evidence = masks.numbered(cards)
    if CUDA in variables:
        evidence.append(f"under {CUDA}={variables[CUDA]}, cards are counted anew from 0")
    return len(cards), evidence


def is_moved(scene: Scene, script: Script, step: Step) -> bool:
    """Whether the hook sends the request into the choice, as it does PyTorch's, and TensorFlow's `/gpu:N`."""
    frameworks = script.frameworks or [build.framework for build in scene.facts.builds]
    is_its = "tensorflow" in frameworks if "/" in step.detail else "torch" in frameworks
    is_anothers = step.name in {*PACKAGES, "list"} - {"torch", "tensorflow"}
    is_request = scene.facts.setting.confines and not (step.is_count or step.discards_mask)
    return is_request and is_its and not is_anothers and is_confined(scene, script, step)


def check(scene: Scene, script: Script, step: Step) -> Iterator[Finding]:
    count, evidence = _visible_at(scene, script, step) if knows_cards(scene, script) else (0, [])
    is_wrapped = step.discards_mask and not step.is_count and is_confined(scene, script, step)
    if is_wrapped or not max(step.at_least, 1) <= count <= step.index:
        return
    if is_moved(scene, script, step):
        yield note(
            "script-mask-confined", f"{step.detail} is beyond the chosen cards, so it goes to one of them"
        )
        return
    valid = "the one visible card is number 0" if count == 1 else f"the visible cards are 0 to {count - 1}"
    message = f"{'the last of ' if step.is_count else ''}{step.detail} is out of range: {valid}"
    advice = "use device 0" if count == 1 else f"use a device from 0 to {count - 1}"
    remedy = Remedy("start one process for each visible card" if step.is_count else advice)
    setting = scene.facts.setting
    from_outside = is_confined(scene, script, step) or not _has_own_mask(scene, script, step)
    if from_outside and step.choice is None and step.index < len(scene.seen_under({})) and not setting.in_job:
        chosen = f"the choice of {setting.device}" if setting.device else f"this shell's {CUDA}"
        evidence = list(lines(f"{chosen} hides the other cards", setting.chosen_by, *evidence))
        if step.is_count:
            message = f"{chosen} gives {count} of the {step.index + 1} cards that {step.detail} needs"
            remedy = Remedy("give it more for this run", f"gpuprofile run auto:{step.index + 1} -- COMMAND")
    yield if_it_runs(step, error("script-device-index", message, *evidence, fix=remedy))
