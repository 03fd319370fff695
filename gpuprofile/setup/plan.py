"""Plans and takes back the changes of `gpuprofile setup`."""

import contextlib
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import gpuprofile
from gpuprofile.errors import FileError, UsageError, quoted
from gpuprofile.hook import USER
from gpuprofile.hook.cache import cache_places, runs_folder, store_folder
from gpuprofile.selection.sources import store_path
from gpuprofile.setup.changes import Change, OwnFile, Problems, left_alone
from gpuprofile.setup.launcher import launcher
from gpuprofile.setup.manifest import Entry, Manifest
from gpuprofile.setup.pythons import adoption, projects
from gpuprofile.setup.pythons.copies import BaseHook, UserSiteHooks, hooks_for, renewals, system_hooks_for
from gpuprofile.setup.pythons.discovery import find_interpreters, hidden_store
from gpuprofile.setup.pythons.interpreters import Interpreter, ask, from_prefix
from gpuprofile.setup.shells.execution_policy import blocking_policy
from gpuprofile.setup.shells.rc_files import shell_changes
from gpuprofile.system.files import tilde

ADOPTION = (
    "From now on, a venv of yours that no hooked base reaches is hooked when you activate it"
    " or enter its project. To decline: --no-adopt"
)


class Consent(OwnFile):
    def make(self, manifest: Manifest) -> None:
        super().make(manifest)
        manifest.take_back(lambda entry: entry["path"] == adoption.old_consent_file() != str(self.place))


class Work:
    """What setup is to change, what it already knows that it cannot, and what the user should be told."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.changes: list[Change] = []
        self.problems: Problems = []
        self.notes: list[str] = []

    def add_shells_and_pythons(self, named: Iterable[str], scanned: Iterable[str]) -> None:
        system = self.manifest.system
        for change in shell_changes(self.manifest):
            if policy := blocking_policy(change.subject):  # a profile would be an error in every new window
                hint = "Set-ExecutionPolicy -Scope CurrentUser RemoteSigned, then gpuprofile setup"
                self._leave(change.subject, f"its execution policy, {policy}, lets no profile run", hint)
            else:
                self.changes.append(change)
        for path in named:
            try:
                python = ask(tilde(path), shutil.which(path) or path)
                self.changes += system_hooks_for(python) if system else hooks_for(python, is_named=True)
            except FileError as error:
                self.problems.append(error)
        found = [python for folder in scanned for python in self._scanned(folder)]
        found += find_interpreters(for_all_users=system)
        # A base's hook is compiled by the first of its Pythons, so those that may not be run come last.
        for python in sorted(found, key=lambda python: bool(python.untrusted_root)):
            if python.is_supported and not system and python.needs_root:
                reason = "it is not yours, and reads no user site folder"
                self._leave(python.label, reason, "sudo gpuprofile setup --system")
            elif python.is_supported:
                self.changes += system_hooks_for(python) if system else hooks_for(python)
        self.changes += renewals(self.manifest)
        if not system:
            self.changes.append(UserSiteHooks())
            with contextlib.suppress(FileNotFoundError):  # the working folder has been deleted
                self._report_broken(projects.project_prefixes(Path.cwd()))
        if hidden := hidden_store():
            self.problems.append(hidden)

    def add_adoption(self, wanted: bool | None) -> None:
        """With no word from the user, an earlier refusal stands."""
        allowed = adoption.consent() is not False if wanted is None else wanted
        subject = "venvs made later" if allowed else "no venv made later"
        answer = adoption.ALLOWED if allowed else adoption.DECLINED
        self.changes.append(Consent(subject, Path(adoption.consent_file()), answer))
        if allowed and not adoption.consent():
            self.notes.append(ADOPTION)

    def skip(self, targets: Iterable[str]) -> None:
        everything = self.changes
        for target in targets:
            if not any(_is_named(change, target) for change in everything):
                message = f"setup has no target {quoted(target)} to skip"
                raise UsageError(message, hint="gpuprofile setup --dry-run, which lists them")
            self.changes = [change for change in self.changes if not _is_named(change, target)]

    def _leave(self, subject: str, reason: str, hint: str) -> None:
        problem = left_alone(subject, reason, hint)
        if str(problem) not in map(str, self.problems):
            self.problems.append(problem)

    def _scanned(self, folder: str) -> list[Interpreter]:
        if not os.path.isdir(folder):
            self.problems.append(FileError(f"{tilde(folder)} is not a folder", hint="check the path"))
        prefixes = projects.scan(Path(os.path.realpath(folder)))
        self._report_broken(prefixes)
        return [python for python in projects.pythons_in(prefixes) if python.prefix.stat().st_uid == USER]

    def _report_broken(self, prefixes: Iterable[Path]) -> None:
        """A venv that is half gone gets a line. A conda environment may simply have no Python."""
        for prefix in prefixes:
            is_venv = os.path.exists(prefix / "pyvenv.cfg") and not any(prefix.glob("lib/pypy*"))
            if is_venv and not from_prefix("", prefix):
                reason = "its Python or its site-packages is gone"
                self._leave(tilde(prefix), reason, "delete it, or make it again")


def _is_named(change: Change, target: str) -> bool:
    """By whole words of what it reaches, or by a folder that it writes in."""
    if re.search(rf"(?i)(?<![^ (]){re.escape(target)}(?![^ ,)])", change.subject):
        return bool(target)
    return change.place.resolve().is_relative_to(Path(os.path.expanduser(target)).resolve())


def notes_on(changes: Iterable[Change]) -> list[str]:
    files = [change.place.with_suffix(".py") for change in changes if isinstance(change, BaseHook)]
    return [f"{tilde(f)} stays as it is, and runs after the hook." for f in files if os.path.lexists(f)]


def to_remove(manifest: Manifest, purge: bool) -> list[Entry]:
    """Pins are stored choices, so they stay unless the stores go too."""
    return [entry for entry in manifest.entries if purge or entry["kind"] != "pin"]


def to_purge(system: bool) -> list[Path]:
    paths = [store_path(system), store_path(system) + ".lock"]
    if not system:
        folders = [*cache_places(), runs_folder()]
        paths += [path for path in folders if os.path.isdir(path) and os.lstat(path).st_uid == USER]
    return [Path(path) for path in paths if os.path.lexists(path)]


def remove(manifest: Manifest, purge: bool, say: Callable[[str], None]) -> bool:
    """False if something is left."""
    whole = True
    for path in to_purge(manifest.system) if purge else ():
        try:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        except OSError as error:
            say(f"cannot remove {tilde(path)}: {error.strerror}")
            whole = False
    if purge:
        with contextlib.suppress(OSError):  # it holds other files, or is the user's link
            os.rmdir(store_folder(manifest.system))
    if os.path.isdir(manifest.folder):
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
