"""Copies the start-up code into another interpreter. Nothing else is installed there."""

import contextlib
import functools
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from gpuprofile.errors import FileError
from gpuprofile.integrations.changes import current_bytes
from gpuprofile.integrations.interpreters import COPY, COPY_PTH, NEWEST, OLDEST, PATIENCE, Interpreter
from gpuprofile.integrations.launcher import launcher
from gpuprofile.integrations.manifest import Manifest, missing_folders
from gpuprofile.startup.copying import copy_as
from gpuprofile.textfile import tilde, write_file


@functools.cache
def _copy() -> dict[str, bytes]:
    return copy_as(COPY, sys.executable, launcher())


def _files(site: Path) -> dict[Path, bytes]:
    """The `.pth` file comes last, so that no Python starts on half a copy."""
    return {
        **{site / name: data for name, data in _copy().items()},
        site / COPY_PTH: f"import {COPY}\n".encode(),
    }


@dataclass(frozen=True)
class PythonHook:
    python: Interpreter
    place: Path  # the site-packages folder that gets it

    @property
    def subject(self) -> str:
        return self.python.label

    def is_needed(self, manifest: Manifest) -> bool:
        if self.python.has_package:
            return False
        if not self.python.is_supported:
            version, oldest, newest = (".".join(map(str, v)) for v in (self.python.version, OLDEST, NEWEST))
            raise FileError(
                f"the hook needs Python {oldest} to {newest}, not {version}", hint="the shell hook reaches it"
            )
        if all(current_bytes(path) == data for path, data in _files(self.place).items()):
            return not manifest.find(self.place / COPY_PTH) and self._is_writable()
        if not self._is_writable():
            raise FileError(
                f"you may not write to {tilde(self.place)}",
                hint="ask its owner to run gpuprofile setup; the shell hook reaches it meanwhile",
            )
        return True

    def _is_writable(self) -> bool:
        missing = missing_folders(self.place / COPY_PTH)
        folder = missing[0].parent if missing else self.place
        return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o222)

    def make(self, manifest: Manifest) -> None:
        *parts, (module, code), (pth, line) = _files(self.place).items()
        folder = self.place / f"{COPY}_parts"
        with manifest.changing("tree", folder):
            for path, data in parts:
                if current_bytes(path) != data:
                    write_file(path, data)
        with manifest.changing("module", module, created=not (self.place / "__pycache__").exists()):
            write_file(module, code)
        # A Python that cannot write bytecode would compile the hook at every start.
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = [self.python.executable, "-ISB", "-m", "compileall", "-qf", module, folder]
            subprocess.run(list(map(str, command)), capture_output=True, timeout=PATIENCE)
        with manifest.changing("file", pth):
            write_file(pth, line)


def hook_for(python: Interpreter, own_folders: bool) -> PythonHook:
    """A Python that belongs to the system is reached through the user's site folder."""
    return PythonHook(python, python.site if own_folders or python.user_site is None else python.user_site)
