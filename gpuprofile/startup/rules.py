"""Who wins: the six rules of docs/who-wins.md, as one pure function from an environment to changes."""

from . import MASKS, ORDER, STATE
from .record import held_choice, hold_fields, keys_of, read_record, recorded, write_record
from .schedulers import SCHEDULERS_MASKS, find_job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Collection, Mapping

    from .shapes import Answer, Ask, Changes, Choice, Environ, Outcome, Plan, Record


def decide(
    environ: "Environ",
    ask: "Ask",
    request: "str | None" = None,
    holder: int = 0,
    alive: "Callable[[str], bool] | None" = None,
) -> "Outcome":
    """`ask` resolves profiles; nothing else is read, and nothing is changed.

    `holder` is the process that a request belongs to. Only a prompt passes `alive`, to drop a dead hold.
    """
    record = read_record(environ.get(STATE))
    variable = environ.get("GPUPROFILE", "").strip()
    is_new = variable not in ("", record.get("variable"))
    job, allocated = find_job(environ, record, ask)
    entered_job = job != record.get("job", "")
    held = "hold" in record and not entered_job and (alive is None or alive(record["hold"]))
    if request is None and held and is_new:  # Rule 3
        request = variable
    names = MASKS if job else _masks_that_count(environ, record, ask)
    work = _Changes(environ, record, names, bool(job) and entered_job, allocated, request is not None)

    notes: list[str] = []
    if request is not None:  # Rule 5
        claim: Record = {key: record[key] for key in ("claims", "claim") if held and key in record}
        bounds = {**work.foreign, **claim, "job": job, ORDER: work.theirs(ORDER) or ""}
        plan, choice = _first_that_works(ask(("request", request, bounds)), notes)
        if plan or not held:
            masks = work.masks_of(plan)
            work.put({**plan.get("extras", {}), **dict.fromkeys(work.foreign if masks else ()), **masks})
            work.fields.update({**claim, **plan.get("claim", {}), **hold_fields(choice, holder)})
            return work.outcome(choice, notes, variable, job)

    if held:  # Rule 3: the record is the plan, and stays as it is.
        choice = held_choice(record)
        work.restore(record)
        if work.overridden and choice["source"] != "scheduler":
            choice = _outranked(choice, "mask")
        return {"changes": work.differences(), "choice": choice, "notes": notes}

    # A Ray worker is given its mask later, counted in the mask that it starts with.
    decided = work.foreign or job or "RAY_RAYLET_PID" in environ
    answer = ask(("keys" if decided else "choose", variable, {}))
    plan, choice = _first_that_works(answer, notes)
    masks = work.masks_of(plan)
    if work.foreign or job:  # Rules 1 and 4
        if is_new and choice["source"] == "variable":
            winner = ", ".join([f"{n}={v!a}" for n, v in work.foreign.items()]) or "this scheduler job"
            notes.append(f"GPUPROFILE={variable!a} loses to {winner} (try: gpuprofile run)")
        device = choice.get("device", "unmanaged")
        choice = _outranked(choice, "scheduler" if allocated or not work.foreign else "mask")
        if job.startswith("slurm") and not (work.foreign or allocated) and device != "unmanaged":
            masks = answer["cpu"]
            choice.update(device="cpu", instead_of=device)
    work.put({**plan.get("extras", {}), **masks})
    return work.outcome(choice, notes, variable, job)


def changed(environ: "Mapping[str, str]", changes: "Changes") -> "dict[str, str]":
    return {name: value for name, value in {**environ, **changes}.items() if value is not None}


def _masks_that_count(environ: "Environ", record: "Record", ask: "Ask") -> "Collection[str]":
    """AMD's or Intel's variable hides nothing where there is no such card, and so decides nothing."""
    if all(environ.get(name) in (None, record.get("set." + name)) for name in MASKS[1:]):
        return MASKS
    return ask(("vendors", "", {})).get("cpu", MASKS)


def _first_that_works(answer: "Answer", notes: "list[str]") -> "tuple[Plan, Choice]":
    """Rule 6: a source that fails is skipped, aloud. Its `require` survives."""
    choice = {"source": "none"}
    for plan in answer["plans"]:
        if "require" in plan["choice"]:
            choice["require"] = "1"
        if "problem" not in plan:
            notes += [plan["warning"]] if "warning" in plan else []
            return plan, {**choice, **plan["choice"]}
        notes.append(plan["problem"])
    return {}, choice


def _outranked(choice: "Choice", source: str) -> "Choice":
    """A choice whose device something else decides. Its other keys still apply."""
    kept: Choice = {key: choice[key] for key in ("profile", "memory", "require") if key in choice}
    return {**kept, "source": source}


class _Changes:
    """Rules 1 and 2. It starts by withdrawing what is ours, and then sets only what is nobody's."""

    def __init__(
        self,
        environ: "Environ",
        record: "Record",
        counted: "Collection[str]",
        new_job: bool,
        allocated: bool,
        requested: bool,
    ) -> None:
        self.environ = environ
        self.wanted: Changes = {}
        self.fields: Record = {}  # of the next record
        for name, value in recorded(record).items():
            now = environ.get(name)
            if new_job and name in MASKS and (now is None or (allocated and name in SCHEDULERS_MASKS)):
                continue  # Rule 4: the scheduler wrote or removed this mask, even if it equals ours
            if now == value:
                self.wanted[name] = record.get("was." + name)
            elif now is not None:  # overridden, but direnv for one puts our value back later
                self.fields.update({key: record[key] for key in keys_of(name) if key in record})
        masks = {name: self.theirs(name) for name in counted}
        self.foreign = {name: mask for name, mask in masks.items() if mask is not None}
        self.overridden = any(name not in self.wanted for name in self.foreign)
        if self.overridden and ORDER in self.wanted:
            del self.wanted[ORDER]  # a launcher's numbers were counted in our order
            if not requested:
                self.fields["set." + ORDER] = environ.get(ORDER, "")

    def theirs(self, name: str) -> "str | None":
        """What the variable would be without us."""
        return self.wanted[name] if name in self.wanted else self.environ.get(name)

    def masks_of(self, plan: "Plan") -> "Changes":
        masks = plan.get("masks", {})
        return (
            plan["masks_by_uuid"]
            if ORDER in masks and self.theirs(ORDER) not in (None, masks[ORDER])
            else masks
        )

    def put(self, variables: "Changes") -> None:
        """A mask comes here only when it may override. Any other variable of the user's is left alone."""
        for name, value in variables.items():
            before = self.theirs(name)
            if before is None or name in MASKS:
                for key in keys_of(name):
                    self.fields.pop(key, None)
                self.wanted[name] = value
                self.fields[("unset." if value is None else "set.") + name] = value or ""
                if before is not None:
                    self.fields["was." + name] = before

    def restore(self, record: "Record") -> None:
        """Set again what a held record says, apart from the device if a foreign mask decides that."""
        for name, value in recorded(record).items():
            is_device = name in MASKS or name == ORDER
            if not (is_device and self.overridden) and (name in self.wanted or name not in self.environ):
                self.wanted[name] = value

    def differences(self) -> "Changes":
        return {name: value for name, value in self.wanted.items() if self.environ.get(name) != value}

    def outcome(self, choice: "Choice", notes: "list[str]", variable: str, job: str) -> "Outcome":
        if variable:
            self.fields["variable"] = variable
        if job and self.fields:
            self.fields["job"] = job
        self.wanted[STATE] = write_record(self.fields)
        return {"changes": self.differences(), "choice": choice, "notes": notes}
