"""The user's running programs that keep an earlier choice, since they can no longer take another."""

import contextlib
import os
from collections.abc import Iterable
from typing import NamedTuple

from gpuprofile.hardware.cards import Card
from gpuprofile.hardware.sysfs import listing, read
from gpuprofile.startup import MASKS, PROJECT_FILE, USER
from gpuprofile.startup.formats import read_record
from gpuprofile.startup.text import printable

STORED = ("project", "environment", "user", "system", "none")
MARK = "/memfd:gpuprofile "  # a Python opens this, named for its source and device, when it holds its choice
MOST_NAMED = 4


class Keeper(NamedTuple):
    pid: int
    source: str
    device: str  # empty if it is not known


def old_choice_note(changed: str, path: str, device: str | None, cards: Iterable[Card]) -> str | None:
    """After the file `path` of the source `changed` has come to say `device`. Only Linux can tell."""
    on_cards = {process.pid for card in cards for process in card.processes or ()}
    names = []
    for pid in sorted(int(name) for name in listing("/proc") if name.isdigit()):
        with contextlib.suppress(OSError):  # it has ended
            keeper = _keeper(pid, pid in on_cards) if pid != os.getpid() else None
            if keeper and keeper.device != device and _is_ruled_by(keeper, changed, path):
                names.append(f"{_command(pid)} (pid {pid}{f', on {keeper.device}' if keeper.device else ''})")
    if len(names) > MOST_NAMED:
        names[MOST_NAMED - 1 :] = [f"{len(names) - MOST_NAMED + 1} more"]
    return printable(f"Still on the old choice, until restarted: {', '.join(names)}") if names else None


def _environ(pid: int) -> dict[str, str]:
    pairs = (read(f"/proc/{pid}/environ", 1 << 20) or "").split("\0")
    return dict(pair.split("=", 1) for pair in pairs if "=" in pair)


def _keeper(pid: int, is_on_a_card: bool) -> Keeper | None:
    if os.stat(f"/proc/{pid}").st_uid != USER:
        return None
    environ = _environ(pid)
    record = read_record(environ)
    if record.hold:  # the whole job is named once, by the process that holds for it
        choice = record.hold.choice
        return Keeper(pid, choice.source, choice.device or "") if record.hold.pid == pid else None
    if os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith("python"):
        for descriptor in listing(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                target = os.readlink(f"/proc/{pid}/fd/{descriptor}").removesuffix(" (deleted)")
                if target.startswith(MARK):
                    source, _, device = target.removeprefix(MARK).partition(" ")
                    return Keeper(pid, source, "" if device == "None" else device)
    has_own_mask = any(environ.get(name) not in (None, record.ours.get(name)) for name in MASKS)
    if not is_on_a_card or has_own_mask or "GPUPROFILE" in environ:
        return None
    return Keeper(pid, "none", environ.get("GPUPROFILE_ACTIVE", ""))


def _is_ruled_by(keeper: Keeper, changed: str, path: str) -> bool:
    """Whether it would have got the new choice, had it started now."""
    if keeper.source not in STORED[STORED.index(changed) :]:
        return False
    home = os.path.realpath(os.path.dirname(path))
    folder = os.readlink(f"/proc/{keeper.pid}/cwd")
    while not (changed == "project" and folder == home):
        if os.path.exists(os.path.join(folder, PROJECT_FILE)):
            return False
        if folder == os.path.dirname(folder):
            environ = _environ(keeper.pid)
            if changed == "environment":
                return home in (environ.get("VIRTUAL_ENV"), environ.get("CONDA_PREFIX")) or _starts_in(
                    keeper.pid, home
                )
            return changed == "system" or (
                changed == "user" and environ.get("HOME") == os.environ.get("HOME")
            )
        folder = os.path.dirname(folder)
    return True


def _starts_in(pid: int, prefix: str) -> bool:
    return (read(f"/proc/{pid}/cmdline") or "").startswith(prefix + os.sep)


def _command(pid: int) -> str:
    words = (read(f"/proc/{pid}/cmdline", 1000) or "").split("\0")
    shown = [os.path.basename(word) for word in words[:3] if word and not word.startswith("-")]
    return " ".join(" ".join(shown[:2]).split())[:40]
