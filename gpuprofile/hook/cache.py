"""Writes the cache of answers: private, atomic and bounded. The warm path has the reader.

An entry is its whole key, a checksum and marshalled data. The key holds the reader (build, user, host, and what
decides which cards it sees) and the bytes of each file. An entry that depends on the hardware
lasts until the next boot, and one made without the driver for a minute. A failure is never cached.
"""

import marshal
import os
import sys

from . import HOST, USER, checksum, folders

MAX_ENTRIES = 256
ENTRY_NAME_LENGTH = 8


def store_folder(system: bool = False) -> str:
    for_all_users, own, _cache = folders()
    return for_all_users if system else own


def _own_folder(variable: str, usual: str) -> str:
    """Where platformdirs has it."""
    given = os.environ.get(variable, "")
    usual = "~/Library/Application Support" if sys.platform == "darwin" else usual
    folder = given if os.path.isabs(given) else os.path.expanduser(usual)
    return store_folder() if sys.platform == "win32" else os.path.join(folder, "gpuprofile")


def data_folder() -> str:
    """For what is this machine's, and so no part of the user's dotfiles."""
    return _own_folder("XDG_DATA_HOME", "~/.local/share")


def runs_folder() -> str:
    return os.path.join(_own_folder("XDG_STATE_HOME", "~/.local/state"), "runs")


def would_be_own(folder: str) -> bool:
    """Under sudo, HOME may still be the user's, where root must leave nothing behind."""
    while os.path.isabs(folder) and not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    return os.path.isabs(folder) and os.stat(folder).st_uid == USER


def cache_places() -> "list[str]":
    """The usual place, then the spare ones."""
    temporary = os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp"
    spares = filter(None, [os.environ.get("XDG_RUNTIME_DIR"), temporary])
    _, _, usual = folders()
    return [usual, *(os.path.join(spare, f"gpuprofile-cache-{USER}") for spare in spares)]


def cache_folder() -> "str | None":
    """The first place that is this user's alone and can be written, made if need be."""
    places = cache_places()
    for folder in filter(os.path.isabs, places):
        try:
            if folder == places[0] and not would_be_own(folder):
                continue
            os.makedirs(folder, 0o700, exist_ok=True)
            status = os.stat(folder)
            shared = sys.platform != "win32" and status.st_mode & 0o002
            if os.lstat(folder).st_uid == status.st_uid == USER and not shared and os.access(folder, os.W_OK):
                return folder
        except OSError:
            continue
    return None


def host_file(folder: str, kind: str) -> str:
    """A file of this host's, in a cache folder that hosts may share."""
    return os.path.join(folder, f"{kind}-{checksum(os.fsencode(HOST)).hex()}")


def write_private(path: str, data: bytes, mode: int = 0o600) -> bool:
    """Replace a file that nothing depends on: a failure only costs time at the next start."""
    temporary = f"{path}.{os.urandom(4).hex()}"
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        with open(os.open(temporary, flags, 0o600), "wb") as file:
            file.write(data)
        os.chmod(temporary, mode)
        os.replace(temporary, path)
    except OSError:
        remove(temporary)
        return False
    return True


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except OSError:
        pass


def write_entry(path: str, key: bytes, entry: "dict[str, object]") -> None:
    body = marshal.dumps(entry, 2)
    write_private(path, key + checksum(body) + body)
    drop_entries(os.path.dirname(path), keep=MAX_ENTRIES)


def drop_entries(folder: str, keep: int = 0) -> None:
    """Remove all but the newest entries, with what killed writers have left."""
    try:
        names = [name for name in os.listdir(folder) if len(name.partition(".")[0]) == ENTRY_NAME_LENGTH]
        paths = [os.path.join(folder, name) for name in names]
        if len(paths) > keep:
            for path in sorted(paths, key=os.path.getmtime, reverse=True)[keep * 3 // 4 :]:
                remove(path)
    except OSError:
        pass  # another process is at the same job
