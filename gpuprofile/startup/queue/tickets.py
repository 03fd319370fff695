"""The queue: each waiter holds a locked ticket in the claims folder, and touches it while it waits.

A killed waiter's ticket is unlocked and a stopped one's goes stale, so neither holds anyone up.
"""

from __future__ import annotations

import os
import sys
import time

from ..cache import remove
from ..formats import number
from ..system import try_lock
from ..values import Terms, Value
from .claims import (
    Holder,
    create_shared,
    is_locked,
    names_in,
    open_shared,
    read_holder,
    read_text,
    signature,
    write_text,
)

PREFIX = "ticket-"
STALE_AFTER = 3.0
REMOVE_AFTER = 60.0


class Waiter(Value):
    """A live ticket. Only `owner`, a user id, cannot be forged."""

    name: str
    owner: int
    job: Holder
    need: int
    min_free: int
    scopes: set[str]  # the cards, or the ancestor's claims, that it could use


def ticket_names(folder: str) -> list[str]:
    """In order of arrival."""
    return [name for name in names_in(folder) if name.startswith(PREFIX)]


def _is_live(descriptor: int) -> bool:
    return abs(time.time() - os.fstat(descriptor).st_mtime) < STALE_AFTER and is_locked(descriptor)


def _read_ticket(folder: str, name: str) -> Waiter | None:
    path = os.path.join(folder, name)
    descriptor = open_shared(path)
    if descriptor is None:
        return None
    try:
        if _is_live(descriptor):
            fields = read_text(descriptor)
            need, scopes = number(fields, "need"), set(filter(None, fields.get("scopes", "").split(",")))
            if 0 < need <= len(scopes):
                owner, job = os.fstat(descriptor).st_uid, read_holder("", fields)
                return Waiter(name, owner, job, need, number(fields, "min_free"), scopes)
        elif time.time() - os.fstat(descriptor).st_mtime > REMOVE_AFTER and not is_locked(descriptor):
            remove(path)  # a killed waiter's; the sticky bit leaves other users' to them
        return None
    finally:
        os.close(descriptor)


def waiters(folder: str, before: str | None = None) -> list[Waiter]:
    """The live tickets in order, or those ahead of the ticket `before`."""
    found = (_read_ticket(folder, name) for name in ticket_names(folder) if before is None or name < before)
    return [waiter for waiter in found if waiter]


class Ticket:
    """This process's place in the queue."""

    def __init__(self, terms: Terms, scopes: list[str], program: str) -> None:
        while True:
            self.name = f"{PREFIX}{time.time_ns():020}-{os.urandom(4).hex()}"
            self._path = os.path.join(terms.folder, self.name)
            self._descriptor = create_shared(self._path, 0o644)
            if try_lock(self._descriptor):
                break
            self.close()  # an onlooker came between, and may be stopped there
        wants = {"need": terms.need, "min_free": terms.min_free, "scopes": ",".join(scopes)}
        write_text(self._descriptor, {**signature(program, terms.slots), **wants})

    def touch(self) -> None:
        os.utime(self._path if sys.platform == "win32" else self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)
        remove(self._path)


class Watch:
    """Follows another's ticket at the cost of two system calls a look."""

    def __init__(self, folder: str, name: str) -> None:
        self._descriptor = open_shared(os.path.join(folder, name))

    def is_waiting(self) -> bool:
        return self._descriptor is not None and _is_live(self._descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
