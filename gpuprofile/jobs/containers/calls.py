"""Reads the command line of a container engine's client."""

import os
import shutil
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuprofile.system.files import read
from gpuprofile.system.processes import ENGINES

APPTAINERS = ("apptainer", "singularity")
COMPOSERS = ("docker-compose", "podman-compose")
CLIENTS = (*ENGINES, *COMPOSERS, *APPTAINERS)
AS_ROOT = ("sudo", "doas")
WRAPPERS = (*AS_ROOT, "env", "nohup", "time", "nice", "timeout")

# Options that take no value. Any other does, which is how a verb or an image is told from an option's value.
GLOBAL_SWITCHES = "D v r debug help tls tlsverify version remote syslog transient-store noout"
COMPOSE_SWITCHES = f"{GLOBAL_SWITCHES} all-resources compatibility dry-run no-ansi verbose"


class EngineOption(NamedTuple):
    name: str
    value: str
    start: int
    end: int

    def __str__(self) -> str:
        return f"{'-' if len(self.name) == 1 else '--'}{self.name} {self.value}".strip()


class EngineCall(NamedTuple):
    """The positions are in `words`. For Compose, `options` are those between its name and its verb."""

    words: list[str]
    client_at: int
    verb_at: int
    engine: list[str]  # the words that reach the same engine with another verb
    options: Sequence[EngineOption] | None = None

    @property
    def client(self) -> str:
        return program_name(self.words[self.client_at])

    @property
    def verb(self) -> str:
        return "".join(self.words[self.verb_at : self.verb_at + 1])

    @property
    def listing(self) -> list[str]:
        """The command that prints the ids of the engine's running containers."""
        return [*self.engine, "ps", "-q"]

    @property
    def is_compose(self) -> bool:
        return self.options is not None

    @property
    def makes_one_container(self) -> bool:
        return self.client in ENGINES and self.verb in ("run", "create") and not self.is_compose

    @property
    def is_podman(self) -> bool:
        """The package podman-docker has a `docker` that only starts Podman."""
        path = os.path.realpath(shutil.which(self.words[self.client_at]) or "")
        script = read(path, 2048) or ""
        is_forwarding = script.startswith("#!") and "podman" in script
        return is_forwarding or any(program_name(name).startswith("podman") for name in (self.client, path))


def program_name(word: str) -> str:
    return os.path.basename(word).lower().removesuffix(".exe")


def position_of(programs: Sequence[str], command: Sequence[str]) -> int | None:
    """Where the command calls one of the programs: as its first word, or behind `sudo` or the like."""
    words = command if program_name(command[0]) in WRAPPERS else command[:1]
    return next((at for at, word in enumerate(words) if program_name(word) in programs), None)


def read_call(command: Sequence[str]) -> EngineCall | None:
    if (client_at := position_of(CLIENTS, command)) is None:
        return None
    words, at = list(command), client_at + 1
    if program_name(words[client_at]) in COMPOSERS:
        engine = [*words[:client_at], program_name(words[client_at]).partition("-")[0]]
    else:
        at = max((option.end for option in read_options(words, at, GLOBAL_SWITCHES)), default=at)
        engine = words[:at]
        if words[at : at + 1] != ["compose"]:
            return EngineCall(words, client_at, at + (words[at : at + 1] == ["container"]), engine)
        at += 1
    options = list(read_options(words, at, COMPOSE_SWITCHES))
    return EngineCall(words, client_at, options[-1].end if options else at, engine, options)


def read_options(command: Sequence[str], at: int, switches: str) -> Iterator[EngineOption]:
    letters = "".join(name for name in switches.split() if len(name) == 1)
    while at < len(command) and command[at].startswith("-") and command[at] not in ("-", "--"):
        start, word = at, command[at]
        at += 1
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
            takes_next = not has_value and name not in switches.split()
        else:
            rest = word[1:].lstrip(letters)
            yield from (EngineOption(letter, "", start, at) for letter in word[1 : len(word) - len(rest)])
            name, value = rest[:1], rest[1:].removeprefix("=")
            takes_next = len(rest) == 1
        if takes_next:
            value, at = "".join(command[at : at + 1]), at + 1
        yield EngineOption(name, value, start, at)


def read_variable(text: str) -> tuple[str, str | None]:
    """`NAME=VALUE`, or a name alone, which has the client's value. None if the client has none."""
    name, is_given, value = text.partition("=")
    return name, value if is_given else os.getenv(name)


def without(words: Sequence[str], options: Sequence[EngineOption], start: int, end: int) -> list[str]:
    """The words from `start` to `end`, but for those of the options."""
    dropped = {at for option in options for at in range(option.start, option.end)}
    return [word for at, word in enumerate(words[:end]) if at >= start and at not in dropped]
