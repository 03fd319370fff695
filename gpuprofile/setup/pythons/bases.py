"""A base interpreter: the standard library that a Python, and each venv made from it, starts with."""

import ast
import os
import sys
from pathlib import Path
from typing import NamedTuple

from gpuprofile.hook import USER
from gpuprofile.hook.copying import HEAD, OWNER
from gpuprofile.setup.pythons.run_reach import FOLDER
from gpuprofile.setup.undo import HOOK_HEAD
from gpuprofile.system.files import listing, read, text_of

COPY = "_gpuprofile_hook"
OF_BASE, OF_USER = "sitecustomize", "usercustomize"  # the packages that Python imports as it starts
PROGRAM_FILES = os.environ.get("PROGRAMFILES", "/usr")
SYSTEM_PLACES = ("/usr", "/opt", "/Library", "/System", "/snap", "/nix", PROGRAM_FILES)


class BasePython(NamedTuple):
    prefix: Path
    stdlib: Path

    @property
    def hook_folder(self) -> Path:
        """A package outranks a `sitecustomize.py` beside it, so that file need never be touched."""
        return self.stdlib / OF_BASE

    @property
    def is_hooked(self) -> bool:
        return is_live(self.hook_folder / "__init__.py")

    @property
    def can_be_hooked(self) -> bool:
        is_free = stays_inside(self.hook_folder, self.prefix) and not is_foreign(self.hook_folder)
        return is_free and is_writable(self.stdlib)

    @property
    def is_own(self) -> bool:
        """The user's, and no part of the system, even if the user is root."""
        owner = self.stdlib.stat().st_uid
        managed = read(self.stdlib / "EXTERNALLY-MANAGED")
        if self.prefix.name == "usr" or self.prefix.match("usr/local") or self.prefix == self.prefix.parent:
            is_systems = True
        elif managed is not None:
            is_systems = "by uv" not in managed
        else:  # a conda under /opt is a container's usual Python
            is_shared = owner == 0 and any(map(self.prefix.is_relative_to, SYSTEM_PLACES))
            is_systems = is_shared and not (self.prefix / "conda-meta").is_dir()
        return not is_systems and owner == USER


def base_of(executable: Path, prefix: Path, version: tuple[int, int], site: Path) -> BasePython | None:
    """Found as Python finds it: by `os.py`."""
    home = venv_settings(prefix).get("home", "")
    name = "python{}.{}".format(*version) + ("t" if site.parent.name.endswith("t") else "")  # free-threaded
    if sys.platform == "win32":
        prefixes, folders = [Path(home or prefix)], ["Lib"]
    else:
        prefixes = [Path(os.path.realpath(executable)).parent.parent, Path(home).parent if home else prefix]
        folders = [f"lib/{name}", f"lib64/{name}"]
    for found in (Path(os.path.realpath(path)) for path in prefixes if path.is_absolute()):
        for stdlib in (found / folder for folder in folders):
            if os.path.isfile(stdlib / "os.py"):
                return BasePython(found, stdlib)
    return None


def is_environment(prefix: Path) -> bool:
    return os.path.exists(prefix / "pyvenv.cfg") or os.path.isdir(prefix / "conda-meta")


def venv_settings(prefix: Path) -> dict[str, str]:
    lines = (line.partition("=") for line in text_of(prefix / "pyvenv.cfg").splitlines())
    return {key.strip().lower(): value.strip() for key, _, value in lines}


def stays_inside(path: Path, folder: Path) -> bool:
    """Whether no link on the way leads out."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def is_writable(folder: Path) -> bool:
    """Root, too, leaves alone what has been made read-only."""
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o222)


def is_copy(module: Path) -> bool:
    return text_of(module, limit=100).startswith(HOOK_HEAD.decode())


def is_foreign(package: Path) -> bool:
    """Whether someone else's package stands where ours would."""
    if is_copy(package / "__init__.py"):
        return False
    names = [name for name in listing(package) if "gpuprofile" not in name]
    return bool(set(names) - {"__pycache__"}) or os.path.isfile(package)


def is_live(module: Path) -> bool:
    """Whether it is a copy of the hook, and the gpuprofile that it calls is still installed."""
    text = text_of(module)
    try:
        python, launcher, _build = ast.literal_eval(text.removeprefix(HEAD + OWNER).partition("\n")[0])
        return text.startswith(HEAD) and os.path.exists(python) and os.path.exists(launcher)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return False


def shadowing_folder(package: str = OF_BASE) -> str | None:
    """The folder on PYTHONPATH whose module of that name runs in place of ours."""
    given = os.environ.get("PYTHONPATH")
    for folder in given.split(os.pathsep) if given else ():
        files = [os.path.join(folder, name) for name in (f"{package}.py", f"{package}/__init__.py")]
        if folder != FOLDER and any(map(os.path.isfile, files)):
            return os.path.abspath(folder)
    return None
