"""Claims: locked files in a folder that all users share. The kernel frees a lock however its job ends.

A claim is named `CARD.SLOT`. A share of an ancestor's claim adds a slot: `CARD.0.1`. Where that name
is taken by something unfit, such as a symlink, `~1`, `~2`... follow it. The text is never trusted.
"""

from __future__ import annotations

import os
import stat
import sys
import time

from .. import USER
from ..formats import number, read_fields, write_fields
from ..system import OPEN_FLAGS, raised, try_lock, unlock, user_name
from ..text import duration, printable
from ..values import Claimed, Terms, Value

FIRST_DESCRIPTOR = 200  # a script's `exec 3>&1` would close a low one
SPARE_NAMES = 100
MAX_TEXT = 1 << 16


class ClaimsError(Exception):
    """The claims folder cannot be used, or no card came free in time."""


class Holder(Value):
    """A job that has a slot, or waits for one. Where its text says nothing, these are 0 or empty."""

    slot: str
    user: str
    pid: int
    program: str
    since: int
    slots: int  # its jobs_per_gpu
    mark: str

    def __str__(self) -> str:
        """`USER (pid 4107, python train.py, 12m)`."""
        age = duration(time.time() - self.since) if self.since else ""
        details = ", ".join(filter(None, [f"pid {self.pid}" if self.pid else "", self.program[:40], age]))
        user = self.user[:32] or "someone"
        return printable(f"{user} ({details})" if details else user)


def default_folder() -> str:
    if sys.platform == "win32":
        return os.path.join(os.environ.get("PROGRAMDATA", r"C:\ProgramData"), "gpuprofile-claims")
    return "/tmp/gpuprofile-claims"


def prepare(folder: str) -> None:
    """Make the folder if need be, open to all like /tmp."""
    try:
        if not os.path.lexists(folder):
            os.makedirs(folder, exist_ok=True)
            if os.lstat(folder).st_uid == USER:
                os.chmod(folder, 0o1777)
        if os.path.islink(folder) and os.lstat(folder).st_uid not in (USER, 0):
            reason = "it is another user's symlink"
        elif not os.path.isdir(folder):
            reason = "it is not a folder"
        elif _becomes_writable(folder):
            return
        else:
            reason = "you may not write to it"
    except OSError as error:
        reason = str(error.strerror)
    raise ClaimsError(
        f"cannot use the claims folder {printable(folder)}: {reason}"
        " (try: have its owner run chmod 1777 on a real folder there, or set GPUPROFILE_CLAIMS_DIR)"
    )


def _becomes_writable(folder: str) -> bool:
    for _ in range(20):  # its maker may be between mkdir and chmod
        if os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            return True
        time.sleep(0.01)
    return False


def open_shared(path: str, flags: int = os.O_RDONLY) -> int | None:
    """A descriptor for a plain file, reached through no link. None for anything else."""
    try:
        descriptor = os.open(path, flags | OPEN_FLAGS)
    except OSError:
        return None
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
        return descriptor
    os.close(descriptor)
    return None


def create_shared(path: str, mode: int) -> int:
    # Only with O_EXCL: fs.protected_regular refuses O_CREAT on another user's file.
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | OPEN_FLAGS, mode)
    if sys.platform != "win32":
        os.fchmod(descriptor, mode)
    return descriptor


def is_locked(descriptor: int) -> bool:
    if not try_lock(descriptor, shared=True):
        return True
    unlock(descriptor)
    return False


def read_text(descriptor: int) -> dict[str, str]:
    return read_fields(os.read(descriptor, MAX_TEXT).decode("latin-1").partition("\n")[0])


def write_text(descriptor: int, fields: dict[str, object]) -> None:
    data = f"{write_fields({key: str(value) for key, value in fields.items()})}\n".encode()
    try:
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.write(descriptor, data)
        os.ftruncate(descriptor, len(data))
    except OSError:
        pass  # on a full disk the lock still holds


def signature(program: str, slots: int) -> dict[str, object]:
    """Who is claiming or waiting."""
    now = int(time.time())
    return {"user": user_name(), "pid": os.getpid(), "program": program[:200], "since": now, "slots": slots}


def read_holder(slot: str, fields: dict[str, str]) -> Holder:
    user, program, mark = (fields.get(key, "") for key in ("user", "program", "claim"))
    pid, since, slots = (number(fields, key) for key in ("pid", "since", "slots"))
    return Holder(slot, user, pid, program, since, slots or 1, mark)


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def held_claims(folder: str) -> dict[str, list[Holder]]:
    """The claims in force, under the card or ancestor's claim that they are slots of."""
    held: dict[str, list[Holder]] = {}
    for name in names_in(folder):
        slot = name.partition("~")[0]
        scope, _, index = slot.rpartition(".")
        descriptor = open_shared(os.path.join(folder, name)) if scope and index.isdigit() else None
        if descriptor is not None:
            try:
                if is_locked(descriptor):
                    held.setdefault(scope, []).append(read_holder(slot, read_text(descriptor)))
            finally:
                os.close(descriptor)
    for slot, (sharer, *_) in list(held.items()):  # a share that outlives its ancestor keeps that one's slot
        while "." in slot:
            scope = slot.rpartition(".")[0]
            if all(holder.slot != slot for holder in held.get(scope, [])):
                held.setdefault(scope, []).append(sharer.replace(slot=slot, slots=1))
            slot = scope
    return held


class Claim:
    """The slots that one job holds."""

    def __init__(self, terms: Terms, program: str) -> None:
        self.folder = terms.folder
        # Shares carry their ancestor's mark, which tells its claim from a later one on the same slot.
        self.mark = terms.mark or os.urandom(4).hex()
        self.text = {**signature(program, terms.slots), "claim": self.mark}
        self.keys: list[str] = []
        self.names: list[str] = []
        self.descriptors: list[int] = []

    def take(self, key: str, name: str) -> bool:
        """Try to lock the slot `name` of the card `key`."""
        descriptor = self._open_slot(name)
        if descriptor is None:
            return False
        write_text(descriptor, self.text)
        self.keys.append(key)
        self.names.append(name)
        self.descriptors.append(raised(descriptor, FIRST_DESCRIPTOR))
        return True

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
        """What the state record keeps, so that descendants can share these cards out."""
        return Claimed(self.names, self.mark) if self.names else None

    def name_holder(self, pid: int) -> None:
        for descriptor in self.descriptors:
            write_text(descriptor, {**self.text, "pid": pid})

    def keep_across_exec(self) -> None:
        for descriptor in self.descriptors:
            os.set_inheritable(descriptor, True)

    def close(self) -> None:
        # Close, never unlock or unlink: a child may share the lock, and a rival may have the file open.
        while self.descriptors:
            os.close(self.descriptors.pop())
        self.keys, self.names = [], []


def _lock_past_onlookers(descriptor: int) -> bool:
    """Looking at a claim locks it for an instant, which must not pass for a rival's claim."""
    for _ in range(20):
        if try_lock(descriptor):
            return True
        if sys.platform != "win32" and is_locked(descriptor):
            return False
        time.sleep(0.001)
    return False
