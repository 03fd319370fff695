"""Describes a Python: from its folder's layout where that is enough, and otherwise by asking it."""

import ast
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from gpuprofile.errors import FileError
from gpuprofile.textfile import tilde

OLDEST, NEWEST = (3, 7), (3, 17)  # from 3.18 a .pth file may no longer import
OWN_PTH = "gpuprofile.pth"
COPY = "_gpuprofile_hook"
COPY_PTH = "gpuprofile-hook.pth"
PATIENCE = 20

# It also runs on Python 2, which is then refused by name. The working folder is kept off its path.
PROBE = """
import sys
sys.path[:] = [p for p in sys.path if p]
import os, site, sysconfig
print("\\ngpuprofile " + repr({
    "executable": sys.executable, "prefix": sys.prefix, "version": tuple(sys.version_info[:2]), "path": sys.path,
    "site": sysconfig.get_path("purelib"), "pypy": "__pypy__" in sys.builtin_module_names,
    "user_site": site.getusersitepackages() if site.ENABLE_USER_SITE else None,
    "managed": os.path.exists(os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")),
}).encode("ascii", "backslashreplace").decode())
"""


@dataclass(frozen=True)
class Interpreter:
    label: str
    executable: Path
    prefix: Path
    version: tuple[int, int]
    site: Path  # its own site-packages
    sites: tuple[str, ...]  # every folder that it imports packages from, as far as is known
    user_site: Path | None = None
    is_managed: bool = False  # its own folders belong to the operating system

    @property
    def is_environment(self) -> bool:
        return (self.prefix / "pyvenv.cfg").exists() or (self.prefix / "conda-meta").is_dir()

    @property
    def has_package(self) -> bool:
        return any(os.path.exists(os.path.join(site, OWN_PTH)) for site in self.sites)

    @property
    def is_hooked(self) -> bool:
        return self.has_package or any(_copy_is_live(Path(site)) for site in self.sites)

    @property
    def is_supported(self) -> bool:
        return OLDEST <= self.version <= NEWEST


def _copy_is_live(site: Path) -> bool:
    try:
        _, program = ast.literal_eval((site / f"{COPY}.py").read_text().rpartition("\nstart")[2])
        return os.path.exists(program) and (site / COPY_PTH).exists()
    except (OSError, ValueError, SyntaxError, TypeError):
        return False


def from_prefix(label: str, prefix: Path) -> Interpreter | None:
    """Nothing is run: `./.venv` may have come with a cloned repository."""
    from_layout = _from_windows_prefix if sys.platform == "win32" else _from_posix_prefix
    try:
        return from_layout(label, prefix)
    except OSError:
        return None


def _from_posix_prefix(label: str, prefix: Path) -> Interpreter | None:
    found = [
        ((int(match[1]), int(match[2])), site)
        for site in prefix.glob("lib/python*/site-packages")
        if (match := re.fullmatch(r"python(\d+)\.(\d+)t?", site.parent.name)) and not site.parent.is_symlink()
    ]
    # An upgraded conda environment keeps the folder of its old version.
    for version, site in sorted(found, reverse=True):
        for name in (site.parent.name, *(["python"] if len(found) == 1 else [])):
            if (prefix / "bin" / name).exists():
                return Interpreter(label, prefix / "bin" / name, prefix, version, site, (str(site),))
    return None


def _from_windows_prefix(label: str, prefix: Path) -> Interpreter | None:
    site, settings = prefix / "Lib/site-packages", prefix / "pyvenv.cfg"
    executable = prefix / ("Scripts/python.exe" if settings.exists() else "python.exe")
    hints = settings.read_text(errors="replace") if settings.exists() else " ".join(os.listdir(prefix))
    match = re.search(r"version\w* = (\d)\.(\d+)|python(\d)(\d+)\.dll", hints)
    if not (match and site.is_dir() and executable.exists()):
        return None
    major, minor = (int(group) for group in match.groups() if group)
    return Interpreter(label, executable, prefix, (major, minor), site, (str(site),))


def ask(label: str, executable: str | Path) -> Interpreter:
    """Run it. Raises FileError if it is not CPython."""
    hint = "the path of a python program, or of an environment's folder"
    if os.path.isdir(executable):
        inside = from_prefix(label, Path(executable).absolute())
        if inside is None:
            raise FileError(f"{tilde(executable)} holds no Python", hint=hint)
        executable = inside.executable
    try:
        command, environ = [str(executable), "-c", PROBE], {**os.environ, "GPUPROFILE_DISABLE": "1"}
        printed = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE, env=environ
        ).stdout
        facts = ast.literal_eval(printed.rpartition(b"\ngpuprofile ")[2].decode().splitlines()[0])
        if facts["pypy"]:
            raise FileError(
                f"{tilde(executable)} is PyPy, which is not supported", hint="the shell hook reaches it"
            )
        user_site = Path(facts["user_site"]) if facts["user_site"] else None
        return Interpreter(
            label,
            Path(facts["executable"]),
            Path(facts["prefix"]),
            facts["version"],
            Path(facts["site"]),
            tuple(facts["path"]),
            user_site,
            facts["managed"] or facts["prefix"] in ("/usr", "/usr/local"),
        )
    except OSError as error:
        raise FileError(f"cannot run {tilde(executable)}: {error.strerror}", hint=hint) from None
    except (subprocess.TimeoutExpired, ValueError, SyntaxError, LookupError, TypeError):
        raise FileError(f"{tilde(executable)} does not answer as a Python", hint=hint) from None
