"""Builds the wheel and the simulated driver once a run, and installs the wheel into scratch environments."""

import functools
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import filelock
from packaging.requirements import Requirement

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


def make_venv(folder, python=sys.executable):
    call(python, "-m", "venv", "--without-pip", folder)
    return Path(folder)


def _dependencies(name, found):
    for requirement in map(Requirement, metadata.requires(name) or []):
        wanted = not requirement.marker or requirement.marker.evaluate({"extra": ""})
        if wanted and requirement.name not in found:
            found[requirement.name] = metadata.distribution(requirement.name)
            _dependencies(requirement.name, found)
    return found


class Installation:
    def __init__(self, root):
        self.root = root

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
        """The package's dependencies and nothing else, copied from the environment that runs the tests."""

        def copy(folder):
            found = {}
            for name in [
                "filelock",
                "nvidia-ml-py",
                "packaging",
                "platformdirs",
                "psutil",
                "rich",
                "tomlkit",
                "typer",
            ]:
                found[name] = metadata.distribution(name)
                _dependencies(name, found)
            if sys.version_info < (3, 11):
                found["tomli"] = metadata.distribution("tomli")
            for file in (file for distribution in found.values() for file in distribution.files):
                if ".." not in file.parts and file.suffix != ".pyc":
                    (folder / file).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(file.locate(), folder / file)
            call(sys.executable, "-m", "compileall", "-q", folder)

        return self.once("libraries", copy)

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
        """Shared by the tests that do not change it."""
        return self.once("venv", self.install)
