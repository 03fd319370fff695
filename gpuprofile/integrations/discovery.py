"""Finds the user's Pythons."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from gpuprofile.errors import FileError
from gpuprofile.hardware.sysfs import listing, read, rooted
from gpuprofile.integrations.interpreters import Interpreter, ask, from_prefix
from gpuprofile.textfile import tilde

CONDA_HOMES = (
    "miniconda3",
    "anaconda3",
    "miniforge3",
    "mambaforge",
    "micromamba",
    ".conda",
    ".local/share/mamba",
)


def _given(name: str) -> list[Path]:
    return [
        Path(part.strip()).absolute() for part in os.environ.get(name, "").split(os.pathsep) if part.strip()
    ]


def _inside(folder: Path) -> list[Path]:
    return [folder / name for name in listing(str(folder))]


def _data_home() -> Path:
    usual = _given("APPDATA") if sys.platform == "win32" else _given("XDG_DATA_HOME")
    return next(iter(usual), Path.home() / ".local/share")


def conda_label(prefix: Path) -> str:
    return f"conda env {prefix.name if prefix.parent.name == 'envs' else tilde(prefix)}"


def _conda_prefixes() -> Iterator[Path]:
    listed = read(str(Path.home() / ".conda/environments.txt")) or ""
    yield from (Path(line.strip()) for line in listed.splitlines() if os.path.isabs(line.strip()))
    roots = [program.parent.parent for program in _given("CONDA_EXE")] + _given("MAMBA_ROOT_PREFIX")
    for root in roots + [Path.home() / name for name in CONDA_HOMES]:
        yield from (root, *_inside(root / "envs"))
    for folder in _given("CONDA_ENVS_PATH") + _given("CONDA_ENVS_DIRS"):
        yield from _inside(folder)


def _prefixes() -> Iterator[tuple[str, Path]]:
    yield from ((f"venv {tilde(prefix)}", prefix) for prefix in _given("VIRTUAL_ENV"))
    yield from ((conda_label(prefix), prefix) for prefix in _given("CONDA_PREFIX"))
    with contextlib.suppress(OSError):
        yield "./.venv", Path.cwd() / ".venv"
    yield from ((conda_label(prefix), prefix) for prefix in _conda_prefixes())
    pyenv = next(iter(_given("PYENV_ROOT")), Path.home() / ".pyenv")
    for prefix in _inside(pyenv / "versions") + _inside(pyenv / "pyenv-win/versions"):
        yield f"pyenv {prefix.name}", prefix
    for prefix in _inside(next(iter(_given("UV_PYTHON_INSTALL_DIR")), _data_home() / "uv/python")):
        yield f"uv {prefix.name}", prefix


def _kernels() -> Iterator[tuple[str, Path]]:
    """Kernels that name their Python by path. The stock one says plain `python`."""
    own = Path.home() / "Library/Jupyter" if sys.platform == "darwin" else _data_home() / "jupyter"
    shared = [Path(rooted("/usr/local/share/jupyter")), Path(rooted("/usr/share/jupyter"))]
    active = [prefix / "share/jupyter" for prefix in _given("VIRTUAL_ENV") + _given("CONDA_PREFIX")]
    for folder in [*_given("JUPYTER_PATH"), *_given("JUPYTER_DATA_DIR"), own, *active, *shared]:
        for kernel in _inside(folder / "kernels"):
            with contextlib.suppress(ValueError, LookupError, TypeError):
                program = Path(json.loads(read(str(kernel / "kernel.json")) or "")["argv"][0])
                if program.is_absolute() and program.name.startswith("python"):
                    yield f"kernel {kernel.name}", program


def python_on_path() -> Interpreter | None:
    """The one that typing `python` starts."""
    for name in ("python", "python3"):
        with contextlib.suppress(FileError):
            if program := shutil.which(name):
                return ask("this Python", program)
    return None


def _programs() -> Iterator[tuple[str, Path]]:
    yield from _kernels()
    for folder in filter(os.path.isabs, os.get_exec_path()):
        for name in ("python.exe",) if sys.platform == "win32" else ("python3", "python"):
            program = Path(folder, name)
            if program.parent.name != "shims" and os.access(program, os.X_OK):
                yield tilde(program), program
                break


def find_interpreters(for_all_users: bool = False) -> list[Interpreter]:
    """Each Python once."""
    found: dict[Path, Interpreter] = {}
    for label, prefix in () if for_all_users else _prefixes():
        if python := from_prefix(label, prefix):
            found.setdefault(python.site.resolve(), python)
    asked = set()
    for label, program in _programs():
        identity = (program.parent.resolve(), program.resolve())
        guess = from_prefix(label, program.parent.parent)
        if identity in asked or (guess and guess.site.resolve() in found):
            continue
        asked.add(identity)
        with contextlib.suppress(FileError):
            python = guess if guess and guess.is_environment else ask(label, program)
            found.setdefault(python.site.resolve(), python)
    return list(found.values())
