"""Which Pythons and shells the choice reaches, and the command for those that it does not."""

import os
from pathlib import Path
from typing import NamedTuple

from gpuprofile.hardware.machine import Machine
from gpuprofile.hardware.sysfs import read
from gpuprofile.integrations import login
from gpuprofile.integrations.discovery import find_interpreters, python_on_path
from gpuprofile.integrations.live_shell import calling_shell, hooked_shell
from gpuprofile.integrations.rc_files import system_rc_files, user_rc_files

SETUP = "gpuprofile setup"


class Coverage(NamedTuple):
    reaches: list[str]
    misses: list[tuple[str, str]]  # a name, and the command that mends it
    sites: tuple[str, ...]  # where the Python on PATH has its packages


def _loads_hook(path: Path, shell: str) -> bool:
    text = (read(str(path), limit=1 << 20) or "").replace("\0", "") if path.is_file() else ""
    return "gpuprofile" in text and f" init {shell}" in text


def survey_coverage(machine: Machine) -> Coverage:
    here = python_on_path()
    others = [
        python
        for python, _ in find_interpreters()
        if not here or python.site.resolve() != here.site.resolve()
    ]
    pythons = {
        python.label: python.is_hooked for python in filter(None, [here, *others]) if python.is_supported
    }
    shells: dict[str, bool] = {}
    for change in user_rc_files() + system_rc_files():
        name = change.subject.split()[0]
        shells[name] = shells.get(name, False) or _loads_hook(
            change.place, "pwsh" if name == "powershell" else name
        )
    live, calling = hooked_shell(), (calling_shell() or ("", 0))[0]
    if live:
        shells[live[0]] = True
    reaches = [name for name, reached in (*list(pythons.items())[:1], *shells.items()) if reached]
    desktop = login.is_current(machine)
    reaches += ["the desktop"] * bool(desktop) + [
        name for name, hooked in list(pythons.items())[1:] if hooked
    ]
    misses = [(name, SETUP) for name, hooked in pythons.items() if not hooked]
    misses += [("the desktop, which has an older default", f"{SETUP} --login")] * (desktop is False)
    if missed_shells := [name for name, reached in shells.items() if not reached]:
        misses.insert(0, (", ".join(missed_shells), SETUP))
    if shells.get(calling) and not live and os.isatty(0):  # it was opened before setup
        misses.insert(0, (f"this {calling}", calling if calling == "pwsh" else f"exec {calling}"))
    if os.environ.get("GPUPROFILE_DISABLE"):
        reaches, misses = [], [("every Python and shell", "unset GPUPROFILE_DISABLE")]
    return Coverage(reaches, misses, here.sites if here else ())
