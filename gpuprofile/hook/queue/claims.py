"""Claims: locked files in a folder that all users share. The kernel frees a lock however its job ends.

A claim is an exclusive lock on `CARD.SLOT`, and has a socket too. A share of an ancestor's claim adds a
slot: `CARD.0.1`. Where that name is taken by something unfit, such as a symlink, `~1`, `~2`... follow it.

The file stays when its job ends. It has one line in the form of the state record, with `user`, `pid`,
`program`, `since` (Unix time), `slots` (its jobs_per_gpu), `memory` (bytes promised) and `claim` (a mark).
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from typing import Dict, List, Sequence

from ..formats import number
from ..system import raised, try_lock, user_name
from ..text import duration, printable
from ..values import Claimed, Value
from .files import create_shared, is_locked, names_in, open_shared, read_text, write_text
from .sockets import ClaimSocket, claim_sockets

FIRST_DESCRIPTOR = 200  # a script's `exec 3>&1` would close a low one
SPARE_NAMES = 100


class Holder(Value):
    """A job that has a slot, or waits for one. Where its text says nothing, these are 0 or empty."""

    slot: str
    user: str
    pid: int
    program: str
    since: int
    slots: int  # its jobs_per_gpu
    mark: str  # tells its claim from a later one on the same slot; shares and relatives have it too
    memory: int  # the bytes that it was promised
    joiners: Sequence[int] = ()  # relatives that keep the slot with it

    @property
    def pids(self) -> list[int]:
        return [self.pid, *self.joiners]

    def __str__(self) -> str:
        """`USER (pid 4107, python train.py, 12m)`."""
        age = duration(time.time() - self.since) if self.since else ""
        details = ", ".join(filter(None, [f"pid {self.pid}" if self.pid else "", self.program[:40], age]))
        user = self.user[:32] or "someone"
        return printable(f"{user} ({details})" if details else user)


Held = Dict[str, List[Holder]]  # under the card or the ancestor's claim that they have slots of


def signature(program: str, slots: int) -> dict[str, object]:
    """Who is claiming or waiting. Everyone can read it, so `program` has no arguments."""
    now = int(time.time())
    return {"user": user_name(), "pid": os.getpid(), "program": program[:200], "since": now, "slots": slots}


def read_holder(slot: str, fields: dict[str, str]) -> Holder:
    user, program, mark = (fields.get(key, "") for key in ("user", "program", "claim"))
    pid, since, slots, memory = (number(fields, key) for key in ("pid", "since", "slots", "memory"))
    return Holder(slot, user, pid, program, since, slots or 1, mark, memory)


def locked_slots(folder: str) -> list[Holder]:
    """The claims that have a file."""
    holders = []
    for name in names_in(folder):
        slot = name.partition("~")[0]
        scope, _, index = slot.rpartition(".")
        descriptor = open_shared(os.path.join(folder, name)) if scope and index.isdigit() else None
        if descriptor is not None:
            try:
                if is_locked(descriptor):
                    holders.append(read_holder(slot, read_text(descriptor)))
            finally:
                os.close(descriptor)
    return holders


def held_claims(folder: str) -> Held:
    """The claims in force."""
    held: Held = {}
    for holder in locked_slots(folder):
        held.setdefault(scope_of(holder.slot), []).append(holder)
    for socket in claim_sockets(folder):
        holders = held.setdefault(scope_of(socket.slot), [])
        known = find(held, socket.slot, socket.mark)
        if known is None or not known.mark:  # its file has gone, or has no text
            holders[:] = [holder for holder in holders if holder is not known]
            user, program = socket.whose()
            slots = socket.slots or 1
            holders.append(
                Holder(socket.slot, user, socket.pid, program, 0, slots, socket.mark, socket.memory)
            )
        elif socket.joined:
            holders[holders.index(known)] = known.replace(joiners=[*known.joiners, socket.pid])
    for slot, (sharer, *_) in list(held.items()):  # a share that outlives its ancestor keeps that one's slot
        while "." in slot:
            if not find(held, slot, sharer.mark):
                held.setdefault(scope_of(slot), []).append(sharer.replace(slot=slot, slots=1))
            slot = scope_of(slot)
    return held


def scope_of(slot: str) -> str:
    return slot.rpartition(".")[0]


def find(held: Held, slot: str, mark: str) -> Holder | None:
    """The holder of a slot, unless its text shows that it is another claim than the one with this mark."""
    return next((h for h in held.get(scope_of(slot), []) if h.slot == slot and h.mark in (mark, "")), None)


def has_room(holders: Sequence[Holder], slots: int) -> bool:
    """Whether one more job fits. The strictest `jobs_per_gpu` among the card's holders counts."""
    return len(holders) < min([slots, *(holder.slots for holder in holders)])


def cards_of(user: str, held: Held) -> set[str]:
    cards = [scope for scope in held if "." not in scope]
    return {card for card in cards if any(holder.user == user for holder in held[card])}


class Claim:
    """The slots that one job holds. A child that inherits `descriptors` holds them too."""

    def __init__(self, folder: str, program: str, slots: int, mark: str = "") -> None:
        self.folder = folder
        self.mark = mark or os.urandom(4).hex()
        self.keys: list[str] = []
        self.names: list[str] = []
        self.descriptors: list[int] = []
        self.notes: list[str] = []  # for the user
        self._slots = slots
        self._signature = {**signature(program, slots), "claim": self.mark}
        self._texts: dict[int, dict[str, object]] = {}

    def take(self, key: str, name: str, memory: int = 0) -> bool:
        """Try to lock the slot `name` of the card `key`."""
        descriptor = self._open_slot(name)
        if descriptor is None:
            return False
        descriptor = raised(descriptor, FIRST_DESCRIPTOR)
        self.descriptors.append(descriptor)
        self._texts[descriptor] = {**self._signature, "memory": memory}
        write_text(descriptor, self._texts[descriptor])
        self._add(key, ClaimSocket(name, self.mark, os.getpid(), self._slots, memory, False))
        return True

    def join(self, key: str, holder: Holder) -> None:
        """Keep a relative's slot for as long as either of us lives."""
        self._add(key, ClaimSocket(holder.slot, self.mark, os.getpid(), holder.slots, holder.memory, True))

    def _add(self, key: str, socket: ClaimSocket) -> None:
        self.keys.append(key)
        self.names.append(socket.slot)
        descriptor = socket.post(self.folder)
        if descriptor is not None:
            self.descriptors.append(raised(descriptor, FIRST_DESCRIPTOR))

    def _open_slot(self, name: str) -> int | None:
        for spare in range(SPARE_NAMES):
            path = os.path.join(self.folder, f"{name}~{spare}" if spare else name)
            try:
                descriptor: int | None = create_shared(path, 0o666)
            except (FileExistsError, PermissionError):
                descriptor = open_shared(path, os.O_RDWR)
            if descriptor is None:
                continue
            try:
                # A file that others cannot open would be a claim that they cannot see.
                is_fit = os.fstat(descriptor).st_mode & 0o066 == 0o066
                if is_fit and _lock_past_onlookers(descriptor):
                    if os.path.samestat(os.fstat(descriptor), os.lstat(path)):
                        return descriptor
                    is_taken = True
                else:  # not by a claim, if the lock is only a stopped onlooker's
                    is_taken = is_fit and is_locked(descriptor)
            except FileNotFoundError:
                is_taken = True
            os.close(descriptor)
            if is_taken:
                break
        return None

    def claimed(self) -> Claimed | None:
        """What the state record keeps, so that descendants can share these cards out, or rejoin."""
        return Claimed(self.names, self.mark, self.folder) if self.names else None

    def name_holder(self, pid: int) -> None:
        for descriptor, text in self._texts.items():
            write_text(descriptor, {**text, "pid": pid})

    def keep_across_exec(self) -> None:
        for descriptor in self.descriptors:
            os.set_inheritable(descriptor, True)

    def close(self) -> None:
        # Close, never unlock or unlink: a child may share the lock, and a rival may have the file open.
        while self.descriptors:
            os.close(self.descriptors.pop())
        self.keys, self.names, self._texts = [], [], {}


def _lock_past_onlookers(descriptor: int) -> bool:
    """Looking at a claim locks it for an instant, which must not pass for a rival's claim."""
    for _ in range(20):
        if try_lock(descriptor):
            return True
        if sys.platform != "win32" and is_locked(descriptor):
            return False
        time.sleep(0.001)
    return False


def rejoin(claimed: Claimed, program: str, slots: int = 1) -> Claim:
    """Keep an ancestor's claim from a worker that may outlive it, and may not have inherited its files.

    If that claim has ended and a card has gone to another job, the result has no keys, and a note says who.
    """
    folder = claimed.folder
    claim = Claim(folder, program, slots, claimed.mark)
    before, lapsed = held_claims(folder), []
    for slot in claimed.slots:
        key = slot.partition(".")[0]
        holder = find(before, slot, claim.mark)
        if not any(other.mark == claim.mark for other in before.get(key, [])):
            lapsed.append(key)
        with suppress(OSError):  # the folder has gone, and a socket needs none
            if not holder and claim.take(key, slot):
                continue
        claim.join(key, holder or read_holder(slot, {"slots": str(slots)}))
    after = held_claims(folder) if lapsed else {}
    for key in lapsed:
        others = [holder for holder in after.get(key, []) if holder.mark != claim.mark]
        if not has_room(others, slots):
            claim.close()
            claim.notes.append(
                f"the claim that this was started under has ended, and {others[0]} has its card"
            )
    return claim
