"""`run`: meets a request, then becomes the command."""

import errno
import os
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from gpuprofile.errors import GpuProfileError
from gpuprofile.hardware.machine import Machine
from gpuprofile.jobs.launch import Launcher
from gpuprofile.selection.requests import Request


class CommandError(GpuProfileError):
    """The command cannot be started. `run_status`, for `run` and for a sweep's job, is 126 or 127 as from `env`."""

    def __init__(self, name: str, code: int | None) -> None:
        missing = code in (errno.ENOENT, errno.ENOTDIR)
        if code == errno.E2BIG:
            hint = "a shorter command, or a script"
        elif name.endswith(".py"):
            hint = f"python {name}"
        else:
            hint = "check its spelling and PATH" if missing else "chmod +x"
        reason = "not found" if missing else os.strerror(code or 0)
        super().__init__(f"cannot run {name!r}: {reason}", hint=hint)
        self.run_status = 127 if missing else 126


def run(
    spelling: str | None, keys: Mapping[str, object], command: Sequence[str], machine: Machine, detach: bool
) -> NoReturn:
    """With no `spelling`, under whatever is in force."""
    with machine:
        request = Request(spelling, os.environ, machine, keys)
        launcher = Launcher(request, command)
        check_findable(command[0], request.extras)
        if detach:
            from gpuprofile.jobs.detach import run_when_granted

            run_when_granted(launcher)
        way_out = "To go on without a card: gpuprofile run cpu"
        outcome, claim = request.grant(" ".join(command), None, way_out)
        command, environ = launcher.prepare(outcome)
    if claim:
        claim.keep_across_exec()
    become(command, environ)


def check_findable(name: str, extras: Mapping[str, str | None]) -> None:
    """A mistyped command should not first wait an hour for a card."""
    places = [name] if os.sep in name else [os.path.join(folder, name) for folder in os.get_exec_path()]
    if sys.platform != "win32" and "PATH" not in extras and not (name and any(map(os.path.exists, places))):
        raise CommandError(name, errno.ENOENT)


def become(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    """Replace this process, so that signals, the terminal and the exit status are the command's own."""
    try:
        if sys.platform == "win32":
            _run_and_exit(command, environ)
        import signal

        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        try:
            os.execvpe(command[0], list(command), environ)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # A script with no #! line.
            os.execve("/bin/sh", ["sh", "-c", 'exec "$0" "$@"', *command], environ)
    except OSError as error:
        raise CommandError(command[0], error.errno) from None


def _run_and_exit(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    """Windows has no exec, so this process stays, and holds the claim."""
    import shutil
    import signal
    import subprocess

    child = subprocess.Popen([shutil.which(command[0]) or command[0], *command[1:]], env=environ)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the console sends Ctrl-C to the command too
    status = child.wait()
    sys.exit(status - (1 << 32) if status >= 1 << 31 else status)
