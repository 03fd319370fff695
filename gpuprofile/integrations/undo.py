#!/usr/bin/env python3
"""Takes back what `gpuprofile setup` changed, as listed in the manifest.json beside this script.

Setup leaves a copy of it, for when gpuprofile has been uninstalled first: run it with any Python
from 3.7 on. So it stands alone, and uses the standard library only.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from typing import Any

BEGIN = "# >>> gpuprofile >>>"
END = "# <<< gpuprofile <<<"
MANIFEST = "manifest.json"
SCRIPT = "undo.py"


def read(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None


def rewrite(path: str, data: bytes) -> None:
    target = os.path.realpath(path)
    old, temporary = os.stat(target), target + ".gpuprofile-tmp"
    if not old.st_mode & 0o222:
        raise PermissionError(13, "it is read-only")
    try:
        with open(temporary, "xb") as file:
            os.chmod(temporary, old.st_mode & 0o7777)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(AttributeError, PermissionError):
            os.chown(temporary, old.st_uid, old.st_gid)
        os.replace(temporary, target)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def find_block(data: bytes, encoding: str) -> tuple[int, int] | None:
    """From the start of our first marker to the end of the last one's line."""
    start = data.find(BEGIN.encode(encoding))
    end = data.find(END.encode(encoding), max(start, 0))
    if start < 0 or end < 0:
        return None
    end += len(END.encode(encoding))
    for character in "\r\n":
        if data.startswith(character.encode(encoding), end):
            end += len(character.encode(encoding))
    return start, end


def undo_block(entry: dict[str, Any]) -> None:
    data, added = read(entry["path"]), bytes.fromhex(entry["added"])
    if data is None:
        return
    if data.endswith(added):  # with the line end that we may have put before it
        rest = data[: -len(added)]
    else:
        spans = [find_block(data, encoding) for encoding in (entry["encoding"], "utf-8", "utf-16-le")]
        start, end = next(filter(None, spans), (0, 0))
        rest = data[:start] + data[end:]
    if entry["created"] and not rest:
        os.unlink(os.path.realpath(entry["path"]))
    elif rest != data:
        rewrite(entry["path"], rest)


def undo_file(entry: dict[str, Any]) -> None:
    if entry.get("previous") is not None and os.path.exists(entry["path"]):
        rewrite(entry["path"], bytes.fromhex(entry["previous"]))
    elif os.path.lexists(entry["path"]):
        os.unlink(entry["path"])


def undo_module(entry: dict[str, Any]) -> None:
    """With its bytecode, and the folder for that if there was none before."""
    undo_file(entry)
    site, name = os.path.split(entry["path"])
    bytecode = os.path.join(site, "__pycache__")
    for compiled in os.listdir(bytecode) if os.path.isdir(bytecode) else ():
        if compiled.startswith(name[: -len("py")]):
            os.unlink(os.path.join(bytecode, compiled))
    if entry["created"]:
        undo_folder({"path": bytecode})


def undo_tree(entry: dict[str, Any]) -> None:
    if os.path.isdir(entry["path"]):
        shutil.rmtree(entry["path"])


def undo_folder(entry: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):  # it holds something of the user's by now
        os.rmdir(entry["path"])


def undo_registry(entry: dict[str, Any]) -> None:
    """`path` is a key under the user's or the machine's hive, and `values` what we put there."""
    if sys.platform == "win32":
        import winreg

        hive, _, name = entry["path"].partition("\\")
        with winreg.OpenKey(getattr(winreg, hive), name, 0, winreg.KEY_READ | winreg.KEY_SET_VALUE) as key:
            for variable, value in entry["values"].items():
                with contextlib.suppress(FileNotFoundError):
                    if winreg.QueryValueEx(key, variable)[0] == value:
                        winreg.DeleteValue(key, variable)
        announce_environment()


def announce_environment() -> None:
    """Make Explorer read the registry again."""
    if sys.platform == "win32":
        import ctypes

        everyone, setting_change, unless_hung = 0xFFFF, 0x1A, 2
        ctypes.windll.user32.SendMessageTimeoutW(
            everyone, setting_change, 0, "Environment", unless_hung, 1000, None
        )


def undo_agent(entry: dict[str, Any]) -> None:
    undo_file(entry)
    for variable in entry["values"]:
        with contextlib.suppress(OSError):
            subprocess.run(["launchctl", "unsetenv", variable], check=False)


UNDO = {
    "block": undo_block,
    "file": undo_file,
    "pin": undo_file,
    "module": undo_module,
    "tree": undo_tree,
    "folder": undo_folder,
    "registry": undo_registry,
    "agent": undo_agent,
}


def undo(entries: list[dict[str, Any]], say: Callable[[str], None]) -> list[dict[str, Any]]:
    """Undo them newest first and folders last, and return those that could not be undone."""
    failed: list[dict[str, Any]] = []
    newest_first = entries[::-1]
    for entry in sorted(newest_first, key=lambda entry: entry["kind"] == "folder"):
        try:
            UNDO[entry["kind"]](entry)
        except (OSError, KeyError) as error:
            reason = getattr(error, "strerror", None) or "it needs a newer gpuprofile"
            say(f"cannot restore {entry['path']}: {reason}")
            failed.insert(0, entry)
    return failed


def remove_own_files(folder: str, made: list[str]) -> None:
    """`made` lists the folders that were created to hold them, outermost first."""
    for name in (MANIFEST, MANIFEST + ".lock", SCRIPT):
        undo_file({"path": os.path.join(folder, name)})
    for path in reversed(made):
        undo_folder({"path": path})


def main() -> int:
    if sys.argv[1:]:
        print(f"{__doc__}\nIt takes no arguments.")
        return 0 if sys.argv[1] in ("-h", "--help") else 2
    folder = os.path.dirname(os.path.abspath(__file__))
    try:
        entries = json.loads(read(os.path.join(folder, MANIFEST)) or b"")["entries"]
    except (OSError, ValueError, KeyError, TypeError):
        print(f"There is no readable {MANIFEST} in {folder}.", file=sys.stderr)
        return 1
    if undo(entries, lambda message: print(message, file=sys.stderr)):
        return 1
    remove_own_files(folder, [entry["path"] for entry in entries if entry["kind"] == "folder"])
    print("Everything that gpuprofile setup changed is restored. Open a new shell, or log in again.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
