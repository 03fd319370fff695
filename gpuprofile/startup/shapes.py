"""The plain data that start-up code exchanges with the resolver. Only type checkers import this."""

from importlib.machinery import ModuleSpec
from typing import Callable, Dict, List, Mapping, Optional, Protocol, Sequence, Set, Tuple, TypedDict, Union

Environ = Mapping[str, str]

# Variables to set. None removes one, which is not the same as emptying it.
Changes = Dict[str, Optional[str]]

# The fields of the state record, as listed in docs/architecture.md.
Record = Dict[str, str]

# What is in force: source, path, profile, device and the profile's other keys, as text.
# `pending` is "pick" for an `auto` that is not picked yet, and "name" for a choice that awaits the driver.
Choice = Dict[str, str]

# A file's role, its path, and its bytes or the reason why there are none.
File = Tuple[str, str, Union[bytes, str]]

# The interpreter that gpuprofile is installed in ("" for this one), and a file that goes when it goes.
Owner = Tuple[str, str]

# What a request must stay inside: foreign masks and their order, and the record's `job`, `claims` and `claim`.
Bounds = Dict[str, str]

# A purpose, the spelling asked about, and the bounds. "choose", "keys" and "request" ask about sources, and
# "slurm" and "vendors" about the machine.
Question = Tuple[str, str, Bounds]


class Plan(TypedDict, total=False):
    """One source, resolved."""

    choice: Choice
    problem: str  # why the source is skipped
    warning: str
    masks: Changes
    masks_by_uuid: Changes  # for when the user has exported another CUDA_DEVICE_ORDER
    extras: Changes  # from `memory` and `env`
    claim: Record


class Answer(TypedDict, total=False):
    """The resolver's reply to a question."""

    plans: List[Plan]  # highest first, down to the first that works
    cpu: Changes
    managed: bool  # whether Slurm manages this node's GPUs
    boot: bytes  # present if the answer depended on the hardware
    expires: float  # present if it was given without the driver


Ask = Callable[[Question], Answer]


class Outcome(TypedDict):
    """What the rules decided."""

    changes: Changes
    choice: Choice
    notes: List[str]


class Entry(Answer, total=False):
    """What the cache holds: an answer, or an outcome with the variables that the rules read for it."""

    outcome: Outcome
    names: List[object]
    values: List[object]


class Hook(Protocol):
    """What `new_hook` makes."""

    owner: Owner
    prefix: str
    script: str
    places: List[str]
    files: List[File]
    choice: Choice
    done: Set[str]  # what the watcher has already seen to
    release: Optional[Callable[[], None]]  # gives up this process's claim

    def find_spec(
        self, __name: str, __path: Optional[Sequence[str]], __target: object = None
    ) -> Optional[ModuleSpec]: ...


class Terms(TypedDict):
    """What one pick asks of the claims folder. Cards go by their keys."""

    folder: str
    labels: Dict[str, str]  # every card that would do, and what to call it
    models: Dict[str, str]
    present: List[str]  # every card of the machine that anyone could take
    parents: Dict[str, str]  # an ancestor's claim on each card, if these are being shared out
    mark: str  # that claim's own
    need: int
    slots: int
    min_free: int  # bytes, or 0
    limit: int  # cards a user, or 0


class Pool(Protocol):
    """The cards that an `auto` may take, as the installed gpuprofile sees them."""

    def terms(self) -> Terms: ...

    def survey(self, claimants: Dict[str, List[int]]) -> Tuple[List[str], Dict[str, str]]:
        """The cards with no foreign work, best first, and what keeps each of the others busy."""

    def plan(self, keys: List[str]) -> Plan:
        """The masks that give exactly these cards."""

    def rest(self) -> None:
        """Let go of helper processes until the next survey."""
