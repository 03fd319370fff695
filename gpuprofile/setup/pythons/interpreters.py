"""Describes a Python: from its folder's layout where that is enough, and otherwise by asking it."""

import ast
import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from gpuprofile.errors import FileError
from gpuprofile.hook import USER
from gpuprofile.setup.pythons import bases
from gpuprofile.setup.pythons.bases import stays_inside
from gpuprofile.system.files import text_of, tilde

# From 3.18 a .pth file may no longer import, and the .start files of 3.15 take 1.7 times a bare start.
OLDEST, NEWEST = (3, 7), (3, 17)
OWN_PTH = "gpuprofile.pth"
COPY_PTH = "gpuprofile-hook.pth"
PATIENCE = 20
# The folders under a prefix that may hold site-packages, with Debian's and Fedora's.
SITE_PARENTS = ("local/lib/{}", "local/lib64/{}", "lib/{}", "lib64/{}", "lib/python3")

# It runs on Python 2 too, so that a refusal can name the version. The working folder is kept off its path.
PROBE = """
import sys
sys.path[:] = [p for p in sys.path if p]
import site, sysconfig
print("\\ngpuprofile " + repr({
    "executable": sys.executable, "prefix": sys.prefix, "version": tuple(sys.version_info[:2]), "path": sys.path,
    "site": sysconfig.get_path("purelib"), "pypy": "__pypy__" in sys.builtin_module_names,
    "user_site": site.getusersitepackages() if site.ENABLE_USER_SITE else None,
}).encode("ascii", "backslashreplace").decode())
"""


class Interpreter(NamedTuple):
    label: str
    executable: Path
    prefix: Path
    version: tuple[int, int]
    site: Path  # its own site-packages
    sites: tuple[str, ...]  # every folder that it imports packages from, as far as is known
    user_site: Path | None = None
    # Set for one that may have come with a cloned repository: it is never run, and must lie in this folder.
    untrusted_root: Path | None = None

    @property
    def is_venv(self) -> bool:
        return os.path.exists(self.prefix / "pyvenv.cfg")

    @property
    def is_environment(self) -> bool:
        return bases.is_environment(self.prefix)

    @property
    def base(self) -> bases.BasePython | None:
        return bases.base_of(self.executable, self.prefix, self.version, self.site)

    @property
    def pth_folders(self) -> list[str]:
        """Those whose `.pth` files it runs, unlike one that is only on PYTHONPATH."""
        given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        return [site for site in self.sites if site not in given or site == str(self.site)]

    @property
    def has_package(self) -> bool:
        return any(os.path.exists(os.path.join(site, OWN_PTH)) for site in self.pth_folders)

    @property
    def hook_files(self) -> list[Path]:
        """Those that it may be hooked through."""
        base = self.base.hook_folder if self.base and self.is_venv else self.site.parent / bases.OF_BASE
        return [self.site / COPY_PTH, base / "__init__.py"]

    @property
    def has_own_hook(self) -> bool:
        """One in a `.pth` file or the user site, which no `sitecustomize` can shadow."""
        in_user_site = self.user_site and bases.is_live(self.user_site / bases.OF_USER / "__init__.py")
        if in_user_site and not bases.shadowing_folder(bases.OF_USER):
            return True
        sites = [Path(site) for site in self.pth_folders if os.path.exists(Path(site, COPY_PTH))]
        return self.has_package or any(bases.is_live(site / f"{bases.COPY}.py") for site in sites)

    @property
    def is_hooked(self) -> bool:
        return self.has_own_hook or bool(self.base and self.base.is_hooked and not bases.shadowing_folder())

    @property
    def stays_in_its_root(self) -> bool:
        root = self.untrusted_root
        return not root or (stays_inside(self.prefix, root) and stays_inside(self.site, self.prefix))

    @property
    def own_base(self) -> bases.BasePython | None:
        """Its base, if that is the user's to hook."""
        base = self.base
        return base if base and base.is_own and (self.is_venv or self.stays_in_its_root) else None

    @property
    def needs_own_hook(self) -> bool:
        """Whether its base leaves it unreached, even once setup has hooked all that the user may."""
        base, own = self.base, self.own_base
        is_reached = (base and base.is_hooked) or (own and own.can_be_hooked)
        return not is_reached or bool(bases.shadowing_folder())

    @property
    def needs_root(self) -> bool:
        """It is the system's, and reads no user site folder, as under PYTHONNOUSERSITE."""
        return not (self.is_environment or self.user_site or self.own_base or self.is_hooked)

    @property
    def is_adoptable(self) -> bool:
        """Whether a visit from a hooked shell would hook it, or its base."""
        is_reached_conda = self.is_environment and not self.is_venv and self.has_own_hook
        if is_reached_conda or self.prefix.stat().st_uid != USER:
            return False
        if (own := self.own_base) and own.can_be_hooked and not own.is_hooked:
            return True
        is_open = self.stays_in_its_root and bases.is_writable(self.site) and self.site.stat().st_uid == USER
        return is_open and self.needs_own_hook and not self.has_own_hook

    @property
    def is_supported(self) -> bool:
        return OLDEST <= self.version <= NEWEST


def from_prefix(label: str, prefix: Path, untrusted_root: Path | None = None) -> Interpreter | None:
    """Nothing is run."""
    with contextlib.suppress(OSError):
        if layout := _windows_layout(prefix) if sys.platform == "win32" else _posix_layout(prefix):
            return _laid_out(label, prefix, *layout)._replace(untrusted_root=untrusted_root)
    return None


def from_program(label: str, program: Path) -> Interpreter | None:
    """Nothing is run. None for a wrapper, or a layout that only the program itself can explain."""
    inside = from_prefix(label, program.parent.parent)
    if inside and inside.is_environment:
        return inside
    real = Path(os.path.realpath(program))
    version, prefix = _version_in(real.name), real.parent.parent
    if sys.platform != "linux" or not version or not os.path.isfile(prefix / "lib" / real.name / "os.py"):
        return None
    return _laid_out(label, prefix, program, version, prefix / "lib" / real.name / "site-packages")


def _version_in(name: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"python(\d)\.(\d\d?)t?", name)
    return (int(match[1]), int(match[2])) if match else None


def user_site_for(version: str) -> Path:
    """`version` is as `3.13`, or `3.13t` for a free-threaded build."""
    given = os.environ.get("PYTHONUSERBASE")
    if sys.platform == "win32":
        base = Path(given or Path(os.environ.get("APPDATA") or Path.home(), "Python"))
        return base / f"Python{version.replace('.', '')}" / "site-packages"
    return Path(given or Path.home() / ".local", "lib", f"python{version}", "site-packages")


def _laid_out(label: str, prefix: Path, program: Path, version: tuple[int, int], site: Path) -> Interpreter:
    """Works out the folders that it would import packages from."""
    name, user_site, sites = site.parent.name, None, [site]
    settings = bases.venv_settings(prefix)
    is_venv = os.path.exists(prefix / "pyvenv.cfg")
    sees_base = not is_venv or settings.get("include-system-site-packages", "").lower() == "true"
    if sees_base and not os.environ.get("PYTHONNOUSERSITE"):
        user_site = user_site_for("{}.{}".format(*version) + "t" * name.endswith("t"))
        sites.insert(1 if is_venv else 0, user_site)
    if sys.platform == "linux" and sees_base:
        base = Path(settings.get("home", "")).parent if is_venv else prefix
        for folder in SITE_PARENTS:
            sites += base.glob(f"{folder.format(name)}/*-packages")
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    all_sites = (*given, *dict.fromkeys(map(str, sites)))
    return Interpreter(label, program, prefix, version, site, all_sites, user_site)


def _posix_layout(prefix: Path) -> tuple[Path, tuple[int, int], Path] | None:
    found = [
        (version, site)
        for site in prefix.glob("lib/python*/site-packages")
        if (version := _version_in(site.parent.name)) and not site.parent.is_symlink()
    ]
    # An upgraded conda environment keeps the folder of its old version.
    for version, site in sorted(found, reverse=True):
        for name in (site.parent.name, *(["python"] if len(found) == 1 else [])):
            if (prefix / "bin" / name).exists():
                return prefix / "bin" / name, version, site
    return None


def _windows_layout(prefix: Path) -> tuple[Path, tuple[int, int], Path] | None:
    site, settings = prefix / "Lib/site-packages", text_of(prefix / "pyvenv.cfg")
    executable = prefix / ("Scripts/python.exe" if settings else "python.exe")
    hints = settings or " ".join(os.listdir(prefix))
    match = re.search(r"version\w* = (\d)\.(\d\d?)|python(\d)(\d+)\.dll", hints)
    if not (match and site.is_dir() and executable.exists()):
        return None
    major, minor = (int(group) for group in match.groups() if group)
    return executable, (major, minor), site


def ask(label: str, executable: str | Path) -> Interpreter:
    """Run it. Raises FileError if it is not CPython."""
    hint = "the path of a python program, or of an environment's folder"
    if os.path.isdir(executable):
        inside = from_prefix(label, Path(executable).absolute())
        if inside is None:
            raise FileError(f"{tilde(executable)} holds no Python", hint=hint)
        executable = inside.executable
    command, environ = [str(executable), "-c", PROBE], {**os.environ, "GPUPROFILE_DISABLE": "1"}
    try:
        printed = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE, env=environ
        ).stdout
        facts = ast.literal_eval(printed.rpartition(b"\ngpuprofile ")[2].decode().splitlines()[0])
        if facts["pypy"]:
            message = f"{tilde(executable)} is PyPy, which is not supported"
            raise FileError(message, hint="the shell hook reaches it")
        program, prefix, site = (Path(facts[name]) for name in ("executable", "prefix", "site"))
        user_site = Path(facts["user_site"]) if facts["user_site"] else None
        return Interpreter(label, program, prefix, facts["version"], site, tuple(facts["path"]), user_site)
    except OSError as error:
        raise FileError(f"cannot run {tilde(executable)}: {error.strerror}", hint=hint) from None
    except (subprocess.TimeoutExpired, ValueError, SyntaxError, LookupError, TypeError):
        raise FileError(f"{tilde(executable)} does not answer as a Python", hint=hint) from None
