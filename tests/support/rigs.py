"""Finds the real programs that tests run against. In CI a missing one fails; elsewhere it skips."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
RIGS = ROOT / "tests" / "rigs"


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    """The path of a program from the system."""
    return shutil.which(name) or missing(f"{name} is not installed")


def rigs_folder():
    return Path(os.environ.get("GPUPROFILE_TEST_RIGS", "~/.cache/gpuprofile-rigs")).expanduser()


def rig(name):
    """The folder that tests/rigs/install made."""
    folder = rigs_folder() / name
    if not (folder / ".installed").exists():
        missing(f"the {name} rig is not installed: see CONTRIBUTING.md")
    return folder


def need_root(why):
    if os.geteuid() != 0:
        missing(f"needs root, to {why}")


def need_throwaway_machine(why):
    """For a test that changes the machine itself, by adding a Unix user or changing a kernel setting."""
    if not os.environ.get("GPUPROFILE_TEST_THROWAWAY"):
        missing(f"would {why}: on a throwaway machine, set GPUPROFILE_TEST_THROWAWAY=1")
    need_root(why)


def cut_off(*command):
    """With loopback as its only network, and no process left behind."""
    need_root("make a network namespace")
    namespaces = [program("unshare"), "--net", "--pid", "--kill-child", "--mount-proc"]
    return [*namespaces, "sh", "-c", f'{program("ip")} link set lo up && "$@"', "sh", *command]
