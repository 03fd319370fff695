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


class Miss(NamedTuple):
    name: str
    fix: str = SETUP


class Coverage(NamedTuple):
    reaches: list[str]
    misses: list[Miss]
    sites: tuple[str, ...]  # where the Python on PATH has its packages


def _loads_hook(path: Path, shell: str) -> bool:
    text = (read(str(path), limit=1 << 20) or "").replace("\0", "") if path.is_file() else ""
    return "gpuprofile" in text and f" init {'pwsh' if shell == 'powershell' else shell}" in text


def _shells() -> dict[str, bool]:
    shells: dict[str, bool] = {}
    for change in user_rc_files() + system_rc_files():
        name = change.subject.split()[0]
        shells[name] = shells.get(name, False) or _loads_hook(change.place, name)
    return shells


def survey_coverage(machine: Machine) -> Coverage:
    here = python_on_path()
    sites = here.sites if here else ()
    if os.environ.get("GPUPROFILE_DISABLE"):
        return Coverage([], [Miss("every Python and shell", "unset GPUPROFILE_DISABLE")], sites)
    others = [p for p in find_interpreters() if not here or p.site.resolve() != here.site.resolve()]
    pythons = [python for python in (here, *others) if python and python.is_supported]
    shells, desktop, misses = _shells(), login.is_current(machine), []
    calling, _ = calling_shell() or ("", 0)
    if live := hooked_shell():
        shells[live[0]] = True
    elif shells.get(calling) and os.isatty(0):  # it was opened before setup
        misses.append(Miss(f"this {calling}", calling if calling == "pwsh" else f"exec {calling}"))
    reaches = [python.label for python in pythons[:1] if python.is_hooked]
    reaches += [name for name, reached in (*shells.items(), ("the desktop", desktop)) if reached]
    reaches += [python.label for python in pythons[1:] if python.is_hooked]
    if missed_shells := [name for name, reached in shells.items() if not reached]:
        misses.append(Miss(", ".join(missed_shells)))
    misses += [Miss(python.label) for python in pythons if not python.is_hooked]
    if desktop is False:
        misses.append(Miss("the desktop, which has an older default", f"{SETUP} --login"))
    return Coverage(reaches, misses, sites)
