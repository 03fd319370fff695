"""Finds a project's environments, wherever its manager keeps them. Nothing of theirs is run."""

import contextlib
import os
import sys
from base64 import urlsafe_b64encode
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path

import platformdirs

from gpuprofile.hook import PROJECT_FILE
from gpuprofile.setup.pythons.bases import is_environment
from gpuprofile.setup.pythons.interpreters import Interpreter, from_prefix
from gpuprofile.setup.pythons.signs import GROUPED_IN
from gpuprofile.system.files import listing, text_of, tilde
from gpuprofile.system.toml import parse_toml

INSIDE = (".venv", ".pixi/envs/default", ".conda")
PLAINLY_NAMED = ("venv", "env")  # a folder above that is no project may have one by chance
ROOT_FILES = {"pyproject.toml", "Pipfile", "pixi.toml", ".git"}
PROJECT_FILES = {*ROOT_FILES, PROJECT_FILE, "requirements.txt", "setup.py"}
MANAGERS_FILES = ("pyproject.toml", "poetry.toml", "Pipfile")
MOST_IN_A_GROUP = 64  # each prompt watches them, and a cloned repository may bring thousands
NOT_SCANNED = {".git", "node_modules", "__pycache__", "pkgs"}


def pythons_in(prefixes: dict[Path, Path]) -> list[Interpreter]:
    return list(filter(None, (from_prefix(tilde(prefix), prefix, root) for prefix, root in prefixes.items())))


def project_pythons(folder: Path) -> list[Interpreter]:
    """Those of the nearest project around `folder`, the usual one first."""
    return pythons_in(project_prefixes(folder))


def visited_pythons(folder: str, active: Sequence[str]) -> list[Interpreter]:
    pythons = pythons_in({Path(prefix): Path(prefix) for prefix in active}) + project_pythons(Path(folder))
    return [python for python in pythons if python.is_supported]


def project_prefixes(folder: Path) -> dict[Path, Path]:
    """Each environment's folder, with the folder that it must lie in."""
    for project in (folder, *folder.parents):
        names = set(listing(str(project)))
        is_project = project == folder or names & PROJECT_FILES
        inside = [project / name for name in (*INSIDE, *(PLAINLY_NAMED if is_project else ()))]
        for group in (project / name for name in GROUPED_IN):
            inside += [group / name for name in listing(str(group))[:MOST_IN_A_GROUP]]
        found = dict.fromkeys(inside, project) | _kept_elsewhere(project, names)
        found = {prefix: root for prefix, root in found.items() if is_environment(prefix)}
        if found or names & ROOT_FILES or project == Path.home():
            return found
    return {}


def scan(top: Path) -> dict[Path, Path]:
    """As `project_prefixes`, for all that is under `top`. No link is followed."""
    found: dict[Path, Path] = {}
    for folder, inner, files in os.walk(top):
        here = Path(folder)
        if is_environment(here):
            found[here] = here
        found |= _kept_elsewhere(here, set(files))
        passed = NOT_SCANNED | ({"lib", "Lib", "include", "share"} if here in found else set())
        inner[:] = sorted(set(inner) - passed)
    return found


def telling_places(folder: str, active: list[str]) -> list[str]:
    """Paths of which one changes when an environment is made, or made anew, for the project around `folder`."""
    places: list[Path] = []
    for project in (Path(folder), *Path(folder).parents):
        names = {name for name in MANAGERS_FILES if os.path.exists(project / name)}
        places += [project / name for name in (*INSIDE, *PLAINLY_NAMED, *GROUPED_IN, *MANAGERS_FILES)]
        places += [store for store, _ in _managers_stores(project, names)]
        places += [prefix.parent for prefix in _kept_elsewhere(project, names)]
    for prefix in (*project_prefixes(Path(folder)), *map(Path, active)):
        places += [prefix, prefix / "bin", prefix / "Scripts", prefix / "lib"]
    return [str(place) for place in (*places, _poetry_config())]


def _kept_elsewhere(project: Path, names: set[str]) -> dict[Path, Path]:
    """As `project_prefixes`, for those that a manager keeps outside the project."""
    prefixes = []
    for store, pattern in _managers_stores(project, names):
        if not pattern:
            prefixes.append(store)
        elif os.path.isdir(store):  # a clone's poetry.toml may name a path that is too long for pathlib
            prefixes += sorted(store.glob(pattern), reverse=pattern.endswith("-py*"))  # newest Python first
    return {prefix: prefix.parent for prefix in prefixes}


def _managers_stores(project: Path, names: set[str]) -> Iterator[tuple[Path, str]]:
    """Folders, each with the pattern of this project's environments in it, or "" if it is one itself.

    Poetry, Hatch and Pipenv name an environment by a hash of its project's path.
    """
    data = platformdirs.user_data_path()
    if "pyproject.toml" in names:
        if given := os.environ.get("UV_PROJECT_ENVIRONMENT", "").strip():
            yield project / given, ""
        mark = _mark(os.path.normcase(os.path.realpath(project)))
        yield _poetry_folder(project), f"*-{mark}-py*"
        yield data / "hatch/env/virtual", f"*/{mark}/*"
    if "Pipfile" in names:
        usual = Path.home() / ".virtualenvs" if sys.platform == "win32" else data / "virtualenvs"
        mark = _mark(os.path.realpath(project / "Pipfile"))
        yield Path(os.environ.get("WORKON_HOME") or usual), f"*-{mark}*"


def _mark(path: str) -> str:
    return urlsafe_b64encode(sha256(os.fsencode(path)).digest()).decode()[:8]


def _poetry_config() -> Path:
    usual = platformdirs.user_config_path("pypoetry", False, roaming=True)
    return Path(os.environ.get("POETRY_CONFIG_DIR") or usual, "config.toml")


def _poetry_folder(project: Path) -> Path:
    files = [project / "poetry.toml", _poetry_config()]
    cache = _poetry_setting(files, "cache-dir") or platformdirs.user_cache_path("pypoetry", False)
    path = _poetry_setting(files, "virtualenvs", "path") or os.path.join("{cache-dir}", "virtualenvs")
    return project / os.path.expanduser(path.replace("{cache-dir}", str(cache)))


def _poetry_setting(files: list[Path], *keys: str) -> str | None:
    if given := os.environ.get("_".join(["poetry", *keys]).upper().replace("-", "_")):
        return given
    for text in filter(None, map(text_of, files)):
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            value = parse_toml(text)
            for key in keys:
                value = value[key]
            if str(value).isprintable():
                return str(value)[:1000]
    return None
