"""Copies the warm module into another interpreter, or into its base. Nothing else is installed there."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from gpuprofile.errors import FileError
from gpuprofile.hook import BUILD, USER
from gpuprofile.hook.copying import copy_for
from gpuprofile.setup.changes import Change, current_bytes
from gpuprofile.setup.launcher import launcher
from gpuprofile.setup.manifest import Manifest, missing_folders
from gpuprofile.setup.pythons.bases import (
    COPY,
    OF_USER,
    BasePython,
    is_copy,
    is_foreign,
    is_writable,
    shadowing_folder,
    stays_inside,
)
from gpuprofile.setup.pythons.interpreters import (
    COPY_PTH,
    NEWEST,
    OLDEST,
    PATIENCE,
    Interpreter,
    user_site_for,
)
from gpuprofile.system.files import tilde
from gpuprofile.system.writing import write_file

MEANWHILE = "gpuprofile run and the shell hook reach it meanwhile"
FIRST_FREE_THREADED = 13


@dataclass(frozen=True)
class PythonHook(Change):
    """A `.pth` file and the module that it imports, in a site-packages folder."""

    MODULE: ClassVar[str] = f"{COPY}.py"
    python: Interpreter | None = None  # not known for one that is only renewed

    @property
    def module(self) -> Path:
        return self.place / self.MODULE

    @property
    def starters(self) -> dict[str, bytes]:
        return {COPY_PTH: f"import {COPY}\n".encode()}

    @property
    def files(self) -> dict[Path, bytes]:
        """What starts the hook comes last, so that no Python starts on half a copy."""
        copy = copy_for(str(self.module), sys.executable, launcher())
        return {self.module: copy, **{self.place / name: data for name, data in self.starters.items()}}

    def is_needed(self, manifest: Manifest) -> bool:
        if self.python and not self.python.is_supported:
            version, oldest, newest = (".".join(map(str, v)) for v in (self.python.version, OLDEST, NEWEST))
            message = f"the hook needs Python {oldest} to {newest}, not {version}"
            raise FileError(message, hint="the shell hook reaches it")
        self._check_place()
        files = self.files
        for path in (*files, self.place / "__pycache__"):
            if os.path.islink(path):  # even one that stays inside would have us overwrite another file
                raise FileError(f"a link stands on the way to {tilde(path)}", hint="delete the link")
        missing = missing_folders(self.module)
        folder = missing[0].parent if missing else self.place
        if {path: current_bytes(path) for path in files} == files:
            return not manifest.find(self.module) and is_writable(folder)
        if not is_writable(folder):
            is_own = folder.stat().st_uid == USER
            fix = "make it writable" if is_own else "ask its owner to run gpuprofile setup"
            raise FileError(f"you may not write to {tilde(folder)}", hint=f"{fix}; {MEANWHILE}")
        return True

    def _check_place(self) -> None:
        python = self.python
        if python and python.untrusted_root and self.place == python.site:
            if not python.stays_in_its_root:
                hint = f"gpuprofile setup --python {tilde(python.prefix)}, if you trust it"
                raise FileError("a link leads out of it", hint=hint)
            if python.site.stat().st_uid != USER:
                raise FileError("it belongs to another user", hint=MEANWHILE)

    def make(self, manifest: Manifest) -> None:
        if self.python and not os.path.exists(self.python.executable):
            hint = "run gpuprofile setup once it is made again"
            raise FileError("it has been deleted meanwhile", hint=hint)
        (module, copy), *starters = self.files.items()
        with contextlib.ExitStack() as steps:  # a failure undoes the earlier steps too
            no_bytecode = not (self.place / "__pycache__").exists()
            steps.enter_context(manifest.changing("module", module, created=no_bytecode))
            write_file(module, copy)
            self._compile(for_all_users=manifest.system)
            for path, data in starters:
                steps.enter_context(manifest.changing("file", path))
                write_file(path, data)
        # Releases 0.1 and 0.2 put a folder of further modules beside the copy.
        manifest.take_back(lambda entry: entry["kind"] == "tree" and Path(entry["path"]).parent == self.place)

    def _compile(self, for_all_users: bool) -> None:
        """A Python that cannot write bytecode would compile the copy at every start, and the rest at every need."""
        python = self.python
        if python and (python.version == sys.version_info[:2] or not python.untrusted_root):
            compiler = sys.executable if python.version == sys.version_info[:2] else python.executable
            sources = [self.module, *([Path(BUILD).parent] if for_all_users else [])]
            command = [compiler, "-ISB", "-m", "compileall", "-f", *sources]
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                subprocess.run(list(map(str, command)), capture_output=True, timeout=PATIENCE)


class PackageHook(PythonHook):
    """A package that Python looks for at each start anyway, which takes 3% less than a `.pth` file."""

    MODULE = "__init__.py"

    @property
    def starters(self) -> dict[str, bytes]:
        return {}


class BaseHook(PackageHook):
    """A `sitecustomize` in a standard library, which every venv made from it starts with."""

    def _check_place(self) -> None:
        stdlib, place = self.place.parent, tilde(self.place)
        base = (self.python and self.python.base) or BasePython(stdlib, stdlib)  # a renewal has no Python
        if is_foreign(self.place):
            hint = "move it away; each environment gets a hook of its own meanwhile"
            raise FileError(f"{place} is another program's", hint=hint)
        if not stays_inside(self.place, base.prefix):
            raise FileError(f"a link on the way to {place} leads out of it", hint="delete the link")


def _user_site_hook(subject: str, site: Path, python: Interpreter | None = None) -> PythonHook:
    """A `usercustomize`, unless that would not run, or a `.pth` file of ours is there already."""
    package = site / OF_USER
    if is_foreign(package) or package.is_symlink() or shadowing_folder(OF_USER) or (site / COPY_PTH).exists():
        return PythonHook(subject, site, python)
    return PackageHook(subject, package, python)


@dataclass(frozen=True)
class UserSiteHooks(Change):
    """A hook in the user site folder of every version, which each Python reads unless it is a venv."""

    subject: str = "conda and pixi environments, and Pythons installed later"
    place: Path = field(default_factory=lambda: user_site_for("3.*"))

    def _missing(self, manifest: Manifest) -> list[PythonHook]:
        minors = range(OLDEST[1], NEWEST[1] + 1)
        versions = [f"3.{n}" for n in minors] + [f"3.{n}t" for n in minors if n >= FIRST_FREE_THREADED]
        hooks = [_user_site_hook(self.subject, user_site_for(version)) for version in versions]
        return [hook for hook in hooks if hook.is_needed(manifest)]

    def is_needed(self, manifest: Manifest) -> bool:
        return bool(self._missing(manifest))

    def make(self, manifest: Manifest) -> None:
        for hook in self._missing(manifest):
            hook.make(manifest)


def _base_hook(python: Interpreter, base: BasePython) -> PythonHook:
    others = "every venv of its base" if python.is_venv else "every venv of it"
    return BaseHook(f"{python.label} and {others}", base.hook_folder, python)


def hooks_for(python: Interpreter, is_named: bool = False) -> list[PythonHook]:
    """Its base, if that is the user's, and a hook of its own where the base does not do, or a venv is named."""
    if not python.is_supported:
        return [PythonHook(python.label, python.site, python)]
    base = python.own_base
    hooks = [_base_hook(python, base)] if base else []
    if python.has_package or not (python.needs_own_hook or (is_named and python.is_venv)):
        return hooks
    is_open = python.is_venv or python.untrusted_root or (base and is_writable(python.site))
    # One that is not the user's is reached through the user's site folder.
    if python.user_site and not is_open:
        return [*hooks, _user_site_hook(python.label, python.user_site, python)]
    if is_open or (python.is_environment and not hooks):
        return [*hooks, PythonHook(python.label, python.site, python)]
    return hooks


def system_hooks_for(python: Interpreter) -> list[PythonHook]:
    """For all users: only what is root's."""
    base = python.base
    hooks = [_base_hook(python, base)] if base and base.stdlib.stat().st_uid == 0 else []
    is_reached = hooks and base and base.can_be_hooked
    if not (is_reached or python.has_package) and python.is_environment and python.prefix.stat().st_uid == 0:
        hooks.append(PythonHook(python.label, python.site, python))
    return hooks


def renewals(manifest: Manifest) -> Iterator[PythonHook]:
    """Every copy that setup has made, also in Pythons that it would not find from here."""
    for module in (Path(entry["path"]) for entry in manifest.entries if entry["kind"] == "module"):
        if is_copy(module) and not any(folder.match(str(user_site_for("3.*"))) for folder in module.parents):
            kind = BaseHook if module.name == BaseHook.MODULE else PythonHook
            yield kind(tilde(module.parent), module.parent)
