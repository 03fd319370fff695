"""Who wins: the six rules of docs/who-wins.md. Facts and plans go in, and changes come out."""

from __future__ import annotations

from .. import MASKS, ORDER, STATE
from ..formats import write_record
from ..values import Assignment, Choice, Hold, Outcome, Plan, Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Mapping, Sequence

    from ..values import Answer, Changes
    from .inheritance import Inheritance


def decide(found: Inheritance, answer: Answer, holder: int) -> Outcome:
    """`answer` is to `found.question`, and `holder` is the process that a request belongs to."""
    plan, notes = _first_that_works(answer.plans)
    if found.request is not None and not (plan.problem and found.hold):
        return _requested(found, plan, holder).replace(notes=notes)
    if found.hold:
        return _held(found, found.hold.choice).replace(notes=notes)
    if not (found.foreign or found.job.name):
        return _assigning(found, {**plan.extras, **_masks(found, plan)}, plan.choice).replace(notes=notes)
    if found.variable_is_new and plan.choice.source == "variable":
        winner = ", ".join(f"{name}={mask!a}" for name, mask in found.foreign.items()) or "this scheduler job"
        notes.append(f"GPUPROFILE={found.variable!a} loses to {winner} (try: gpuprofile run)")
    return _outranked(found, plan, answer.cpu).replace(notes=notes)


def _first_that_works(plans: Sequence[Plan]) -> tuple[Plan, list[str]]:
    """Rule 6: a source that fails is skipped, aloud. Its `require` survives."""
    notes: list[str] = []
    kept = {}
    for plan in plans:
        if plan.choice.require:
            kept["require"] = "1"
        if not plan.problem:
            choice = plan.choice.replace(keys={**kept, **plan.choice.keys})
            return plan.replace(choice=choice), [*notes, plan.warning] if plan.warning else notes
        notes.append(plan.problem)
    return Plan(Choice(keys=kept), problem="no source works"), notes


def _requested(found: Inheritance, plan: Plan, holder: int) -> Outcome:
    """Rule 5: a request's masks replace the foreign ones, and it is held."""
    masks = _masks(found, plan)
    variables = {**plan.extras, **dict.fromkeys(found.foreign if masks else ()), **masks}
    held = Record(hold=Hold(holder, plan.choice), claim=plan.claim or found.bounds.claim)
    return _assigning(found, variables, plan.choice, held)


def _held(found: Inheritance, choice: Choice) -> Outcome:
    """Rule 3: the record is the plan, and stays as it is. A foreign mask still decides the device."""
    wanted = dict(found.withdrawn)
    for name, value in found.record.ours.items():
        yields = found.overridden and name in (*MASKS, ORDER)
        if not yields and (name in wanted or name not in found.environ):
            wanted[name] = value
    if found.overridden and choice.source != "scheduler":
        choice = Choice("mask", profile=choice.profile, keys=choice.keys)
    return Outcome(_differences(found, wanted), choice)


def _outranked(found: Inheritance, plan: Plan, cpu: Mapping[str, str | None]) -> Outcome:
    """Rules 1 and 4: a foreign mask or a scheduler decides the device. The other keys still apply."""
    source = "mask" if found.foreign and not found.job.allocated else "scheduler"
    choice = Choice(source, profile=plan.choice.profile, keys=plan.choice.keys)
    given_no_gpu = found.job.name.startswith("slurm") and not (found.foreign or found.job.allocated)
    if given_no_gpu and plan.choice.device not in (None, "unmanaged"):
        choice = choice.replace(device="cpu", instead_of=plan.choice.device)
        return _assigning(found, {**plan.extras, **cpu}, choice)
    return _assigning(found, plan.extras, choice)


def _masks(found: Inheritance, plan: Plan) -> Mapping[str, str | None]:
    """Our numbers count in our order, so under the user's own they give way to UUIDs."""
    usual = plan.masks.usual
    return plan.masks.by_uuid if ORDER in usual and found.theirs(ORDER) not in (None, usual[ORDER]) else usual


def _assigning(
    found: Inheritance, variables: Mapping[str, str | None], choice: Choice, held: Record | None = None
) -> Outcome:
    """Rules 1 and 2: withdraw what is ours, then set what is nobody's. A mask comes here only to override."""
    wanted, assignments = dict(found.withdrawn), dict(found.displaced)
    for name, value in variables.items():
        if found.theirs(name) is None or name in MASKS:
            wanted[name] = value
            assignments[name] = Assignment(value, found.theirs(name))
    record = (held or Record()).replace(assignments=assignments, variable=found.variable)
    wanted[STATE] = None if record == Record() else write_record(record.replace(job=found.job.name))
    return Outcome(_differences(found, wanted), choice)


def _differences(found: Inheritance, wanted: Changes) -> Changes:
    return {name: value for name, value in wanted.items() if found.environ.get(name) != value}
