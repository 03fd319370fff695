"""From a request to a running command: its command line, its environment and its start."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

from gpuprofile.errors import CommandError, UnavailableError, UpgradedError
from gpuprofile.hardware.machine import Machine
from gpuprofile.hook.helper import HelperError, RefusedError, ReplacedError, ask_installed
from gpuprofile.hook.queue.claims import Claim
from gpuprofile.hook.runs.entries import record_command
from gpuprofile.hook.text import say
from gpuprofile.hook.values import Choice, Outcome, changed
from gpuprofile.jobs.containers import stand_ins
from gpuprofile.jobs.containers.calls import APPTAINERS, read_call
from gpuprofile.jobs.containers.docker import ContainerRun
from gpuprofile.jobs.launch.reaching import reach_for
from gpuprofile.jobs.launch.terminal_servers import refuse_running_server
from gpuprofile.profiles.keys import PROFILE_KEYS
from gpuprofile.sharing.public import public_name
from gpuprofile.sharing.requests import Request


class Ready(NamedTuple):
    command: Sequence[str]
    environ: dict[str, str]
    cards: list[str]
    claim: Claim | None = None


class Launcher:
    """Raises at once for a command that could never get its cards, before anyone waits for them."""

    def __init__(
        self,
        request: Request,
        command: Sequence[str],
        said: set[str] | None = None,
        variables: Mapping[str, str | None] | None = None,
    ) -> None:
        """`variables` are the command's own, over the request's."""
        self.request = request
        self.command = list(command)
        self._variables = variables or {}
        self._said = set() if said is None else said
        environ = self._environ(request.unclaimed)
        self._reaches_containers = stand_ins.has_cards_to_hand_over(environ)
        self._call = read_call(command) if self._reaches_containers else None
        self.container = self._call and self._call.client not in APPTAINERS  # an engine runs it, and not we
        if self._call and self._call.makes_one_container:
            ContainerRun(self._call).refuse_other_cards()
        if request.selector.kind != "unmanaged":
            refuse_running_server(command, request.environ)
        _check_runnable(command[0], environ)

    def _environ(self, outcome: Outcome) -> dict[str, str]:
        return changed(self.request.environ, {**outcome.changes, **self._variables})

    def wait_for_cards(self, way_out: str) -> Ready:
        request = self.request
        with request.machine:
            outcome, claim = request.grant(public_name(self.command), None, way_out)
            labels = [card.label for card in request.cards(outcome)] if claim else [str(request.selector)]
            return Ready(*self.prepare(outcome), labels, claim)

    def prepare(self, outcome: Outcome) -> tuple[list[str], dict[str, str]]:
        environ = self._environ(outcome)
        notes, command = list(outcome.notes), self.command
        if outcome.choice.require and "required" not in self._said:
            _require_a_gpu(outcome.choice, environ)
            self._said.add("required")
        if self._call:
            command = [*stand_ins.through_engine(self.request.extras, "typed"), *command]
        elif self.request.selector.kind != "unmanaged" or outcome.choice.keys:
            environ |= reach_for(command, environ)
        if self._reaches_containers:
            notes += stand_ins.reach_containers(self.command, environ, self.request.extras)
        for note in notes:
            if note not in self._said:
                self._said.add(note)
                say(note)
        return command, environ


def _require_a_gpu(choice: Choice, environ: dict[str, str]) -> None:
    """Doctor's checks are made in the helper, so that no other `run` waits for their import."""
    try:
        ask_installed("require_machine", choice, environ)
    except ReplacedError as error:
        raise UpgradedError(str(error)) from None
    except (RefusedError, HelperError) as error:
        raise UnavailableError(f"a GPU is required, but {error}") from None


def options_for_inner_run(keys: Mapping[str, str]) -> list[str]:
    """Those of the keys that still matter once a job has its cards, as options of `run`."""
    options = []
    for name, text in keys.items():
        key = PROFILE_KEYS.get(name)
        if key and key.survives_mask and key.write:
            value, option = key.write(text), name.replace("_", "-")
            options.append(f"--{option}={value}" if key.metavar else f"--{'' if value else 'no-'}{option}")
    return options


def run(spelling: str | None, keys: Mapping[str, object], command: Sequence[str]) -> NoReturn:
    """With no `spelling`, under whatever is in force."""
    with Machine() as machine:
        launcher = Launcher(Request(spelling, os.environ, machine, keys), command)
        ready = launcher.wait_for_cards("To go on without a card: gpuprofile run cpu")
    if ready.claim:
        ready.claim.keep_across_exec()
    record_command(command[0], ready.environ, os.getpid())
    become(ready.command, ready.environ)


def _check_runnable(name: str, environ: Mapping[str, str]) -> None:
    """A mistyped command should not first wait an hour for a card."""
    path = environ.get("PATH", os.defpath)
    if sys.platform != "win32" and not shutil.which(name, path=path):
        is_there = shutil.which(name, os.F_OK, path) or (os.sep in name and os.path.isdir(name))
        raise CommandError(name, errno.EACCES if is_there else errno.ENOENT)


def become(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    """Replace this process, so that signals, the terminal and the exit status are the command's own."""
    try:
        if sys.platform == "win32":
            _run_and_exit(command, environ)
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
    child = subprocess.Popen([shutil.which(command[0]) or command[0], *command[1:]], env=environ)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the console sends Ctrl-C to the command too
    status = child.wait()
    sys.exit(status - (1 << 32) if status >= 1 << 31 else status)
