"""From a granted request to the command line and the environment that a job starts with."""

import os
from collections.abc import Mapping, Sequence

from gpuprofile.errors import UnavailableError
from gpuprofile.integrations.run_reach import reaching_variables
from gpuprofile.jobs.containers import WRAPPERS, beyond_reach, read_container_run
from gpuprofile.profiles.keys import PROFILE_KEYS
from gpuprofile.selection.requests import Request
from gpuprofile.startup.text import say
from gpuprofile.startup.values import Outcome, changed


class Launcher:
    """Raises at once for a command that could never get its cards, before anyone waits for them."""

    def __init__(self, request: Request, command: Sequence[str], said: set[str] | None = None) -> None:
        self.request = request
        self.command = list(command)
        self.container = read_container_run(command) if request.selector.kind != "unmanaged" else None
        self._said = set() if said is None else said
        if request.selector.kind != "unmanaged":
            self._warn_of_terminal_server()

    def _warn_of_terminal_server(self) -> None:
        names = [os.path.basename(word) for word in self.command]
        for at, name in enumerate(names if names[0] in WRAPPERS else names[:1]):
            if name in ("tmux", "screen"):
                from gpuprofile.jobs.terminal_servers import outside_the_claim

                self._say_once(outside_the_claim(self.command[at:], self.request.environ))
                break

    def _say_once(self, note: str | None) -> None:
        if note and note not in self._said:
            self._said.add(note)
            say(note)

    def prepare(self, outcome: Outcome) -> tuple[list[str], dict[str, str]]:
        environ = changed(self.request.environ, outcome.changes)
        notes, command = list(outcome.notes), self.command
        if outcome.choice.require and "required" not in self._said:
            _require(outcome, environ)
            self._said.add("required")
        if self.container:
            cards = [] if self.request.selector.kind == "cpu" else self.request.cards(outcome)
            if self.request.selector.kind != "cpu" and not cards:
                raise UnavailableError("no card can be handed to the container", hint="gpuprofile doctor")
            command = self.container.with_cards(cards, {name: environ[name] for name in self.request.extras})
            if cards and self.container.detached:
                notes.append(
                    "a detached container outlives its claim, so others may be given its cards (try: no -d)"
                )
        elif self.request.selector.kind != "unmanaged" and (warning := beyond_reach(command)):
            notes.append(warning)
        if not self.container and (self.request.selector.kind != "unmanaged" or outcome.choice.keys):
            environ |= reaching_variables(environ)
        for note in notes:
            self._say_once(note)
        return command, environ


def options_for_inner_run(keys: Mapping[str, str]) -> list[str]:
    """Those of the keys that still matter once a job has its cards, as options of `run`."""
    options = []
    for name, text in keys.items():
        key = PROFILE_KEYS.get(name)
        if key and key.survives_mask and key.write:
            options.append(
                f"--{name}={key.write(text)}" if key.metavar else f"--{name}" if text else f"--no-{name}"
            )
    return options


def _require(outcome: Outcome, environ: dict[str, str]) -> None:
    from gpuprofile.doctor.require import check_machine

    check_machine(outcome.choice, environ)
