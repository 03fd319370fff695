"""Plans, makes and takes back the changes of `gpuprofile setup`. One that fails does not stop the rest."""

import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import gpuprofile
from gpuprofile.errors import FileError, GpuProfileError
from gpuprofile.integrations.changes import Change
from gpuprofile.integrations.discovery import find_interpreters
from gpuprofile.integrations.interpreters import ask
from gpuprofile.integrations.launcher import launcher
from gpuprofile.integrations.manifest import Entry, Manifest
from gpuprofile.integrations.python_hook import hook_for
from gpuprofile.integrations.rc_files import system_rc_files, user_rc_files
from gpuprofile.selection.sources import store_path
from gpuprofile.startup import USER
from gpuprofile.startup.cache import cache_places
from gpuprofile.textfile import tilde, write_error

Problems = list[GpuProfileError]


def everything(system: bool) -> list[Change]:
    """Every shell, and every Python that is new enough."""
    pythons = [python for python in find_interpreters(system) if python.is_supported]
    if system:
        of_root = [python for python in pythons if python.prefix.stat().st_uid == 0]
        return [*system_rc_files(), *(hook_for(python, own_folders=True) for python in of_root)]
    return [*user_rc_files(), *(hook_for(python, python.is_environment) for python in pythons)]


def named_pythons(paths: Iterable[str], system: bool) -> tuple[list[Change], Problems]:
    changes: list[Change] = []
    problems: Problems = []
    for path in paths:
        try:
            python = ask(tilde(path), shutil.which(path) or path)
        except FileError as error:
            problems.append(error)
            continue
        own = system or python.is_environment or (not python.is_managed and os.access(python.site, os.W_OK))
        changes.append(hook_for(python, own))
    return changes, problems


def _about(change: Change, error: FileError | OSError) -> FileError:
    error = error if isinstance(error, FileError) else write_error(change.place, error)
    message = f"{error.origin}: {error.message}" if error.origin else error.message
    return FileError(f"{change.subject} was left as it is: {message}", hint=error.hint)


def needed(changes: Iterable[Change], manifest: Manifest) -> tuple[list[Change], Problems]:
    found: dict[Path | str, Change] = {}
    problems: Problems = []
    for change in changes:
        try:
            if change.is_needed(manifest):
                found.setdefault(change.place, change)
        except (FileError, OSError) as error:
            problems.append(_about(change, error))
    return list(found.values()), problems


def carry_out(changes: Iterable[Change], manifest: Manifest) -> Problems:
    problems: Problems = []
    with manifest.editing():
        for change in changes:
            try:
                change.make(manifest)
            except (FileError, OSError) as error:
                problems.append(_about(change, error))
    return problems


def to_remove(manifest: Manifest, purge: bool) -> list[Entry]:
    """Pins are stored choices, so they stay unless the stores go too."""
    return [entry for entry in manifest.entries if purge or entry["kind"] != "pin"]


def to_purge(system: bool) -> list[Path]:
    paths = [store_path(system), store_path(system) + ".lock"]
    if not system:
        paths += [path for path in cache_places() if os.path.isdir(path) and os.lstat(path).st_uid == USER]
    return [Path(path) for path in paths if os.path.lexists(path)]


def remove(manifest: Manifest, purge: bool, system: bool, say: Callable[[str], None]) -> bool:
    """False if something is left."""
    whole = True
    for path in to_purge(system) if purge else ():
        try:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        except OSError as error:
            say(f"cannot remove {tilde(path)}: {error.strerror}")
            whole = False
    store_folder = Path(store_path(system)).parent
    if purge and store_folder.is_dir() and not store_folder.is_symlink() and not any(store_folder.iterdir()):
        store_folder.rmdir()
    if manifest.entries:
        with manifest.editing():
            chosen = to_remove(manifest, purge)
            whole &= manifest.take_back(lambda entry: entry in chosen, say)
    return whole


def check_owned_by_root() -> None:
    """Every user's Python is about to run this code, so no one but root may be able to change it."""
    if sys.platform == "win32":
        return
    if os.geteuid() != 0:
        raise FileError("setup --system needs root", hint="sudo gpuprofile setup --system")
    ends = [Path(launcher()), Path(sys.executable), Path(gpuprofile.__file__)]
    for path in {path for end in ends for real in (end, end.resolve()) for path in (real, *real.parents)}:
        status = path.stat()
        writable = status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and status.st_gid != 0)
        if status.st_uid != 0 or (writable and not status.st_mode & stat.S_ISVTX):
            reason = "can be changed by others than root"
        elif not status.st_mode & (stat.S_IXOTH if path.is_dir() else stat.S_IROTH):
            reason = "is closed to other users"
        else:
            continue
        raise FileError(
            f"this gpuprofile cannot serve all users: {path} {reason}",
            hint="install it as root, in a virtual environment under /opt",
        )
