"""The Python that the hook runs in: its choice, and what has been done about it."""

from __future__ import annotations

import os
import sys
from _thread import RLock
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING, Any, Callable, NoReturn

from . import CUDA, MASKS, STATE
from .asking import CachedResolver
from .flow import choose, put_in_force, read
from .formats import choice_fields, read_choice, read_record, write_record
from .helper import ReplacedError
from .queue.claims import Claim
from .rules.strict import HIP, has_two_names, hides_all
from .text import say
from .values import CardRequest, Choice, Hold, Outcome, Record

if TYPE_CHECKING:
    from . import Hook


CLOSE_ON_EXEC = 1  # MFD_CLOEXEC


class Progress:
    """What has been done about the choice. The hook and the API, two copies of this code, share one."""

    def __init__(self) -> None:
        self.lock = RLock()  # round all that may pick, so that two threads take one card
        self.guard_lock = RLock()  # apart from that one, since a pick may wait for hours
        self.is_checking = False  # the guard is, in the thread that has its lock
        self.pid = os.getpid()  # another one means that this process is a fork
        self.held = False  # its choice is final
        self.checking: CachedResolver | None = None  # it asks the driver while a framework is imported
        self.arrived = False  # a framework has been imported
        self.settled = False  # the GPU has been used, and there is nothing more to claim
        self.likely: CardRequest | None = None  # the cards that an `auto` shows until then
        self.likely_were_idle = False
        self.claim: Claim | None = None
        self.ancestors_claim: Claim | None = None
        self.picked_record: str | None = None  # the state record as a claim left it, for the guard
        self.said: set[str] = set()  # the guard reports a line in a loop once
        self.watched: set[str] = set()  # the frameworks whose first use will be seen
        self.watches_launches = False
        self.importing: list[int] = []  # a thread for each import of one that is under way
        self.unchecked: list[str] = []  # the frameworks that `require` has yet to check
        self.capped: set[str] = set()
        self.cannot_cap: set[str] = set()
        self.jax_is_on_cpu = False
        self.torch_has_looked: bool | None = None  # for cards. None until it is imported
        self.is_kernel = False
        self.follower: Any = None  # see frameworks/follower.py
        self.choice_marker: int | None = None  # a descriptor
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_other_threads)

    def _forget_other_threads(self) -> None:
        self.lock, self.guard_lock, self.is_checking = RLock(), RLock(), False


def running(module: str, function: str) -> FrameType | None:
    """That function's frame, if this thread is inside it."""
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != (module, function):
        frame = frame.f_back
    return frame


def _fail_in_pool(worker: FrameType, error: Exception) -> NoReturn:
    """Fail the task. In an initializer, fail every task, or the Pool would start worker after worker."""
    names = worker.f_locals
    if "task" in names or "inqueue" not in names:
        raise error from None
    for job, index, *_ in iter(names["inqueue"].get, None):
        names["outqueue"].put((job, index, (False, error)))
    raise SystemExit


class Program:
    """A typed view of the hook, which the warm path keeps as plain data."""

    def __init__(self, hook: Hook) -> None:
        self.hook = hook
        self.progress = hook.progress = hook.progress or Progress()

    @property
    def choice(self) -> Choice:
        return read_choice(self.hook.choice)

    @property
    def record(self) -> Record:
        return read_record(os.environ)

    @property
    def unpicked(self) -> Choice | None:
        """The `auto` that has yet to pick. It is the held one, where a launcher has narrowed its likely cards."""
        hold = self.record.hold
        choice = hold.choice if hold and hold.choice.strict else self.choice
        return choice if choice.pending == "pick" else None

    @property
    def names_stored_cards(self) -> bool:
        """Whether a stored choice or a mask names cards that no request has checked or claimed."""
        choice = self.choice
        if choice.pending or self.record.claim or choice.source in ("run", "scheduler"):
            return False
        if choice.source == "mask":
            return not hides_all({name: os.environ[name] for name in MASKS if name in os.environ})
        return choice.device not in (None, "cpu", "unmanaged")

    @property
    def command(self) -> str:
        """As a claim shows it to everyone: no argument, since those can be secret."""
        script = os.path.basename(self.hook.script)
        if script == "-m":
            script = f"-m {getattr(getattr(sys.modules.get('__main__'), '__spec__', None), 'name', '')}"
        return f"python {script}".strip()

    def resolver(self) -> CachedResolver:
        return CachedResolver(self.hook.prefix, self.hook.script)

    def guarded(self, step: Callable[[], object]) -> None:
        """One thread at a time, and a fault of ours never breaks the user's program. SystemExit passes."""
        try:
            with self.progress.lock:
                step()
        except SystemExit as stop:
            threading, worker = sys.modules.get("threading"), running("multiprocessing.pool", "worker")
            if worker:  # a Pool waits for ever for a worker that has exited
                _fail_in_pool(worker, RuntimeError(stop.code))
            if threading and threading.current_thread() is not threading.main_thread():
                say(str(stop.code).partition("gpuprofile: ")[2])  # another thread would end in silence
            raise
        except ReplacedError as error:
            self.progress.settled = self.progress.held = self.progress.arrived = True
            say(f"{error} to choose anew. Until then it keeps the cards that it has")
        except Exception as error:
            self.progress.settled = True
            say(f"the device choice was not completed: {error!a} (try: gpuprofile doctor)")

    def apply(self, outcome: Outcome) -> None:
        self.progress.picked_record = None
        put_in_force(self.hook, outcome)

    def own(self, claim: Claim) -> None:
        """Keep the claim until this process ends, or makes another request."""
        claim.keep_across_exec()
        self.progress.claim = claim
        if self.choice.confines:
            self.progress.picked_record = os.environ.get(STATE)

    def keep(self, record: Record) -> None:
        """Replace the state record. The choice that it holds becomes this process's own."""
        os.environ[STATE] = write_record(record) or ""
        if record.hold:
            self.hook.choice = choice_fields(record.hold.choice)

    def hold(self, checked: bool = True) -> None:
        """Rule 3: from now on, descendants keep this choice. With nothing chosen, it leaves no trace.

        Unless they are `checked`, stored cards are looked up again by whoever imports a framework.
        """
        if os.environ.get("GPUPROFILE", "").strip() not in ("", self.record.variable):
            self.apply(choose(os.environ, self.resolver()))  # the script has set the variable itself
        choice, ours = self.choice, self.record.ours
        if not self.record.hold and (STATE in os.environ or choice.device or choice.keys):
            mask = HIP if has_two_names(ours) else CUDA
            is_whole = os.environ.get(mask, "") == ours.get(mask)
            if not checked and choice.device and self.names_stored_cards and is_whole:
                self.hook.choice = choice_fields(choice.replace(pending="name"))
            self.keep(self.held_record())
        if not self.progress.held:
            self.progress.held = True
            self.mark_choice()

    def held_record(self) -> Record:
        record = self.record
        if record.hold:
            return record
        job = read(os.environ, self.resolver()).job
        return record.replace(hold=Hold(os.getpid(), self.choice), job=job.name or record.job)

    def mark_choice(self) -> None:
        """A nameless file, by whose link in /proc a command finds the programs that keep an old choice."""
        if sys.platform != "linux":
            return
        name = f"gpuprofile {self.choice.source} {self.choice.device}".encode(errors="replace")[:200]
        # The C library may be from before 2018, or the program may have closed the old marker.
        with suppress(ImportError, AttributeError, OSError):
            from ctypes import CDLL  # conda's Pythons have no os.memfd_create

            old, self.progress.choice_marker = (
                self.progress.choice_marker,
                CDLL(None).memfd_create(name, CLOSE_ON_EXEC),
            )
            if old is not None and "memfd:gpuprofile" in os.readlink(f"/proc/self/fd/{old}"):
                os.close(old)
