"""Runs on_windows.py in a real Windows Python, under Wine."""

import shutil
from pathlib import Path

import pytest

from support.rigs import program, rig


@pytest.mark.rigs
def test_the_windows_tests_pass(world):
    python, server = rig("windows") / "python.exe", program("wineserver")
    # At random addresses, about one process in a thousand finds the place of Windows' shared data taken.
    wine = [program("setarch"), "--addr-no-randomize", program("wine")]
    world.env = {
        "HOME": str(world.home),
        "PATH": world.env["PATH"],
        "WINEPREFIX": str(world.root / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",  # Wine's own C library loses a refused lock's errno
    }
    shutil.copy(Path(__file__).with_name("on_windows.py"), world.cwd)
    try:
        world.run(*wine, "winecfg", "-v", "win10")
        world.run(*wine, python, "-m", "venv", "--without-pip", "--system-site-packages", "venv")
        inside = [*wine, "venv/Scripts/python.exe", "-m"]
        world.run(*inside, "pip", "install", "--no-deps", "--no-index", world.installation.wheel)
        summary = world.run(
            *inside, "pytest", "-q", "--tb=short", "on_windows.py", timeout=500
        ).stdout.splitlines()[-1]
    finally:
        world.run(server, "-k", status=None)
    assert " passed in " in summary
    assert "skipped" not in summary
