"""The Python that the hook runs in: its choice, and what has been done about it."""

from __future__ import annotations

import os

from . import STATE, apply
from .asking import CachedResolver
from .flow import choose, read
from .formats import plain, read_choice, read_record, write_record
from .values import Hold

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import Hook
    from .values import Choice, Outcome, Record


class Progress:
    """What has been done about the choice. The hook and the API, two copies of this code, share one."""

    def __init__(self) -> None:
        self.settled = False  # a framework has come, and nothing is pending
        self.required: set[str] = set()  # the frameworks that `require` has checked
        self.capped: set[str] = set()
        self.cannot_cap: set[str] = set()
        self.jax_is_on_cpu = False
        self.checks_at_exit = False


class Program:
    """A typed view of the hook, which the warm path keeps as plain data."""

    def __init__(self, hook: Hook) -> None:
        self.hook = hook
        self.owner, _ = hook.owner  # the Python that has gpuprofile installed, or "" for this one
        self.progress: Progress = vars(hook).setdefault("progress", Progress())

    @property
    def choice(self) -> Choice:
        return read_choice(self.hook.choice)

    def resolver(self) -> CachedResolver:
        return CachedResolver(self.owner, self.hook.prefix, self.hook.script)

    def apply(self, outcome: Outcome) -> None:
        apply(self.hook, plain(outcome))

    def hold(self) -> None:
        """Rule 3: from now on, this process's descendants keep its choice."""
        if os.environ.get("GPUPROFILE", "").strip() not in ("", read_record(os.environ).variable):
            self.apply(choose(os.environ, self.resolver()))  # the script has set the variable itself
        os.environ[STATE] = write_record(self.held_record()) or ""

    def held_record(self) -> Record:
        record = read_record(os.environ)
        if record.hold:
            return record
        job = read(os.environ, self.resolver()).job
        return record.replace(hold=Hold(os.getpid(), self.choice), job=job.name or record.job)
