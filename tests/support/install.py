"""Builds the wheel and the simulated driver once a run, and installs the wheel into scratch environments."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import filelock
import tomli
from packaging.requirements import Requirement

from support.bases import copy_base
from support.rigs import RIGS, ROOT, program

# The only programs on a test's PATH besides its own. No Python of the machine is among them.
TOOLS = (
    "sh bash env cat true false sleep printenv ls mkdir rm cp mv ln touch chmod kill echo printf test tr sed grep"
    " head tail sort wc date id uname dirname basename readlink mktemp tee cut awk stty tty nohup setsid locale"
    " hostname find xargs"
)


def call(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def site_of(prefix):
    return next(
        path for path in Path(prefix).glob("lib/python3*/site-packages") if not path.parent.is_symlink()
    )


def private_base(venv, python):
    """The base for a new venv: `python` if it is of the venv's own world, and otherwise a new copy of it."""
    world = next(folder for folder in Path(venv).parents if (folder / "bases").is_dir())
    if Path(python).resolve().is_relative_to(world / "bases"):
        return Path(python)
    folder = Path(tempfile.mkdtemp(dir=world / "bases", prefix="python"))
    folder.chmod(0o755)
    return copy_base(folder, python)


def make_venv(folder, python=sys.executable):
    call(private_base(folder, python), "-m", "venv", "--without-pip", folder)
    return Path(folder)


def clone_venv(original, folder, link=True):
    """The same packages on a base of its own, without starting a process. With `link`, they must not change."""
    python = private_base(folder, original / "bin/python")
    site = folder / site_of(original).relative_to(original)
    site.mkdir(parents=True)
    for path in site_of(original).iterdir():
        if path.is_file():
            shutil.copy2(path, site)
        elif path.name == "__pycache__" or not link:
            shutil.copytree(path, site / path.name)
        else:
            (site / path.name).symlink_to(path)
    old_base, new_base = (str(program.resolve().parents[1]) for program in (original / "bin/python", python))

    def moved(text):
        return text.replace(old_base, new_base).replace(str(original), str(folder))

    (folder / "bin").mkdir()
    for path in (original / "pyvenv.cfg", *(original / "bin").iterdir()):
        target = folder / path.relative_to(original)
        if path.is_symlink():
            target.symlink_to(moved(os.readlink(path)))
        else:
            target.write_text(moved(path.read_text()))
            shutil.copymode(path, target)
    return folder


def _distributions(requirements, found):
    for requirement in map(Requirement, requirements):
        wanted = not requirement.marker or requirement.marker.evaluate({"extra": ""})
        if wanted and requirement.name not in found:
            found[requirement.name] = metadata.distribution(requirement.name)
            _distributions(found[requirement.name].requires or [], found)
    return found


def dependencies_of(source):
    return tomli.loads((source / "pyproject.toml").read_text())["project"]["dependencies"]


def copy_libraries(requirements, folder):
    """Copy these distributions, and what they need, from the environment that runs the tests."""
    for distribution in _distributions(requirements, {}).values():
        for file in distribution.files:
            if ".." not in file.parts and file.suffix != ".pyc":
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), folder / file)
    call(sys.executable, "-m", "compileall", "-q", folder)


class Installation:
    """What a whole run shares lies under `root`. `venv` lies under `world`, since `setup` changes its base."""

    def __init__(self, root, world=None):
        self.root, self.world = root, world
        (root / "bases").mkdir(exist_ok=True)

    def once(self, name, make):
        """The folder `name`, made by the first worker that needs it."""
        folder, done = self.root / name, self.root / f"{name}.done"
        with filelock.FileLock(self.root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                done.touch()
        return folder

    @functools.cached_property
    def dist(self):
        return self.once(
            "dist", lambda out: call(sys.executable, "-m", "hatchling", "build", "-d", out, cwd=ROOT)
        )

    @property
    def wheel(self):
        return next(self.dist.glob("*.whl"))

    @property
    def sdist(self):
        return next(self.dist.glob("*.tar.gz"))

    @functools.cached_property
    def driver(self):
        program(os.environ.get("CC", "cc"))
        return self.once("driver", lambda out: call("sh", RIGS / "simgpu" / "build", out))

    @functools.cached_property
    def tools(self):
        def link(folder):
            for path in filter(None, map(shutil.which, TOOLS.split())):
                (folder / Path(path).name).symlink_to(path)

        return self.once("tools", link)

    @functools.cached_property
    def libraries(self):
        """The package's dependencies and nothing else."""
        return self.once("libraries", lambda folder: copy_libraries(dependencies_of(ROOT), folder))

    def install(self, folder, python=sys.executable):
        """A new virtual environment with the wheel in it. It needs no network."""
        make_venv(folder, python)
        (site_of(folder) / "dependencies.pth").write_text(f"{self.libraries}\n")
        self.uv(
            "install",
            "--python",
            folder / "bin/python",
            "--no-deps",
            "--offline",
            "--compile-bytecode",
            self.wheel,
        )
        return folder

    def uv(self, *arguments):
        call(sys.executable, "-m", "uv", "pip", *arguments, "--no-cache", "--no-config")

    @functools.cached_property
    def venv(self):
        """The world's own environment with the wheel in it."""
        return clone_venv(self.once("venv", self.install), self.world / "installed")
