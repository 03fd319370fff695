"""The Python that will really run the program, and the variables that it will start with."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from gpuprofile.doctor.collect.host import SYSTEM
from gpuprofile.doctor.facts import Manager, Python
from gpuprofile.errors import FileError
from gpuprofile.hook.helper import this_python
from gpuprofile.setup.pythons.bases import venv_settings
from gpuprofile.setup.pythons.discovery import kernel_folders, python_on_path
from gpuprofile.setup.pythons.interpreters import Interpreter, ask, from_prefix, from_program
from gpuprofile.setup.pythons.projects import PLAINLY_NAMED, project_prefixes, project_pythons
from gpuprofile.system.files import listing, read_text, text_of, tilde
from gpuprofile.system.toml import parse_toml

_LARGEST_NOTEBOOK = 256 << 20
_SERVERS = ("jupyter-lab", "jupyter-notebook", "jupyter-server")


class Target(NamedTuple):
    interpreter: Interpreter
    environ: Mapping[str, str]
    chosen_as: str = ""
    kernel: Path | None = None
    unknowns: tuple[str, ...] = ()
    passed_over: Interpreter | None = None  # the terminal's, which the kernel is not


def find_target(environ: Mapping[str, str], python: str | None, script: str | None) -> Target:
    """The one that is named, else the notebook's kernel, else the active one, the project's or PATH's."""
    named = Target(ask("", python), environ) if python else None
    kernel = _kernel_of(script) if script and script.lower().endswith(".ipynb") else ""
    specs = (folder / "kernels" / kernel / "kernel.json" for folder in kernel_folders() if kernel)
    spec = next(filter(os.path.isfile, specs), None)
    usual = named or _without_a_kernel(environ, script)
    if spec is None:
        unknown = f"the notebook's kernel, {kernel}, is not installed here, so another Python was examined"
        return usual if named or kernel in ("", "python3") else usual._replace(unknowns=(unknown,))
    try:
        own = _as_kernel(spec, usual)
    except (FileError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        unknown = f"which Python {tilde(spec)} starts is not known, so another was examined"
        return usual._replace(unknowns=(unknown,))
    if own.interpreter.prefix == usual.interpreter.prefix:
        return own
    return named or own._replace(passed_over=usual.interpreter)


def _without_a_kernel(environ: Mapping[str, str], script: str | None) -> Target:
    """conda's base is active in every terminal of many people, and so is nobody's choice."""
    in_conda = environ.get("CONDA_PREFIX") and environ.get("CONDA_DEFAULT_ENV") != "base"
    on_path = python_on_path()
    own: list[Interpreter] = []
    if not (environ.get("VIRTUAL_ENV") or in_conda):
        with contextlib.suppress(OSError):  # the working folder has been deleted
            own = project_pythons(Path(script).absolute().parent) if script else []
            own = own or project_pythons(Path.cwd())
    own = [python for python in own if not {".nox", ".tox"} & set(python.prefix.parts)]
    if on_path and on_path.is_venv:  # it was put on PATH on purpose, and a folder called env may be anything
        own = [python for python in own if python.prefix.name not in PLAINLY_NAMED]
    if not own or (on_path and on_path.prefix in [python.prefix for python in own]):
        return Target(on_path or ask("", this_python()), environ)
    return Target(with_all_sites(own[0]), environ, "the project's own")


def with_all_sites(python: Interpreter) -> Interpreter:
    """Adds what running it would. It is not run, since it may have come with a cloned repository."""
    sites, settings = list(python.sites), venv_settings(python.prefix)
    for file in sorted(python.site.glob("*.pth")):
        listed = filter(None, map(str.strip, text_of(file).splitlines()))
        sites += filter(os.path.isdir, (os.path.join(python.site, line) for line in listed))
    if settings.get("include-system-site-packages") == "true":
        base = from_program("", Path(settings.get("home", ""), "python{}.{}".format(*python.version)))
        sites += base.sites if base else ()
    return python._replace(sites=tuple(sites))


def _kernel_of(notebook: str) -> str:
    with contextlib.suppress(FileError, ValueError, LookupError, TypeError, RecursionError):
        name = json.loads(read_text(notebook, _LARGEST_NOTEBOOK))["metadata"]["kernelspec"]["name"]
        return name.lower() if re.fullmatch(r"\w[\w.-]{0,200}", name) else ""
    return ""


def _as_kernel(spec: Path, usual: Target) -> Target:
    """A kernel that says plain `python` gets the one that Jupyter runs in, which is taken to be the usual one."""
    stated: dict[str, Any] = json.loads(text_of(spec))
    program, python = Path(stated["argv"][0]), usual.interpreter
    if not program.name.startswith("python"):
        raise ValueError("it starts a wrapper")
    environ = dict(usual.environ)
    if program.is_absolute():
        found = from_program("", program) or from_prefix("", program.parent)
        python = with_all_sites(found) if found and program.exists() else ask("", program)
        environ = _not_activated(environ, python.prefix)
    own = {name: Template(text).safe_substitute(environ) for name, text in stated.get("env", {}).items()}
    return Target(python, environ | own, f"the kernel {spec.parent.name}", spec)


def _not_activated(environ: dict[str, str], prefix: Path) -> dict[str, str]:
    """A Jupyter that lives elsewhere starts the kernel without what conda's activation gave this terminal."""
    programs = listing(prefix / "bin") + listing(prefix / "Scripts")
    has_server = any(name.startswith(_SERVERS) for name in programs)
    activation = "\n".join(map(text_of, prefix.glob("etc/conda/activate.d/*")))
    if has_server or not re.search("export +LD_LIBRARY_PATH=", activation):
        return environ
    folders = environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    outside = [folder for folder in folders if not Path(folder).is_relative_to(prefix)]
    return environ | {"LD_LIBRARY_PATH": os.pathsep.join(outside)}


@contextlib.contextmanager
def as_if_started_with(environ: Mapping[str, str], folder: str | None = None) -> Iterator[None]:
    """The stores and the project file are found from this process's own variables and folder."""
    before = dict(os.environ)
    back = os.getcwd() if folder else None
    try:
        wanted = dict(environ)
        os.environ.clear()
        os.environ.update({name: value for name, value in wanted.items() if name and "=" not in name})
        if folder:
            os.chdir(folder)
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
        if back:
            os.chdir(back)


def describe(target: Target) -> Python:
    python, (manager, listed) = target.interpreter, _manager(target.interpreter)
    pixi = re.search(r'"pixi_version": ?"([\d.]+)', text_of(python.prefix / "conda-meta/pixi"))
    return Python(
        str(python.executable) if SYSTEM == "windows" else tilde(python.executable),
        python.version,
        python.is_hooked,
        "uv" if "uv" in venv_settings(python.prefix) else "pip",
        python.is_supported,
        manager,
        target.chosen_as,
        tilde(target.kernel) if target.kernel else None,
        tilde(target.passed_over.executable) if target.passed_over else None,
        listed=listed,
        manager_version=pixi[1] if pixi else None,
    )


def _manager(python: Interpreter) -> tuple[Manager, tuple[str, ...]]:
    """The tool whose next sync would undo a plain install, and the requirements that its project lists."""
    prefix, projects = python.prefix, [python.prefix.parent]
    if ".pixi" in prefix.parts or os.path.exists(prefix / "conda-meta/pixi"):
        root = prefix.parent.parent.parent
        return "pixi", _listed(text_of(root / "pixi.toml") or text_of(root / "pyproject.toml"))
    with contextlib.suppress(OSError):
        here = Path.cwd()
        if os.path.isdir(prefix / "conda-meta") and any(here.glob("environment.y*ml")):
            return "conda", ()
        if prefix in project_prefixes(here):
            projects += [here, *here.parents]
    project = next((folder for folder in projects if os.path.isfile(folder / "pyproject.toml")), None)
    if project is None:
        return "pip", ()
    text = text_of(project / "pyproject.toml")
    if os.path.exists(project / "uv.lock"):
        return "uv", _listed(text)
    if os.path.exists(project / "poetry.lock") or "[tool.poetry" in text:
        return "poetry", _listed(text)
    return "uv" if "[tool.uv" in text or "uv" in venv_settings(prefix) else "pip", _listed(text)


def _listed(manifest: str) -> tuple[str, ...]:
    with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError):
        whole = parse_toml(manifest)
        tools = whole.get("tool", {})
        owners = (whole.get("project", {}), tools.get("poetry", {}))
        named = [*(each for owner in owners for each in owner.get("dependencies", ()))]
        named += tools.get("pixi", whole).get("pypi-dependencies", ())
        return tuple(canonicalize_name(re.split(r"[^\w.-]", each)[0]) for each in named)
    return ()
