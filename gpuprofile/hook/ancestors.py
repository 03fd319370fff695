"""Who set this process's masks, and what it runs under. On Linux, the first environments of its ancestors tell."""

from __future__ import annotations

import os
import stat

from . import MASKS
from .formats import read_record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator, Mapping

    from .values import Record

SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "fish", "csh", "tcsh")
MAKES = ("make", "gmake", "just")
# A mask that one of these hands on stood on its command line, so it is from whoever wrote that line.
WRAPPERS = ("time", "timeout", "xargs", "flock", "parallel")
OPTIONS_WITH_VALUES = ("--rcfile", "--init-file", "--init-command", "-C")
BASH_SCRIPT_DESCRIPTOR = 255
MOST_ANCESTORS = 200
UNREADABLE = (OSError, ValueError, IndexError)


def parent_and_birth(pid: int) -> tuple[int, int]:
    """The birth is in clock ticks since the boot."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        facts = file.read().rpartition(b") ")[2].split()
    return int(facts[1]), int(facts[19])


class Ancestor:
    """Raises OSError if the process has gone, or is not ours to read."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.parent = parent_and_birth(pid)[0]
        self.words = self._read("cmdline").split("\0")[:-1] or [""]
        self.program = os.path.basename(self.words[0]).lstrip("-")  # a login shell's name begins with one
        if self.program == "perl" and self.words[1:]:  # as GNU parallel is
            self.program = os.path.basename(self.words[1])
        environ = dict(pair.partition("=")[::2] for pair in self._read("environ").split("\0"))
        self.masks = {name: environ[name] for name in MASKS if name in environ}
        self.home = environ.get("HOME")
        self.record = record = read_record(environ)
        self.has_foreign_mask = any(
            mask not in (record.ours.get(name), record.scripts_masks.get(name))
            for name, mask in self.masks.items()
        )

    def _read(self, name: str) -> str:
        with open(f"/proc/{self.pid}/{name}", "rb") as file:
            return os.fsdecode(file.read())

    @property
    def runs(self) -> str:
        """A "script", a "line" that it was handed, its "input", a "prompt", or "" if it is no shell and no make."""
        if self.program in MAKES:
            is_given_a_mask = any(word.partition("=")[0] in MASKS for word in self.words)
            return "line" if is_given_a_mask else "script"
        if self.program not in SHELLS:
            return ""
        if os.path.isfile(f"/proc/{self.pid}/fd/{BASH_SCRIPT_DESCRIPTOR}"):
            return "script"  # one with no #! line has the command line of the shell that started it
        words, reads_input = iter(self.words[1:]), False
        for word in words:
            letters = "" if word.startswith("--") else word
            if not word.startswith(("-", "+")):
                if reads_input:
                    break
                return "script"
            if "c" in letters or word == "--command":
                return "line"
            if "i" in letters or word == "--interactive":
                return "prompt"
            reads_input |= "s" in letters
            if word in OPTIONS_WITH_VALUES or "o" in letters.lower():
                next(words, "")
        # A file there need not be a script: a loop that is typed at a prompt can read one too.
        source = os.stat(f"/proc/{self.pid}/fd/0").st_mode
        return "input" if stat.S_ISREG(source) or stat.S_ISFIFO(source) else "prompt"


def _line_of_descent() -> Iterator[Ancestor]:
    pid = os.getpid()
    for _ in range(MOST_ANCESTORS):
        process = Ancestor(pid)
        yield process
        if process.parent == 1 and os.getsid(pid) != os.getsid(1):
            return  # an orphan, which a container's start-up script may have adopted
        pid = process.parent


def set_by_a_script(masks: Mapping[str, str]) -> bool:
    """Whether a shell script or a Makefile set them, with no mask of the user's above it. In doubt, no."""
    try:
        line = _line_of_descent()
        child = next(line)
        if any(child.masks.get(name) != mask for name, mask in masks.items()):
            return False
        for process in line:
            if process.runs == "prompt":
                return False
            if process.masks == child.masks or process.program in WRAPPERS:
                continue
            if process.runs in ("line", "input"):  # its writer's, unless it opens a session in another home
                writer = Ancestor(process.parent)
                if writer.program in MAKES or writer.home == process.home:
                    continue
            if process.runs != "script":
                return False
            if not process.has_foreign_mask:
                return True
            child = process  # it has replaced a mask, which may have been the user's
    except UNREADABLE:
        pass
    return False


def request_above() -> Record | None:
    """The record of the `run` that this process is inside, though whoever started it has left that variable out."""
    record, may_have_ended = None, False
    try:
        for process in _line_of_descent():
            if os.environ.get("HOME", process.home) != process.home:
                break  # a session in another home has choices of its own
            may_have_ended |= process.runs in ("prompt", "input")  # a terminal outlives its job, as in tmux
            if not record and process.record.hold and process.record.hold.choice.source == "run":
                record = process.record
            if record and record.hold and (record.hold.pid == process.pid or not may_have_ended):
                return None if record.job else record
    except UNREADABLE:
        pass
    return None


def is_in_a_script(head: int) -> bool:
    """Whether a shell script or a Makefile runs between this process and its ancestor `head`."""
    try:
        for process in _line_of_descent():
            if process.runs == "script" or process.pid == head:
                return process.runs == "script"
    except UNREADABLE:
        pass
    return False
