"""Reaches the hooked shell that this command was typed in.

There is no `gpuprofile` shell function: fish cannot put one in the background, and in bash `$!`
would not be the job. A command leaves a file that the hook watches, and sends SIGURG, which is
harmless to any process that does not expect it.
"""

import contextlib
import os
import signal
import sys

from gpuprofile.errors import FileError, GpuProfileError
from gpuprofile.integrations.dialects import shell_named
from gpuprofile.integrations.prompt import SHELL
from gpuprofile.startup import STATE
from gpuprofile.startup.cache import cache_folder, host_file, write_private
from gpuprofile.startup.formats import read_record


def calling_shell() -> tuple[str, int] | None:
    """The name and pid of the nearest shell above this process."""
    import psutil

    with contextlib.suppress(psutil.Error, OSError):
        for parent in psutil.Process().parents():
            if name := shell_named(parent.name()):
                return name, parent.pid
    return None


def hooked_shell() -> tuple[str, int] | None:
    """A script's shell inherits the variable, but must not change the shell that started it."""
    name, _, pid = os.environ.get(SHELL, "").partition(":")
    if pid.isascii() and pid.isdigit() and int(pid) in (os.getppid(), (calling_shell() or ("", -1))[1]):
        return name, int(pid)
    return None


def unattended_variables() -> list[str]:
    """Ours in a shell that has no hook to keep them up to date: conda's scripts or `env` exported them."""
    record = read_record(os.environ)
    names = [name for name, value in record.ours.items() if value and os.environ.get(name) == value]
    return [*names, STATE] if names and not record.hold and SHELL not in os.environ else []


def nudge() -> None:
    """Have the shell look for changes before its next command."""
    shell = hooked_shell()
    if shell and shell[0] != "pwsh" and sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.kill(shell[1], signal.SIGURG)


def send_choice(spelling: str) -> None:
    """Make the shell export GPUPROFILE, or unset it if `spelling` is empty."""
    shell = hooked_shell()
    if shell is None:
        once = f'eval "$(gpuprofile env {spelling})"' if spelling else "unset GPUPROFILE"
        raise GpuProfileError(
            "this shell has no gpuprofile hook, and a program cannot change its shell without one",
            hint=f"gpuprofile setup, then open a new shell; or for now: {once}",
        )
    folder = cache_folder()
    if folder is None or not write_private(host_file(folder, f"shell-{shell[1]}"), os.fsencode(spelling)):
        raise FileError("no private folder can be written", hint="set XDG_CACHE_HOME to one that can")
