"""Writes the record of runs: a private file for each program, to which it and its workers add lines.

A file is named after the process that heads it, so a descendant finds it with no variable to carry.
Each line is whole in itself, in the state record's form, and a process's later line replaces its earlier one:

    pid, program, folder, device, framework
    started, ended     seconds since 1970
    used, cards, peak  gpu or cpu, the cards' UUIDs, and bytes. What cannot be told is left out
    said               on a line of its own with `pid`: a message that the run's workers need not repeat
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from typing import Iterator, Mapping

from .. import HOST, boot_id, checksum, read_file
from ..ancestors import parent_and_birth
from ..cache import remove, runs_folder, would_be_own
from ..formats import read_fields, read_record, write_fields
from ..system import OPEN_FLAGS

MOST_RUNS = 200
MOST_BYTES = 1 << 16  # of one run's file. Beyond that, only its head may add to it
SUFFIX = ".run"
OFF = "off"  # with this file in the folder, nothing is recorded


def _lineage(pid: int) -> Iterator[str]:
    """Names for a process and its ancestors. Without /proc there is only the first, and it may come again."""
    machine = checksum(os.fsencode(HOST) + (boot_id() if sys.platform == "linux" else b"")).hex()
    while pid:
        try:
            parent, birth = parent_and_birth(pid)
        except (OSError, IndexError):
            parent = birth = 0
        yield f"{machine}-{pid}-{birth}{SUFFIX}"
        pid = parent


class RunEntry:
    """One run's file. A home that is full or read-only leaves it unwritten, in silence."""

    def __init__(self, head: int, joins_ancestor: bool = True) -> None:
        """`head` is the process that the run goes by, unless one above it has an entry already."""
        self.folder = runs_folder()
        paths = [os.path.join(self.folder, name) for name in _lineage(head)]
        self.path = next(filter(os.path.exists, paths if joins_ancestor else ()), paths[0])
        self.head = head if self.path == paths[0] else None

    def add(self, **fields: object) -> None:
        given = {name: str(value) for name, value in fields.items() if value}
        line = f"{write_fields({'pid': str(os.getpid()), **given})}\n".encode()
        with suppress(OSError):
            is_new = not os.path.exists(self.path)
            if os.path.exists(os.path.join(self.folder, OFF)) or (is_new and not _make_room(self.folder)):
                return
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | OPEN_FLAGS
            with open(os.open(self.path, flags, 0o600), "ab", buffering=0) as file:
                if file.tell() < MOST_BYTES or self.head == os.getpid():
                    file.write(line)

    def begin(self) -> None:
        """Where names come again, an earlier run that had this one gives it up."""
        if self.path.endswith(f"-0{SUFFIX}"):
            with suppress(OSError):
                os.replace(self.path, os.path.join(self.folder, os.urandom(8).hex() + SUFFIX))

    def is_first_to_say(self, topic: str) -> bool:
        self.add(said=topic)
        speakers = [line.get("pid") for line in lines_of(self.path) if line.get("said") == topic]
        return speakers[:1] in ([], [str(os.getpid())])


def lines_of(path: str, mention: str = "") -> list[dict[str, str]]:
    """None, unless the text has `mention`. A last line that a full disk has cut short is left out."""
    content = read_file(path, True)
    text = content.decode("latin-1") if isinstance(content, bytes) else ""
    return [read_fields(line.strip()) for line in text.split("\n")[:-1]] if mention in text else []


def run_files(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(SUFFIX)]


def _make_room(folder: str) -> bool:
    """False if the folder would not be this user's."""
    if not would_be_own(folder):
        return False
    os.makedirs(folder, 0o700, exist_ok=True)
    files = run_files(folder)
    if len(files) >= MOST_RUNS:
        with suppress(OSError):  # another process is at the same job
            for path in sorted(files, key=os.path.getmtime)[: -MOST_RUNS * 3 // 4]:
                remove(path)
    return True


def record_command(program: str, environ: Mapping[str, str], pid: int) -> None:
    """The process `pid` is, or is about to become, the command of a `run`."""
    hold = read_record(environ).hold
    with suppress(OSError):  # the working folder has been deleted
        entry, device = RunEntry(pid, joins_ancestor=False), hold and hold.choice.device
        entry.begin()
        entry.add(pid=pid, program=program, folder=os.getcwd(), device=device, started=time.time())
