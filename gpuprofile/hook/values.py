"""The values that a choice passes through, from its source to the variables. `formats` writes them down."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import (
        Any,
        Collection,
        Dict,
        Mapping,
        Optional,
        Sequence,
        Tuple,
        TypeVar,
        Union,
        dataclass_transform,
    )

    Self = TypeVar("Self")
    Changes = Dict[str, Optional[str]]  # None removes a variable, which is not the same as emptying it
    File = Tuple[str, str, Union[bytes, str]]  # its source, its path, and its bytes or why there are none

    @dataclass_transform(frozen_default=True)
    class _Checked: ...
else:
    _Checked = object


class Value(_Checked):
    """A small dataclass. Importing `dataclasses` or `typing` takes as long as Python's whole start."""

    def __init__(self, *ordered: object, **named: object) -> None:
        vars(self).update(zip(type(self).__annotations__, ordered), **named)

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in type(self).__annotations__}

    def replace(self: Self, **changes: object) -> Self:
        return type(self)(**{**vars(self), **changes})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.fields() == other.fields()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.fields()})"


class Choice(Value):
    """What is in force, and where it comes from."""

    source: str = "none"
    path: str | None = None
    profile: str | None = None
    device: str | None = None
    pending: str | None = None  # "pick" for an `auto` with no card yet, "name" while the driver is awaited
    alternatives: str | None = (
        None  # while it is pending, those after its own device, as `cpu` in `auto or cpu`
    )
    instead_of: str | None = None  # the device that a Slurm job with no GPU would have had
    keys: Mapping[str, str] = {}  # the profile's other keys, in their canonical spelling
    uuids: str | None = None  # the chosen NVIDIA cards, for reading a mask inside them
    narrows: str | None = None  # for the source "mask", the device that this mask was read inside

    @property
    def is_auto(self) -> bool:
        return (self.device or "").startswith("auto")

    @property
    def strict(self) -> bool:
        """Whether every mask is read inside it, the user's too."""
        return self.keys.get("strict") == "1"

    @property
    def confines(self) -> bool:
        """Whether a script's mask, and the devices that it names, are read inside it."""
        is_ours = self.device not in (None, "unmanaged") and self.source != "scheduler"
        return bool(self.narrows) or (is_ours and self.keys.get("strict") != "0")

    @property
    def memory(self) -> str | None:
        """`growth`, a share such as `80%`, or a number of bytes."""
        return self.keys.get("memory")

    @property
    def require(self) -> bool:
        return "require" in self.keys

    @property
    def pool(self) -> str | None:
        return self.keys.get("pool")

    @property
    def min_free(self) -> int | None:
        return int(self.keys["min_free"]) if "min_free" in self.keys else None

    @property
    def jobs_per_gpu(self) -> int:
        return int(self.keys.get("jobs_per_gpu", 1))

    @property
    def timeout(self) -> float | None:
        return float(self.keys["timeout"]) if "timeout" in self.keys else None


class Assignment(Value):
    """What we made of a variable, and what it was before. None stands for absent."""

    value: str | None
    before: str | None = None


class Hold(Value):
    """A choice that a process keeps for all that it starts."""

    pid: int
    choice: Choice


class Claimed(Value):
    """The slots that a job holds, and the mark that its descendants share them under."""

    slots: Sequence[str]
    mark: str
    folder: str


class Record(Value):
    """The state record, by which a process tells our variables from the user's."""

    assignments: Mapping[str, Assignment] = {}
    variable: str = ""  # the GPUPROFILE in force when it was written
    job: str = ""
    hold: Hold | None = None
    claim: Claimed | None = None
    scripts_masks: Mapping[str, str] = {}  # what a script's masks came to, where that is not the whole choice

    @property
    def ours(self) -> Changes:
        return {name: assignment.value for name, assignment in self.assignments.items()}


class SchedulerJob(Value):
    """The job that a process is in. Outside one, the name is empty."""

    name: str = ""
    allocated: bool = False  # its masks came with an allocation of GPUs
    doubtful_node: str = ""  # it counts as a job only if Slurm manages this node's GPUs


class AllowedCards(Value):
    """What a request must stay inside."""

    masks: Mapping[str, str] = {}  # those that are not ours
    order: str = ""  # the one that they count in
    job: str = ""
    claim: Claimed | None = None  # an ancestor's


class Masks(Value):
    """The variables that show some cards and hide the rest."""

    usual: Mapping[str, str | None] = {}
    by_uuid: Mapping[str, str | None] = {}  # for when the user has exported another CUDA_DEVICE_ORDER


class Plan(Value):
    """One source, resolved on this machine."""

    choice: Choice = Choice()
    masks: Masks = Masks()
    extras: Mapping[str, str | None] = {}  # the variables from `memory` and `env`
    claim: Claimed | None = None
    warning: str = ""
    problem: str = ""  # why the source is skipped


class Question(Value):
    """What the resolver is asked. The purposes are:

    choose    the sources' plans, with `spelling` as GPUPROFILE
    keys      the same without their devices, since a mask or a scheduler decides that
    request   the plan for `spelling`, inside `bounds`
    vendors   which masks mean anything on this machine
    slurm     whether Slurm manages the GPUs of the node `spelling`
    """

    purpose: str
    spelling: str = ""
    bounds: AllowedCards | None = None


class Answer(Value):
    plans: Sequence[Plan] = ()  # highest first, down to the first that works
    cpu: Mapping[str, str | None] = {}  # the masks that hide every card of this machine
    own_folders: Sequence[str] = ()  # those that the user's store has a choice for, which shells watch
    managed: bool = True  # by Slurm
    boot: bytes | None = None  # the boot that it holds for, if it depends on the hardware
    expires: float | None = None  # if it was given without the driver
    cards_stamp: str = ""  # that of the cards which it rests on, if the driver was asked


class Outcome(Value):
    """What the rules decided."""

    changes: Changes
    choice: Choice
    notes: Sequence[str] = ()
    guarded: bool = False  # the rules want to hear when the program assigns a mask
    rests_on_ancestors: bool = False  # so the same variables may lead elsewhere in another process


class CardRequest(Value):
    """What one pick asks of the claims folder. Cards go by their keys."""

    folder: str
    labels: Mapping[str, str]  # every card that would do, and what to call it
    models: Mapping[str, str]
    present: Sequence[str]  # every card of the machine that anyone could take
    parents: Mapping[str, str]  # an ancestor's claim on each card, if these are being shared out
    mark: str  # that claim's own
    need: int
    slots: int
    min_free: int  # bytes, or 0
    limit: int  # cards a user, or 0
    reserved: Mapping[str, str] = {}  # cards that this user may not take now, and a sentence that says why
    memory: Mapping[str, int] = {}  # the bytes that the job would be promised on each card
    warnings: Sequence[str] = ()  # about cards that the user has named
    rules: str = ""  # changes whenever the administrator's rules in force do, for any user

    def scope(self, key: str) -> str:
        """What the job would take a slot of: the card, or an ancestor's claim on it."""
        return self.parents.get(key, key)

    def narrowed(self, keys: Collection[str]) -> CardRequest:
        return self.replace(labels={key: label for key, label in self.labels.items() if key in keys})

    @property
    def most_memory(self) -> int:
        return max(self.memory.values(), default=0)


class Availability(Value):
    """The cards as they are now. The terms can change too: a card is reserved, or an ancestor ends."""

    terms: CardRequest
    idle: Sequence[str] = ()  # those with room for the job and no foreign work, best first
    busy: Mapping[str, str] = {}  # what keeps the job off each of the others
    distances: Mapping[str, Mapping[str, int]] = {}  # among the best, where there is a choice of sets
    unclaimed: Mapping[str, Sequence[str]] = {}  # under a limit, the cards that each user works on unclaimed
    trouble: str = ""  # why nothing could be seen


def changed(environ: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**environ, **changes}.items() if value is not None}
