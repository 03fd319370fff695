"""What is in force in an environment, and why."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from gpuprofile.errors import FileError, GpuProfileError
from gpuprofile.hardware.cards import Card
from gpuprofile.hardware.machine import Machine
from gpuprofile.hardware.masks import visible_cards
from gpuprofile.profiles.selectors import Selector, parse_device
from gpuprofile.selection.resolver import Resolver
from gpuprofile.selection.sources import Source, Sources, files_here
from gpuprofile.startup import MASKS, ORDER, PIN_FILE, STATE
from gpuprofile.startup.record import read_record, recorded
from gpuprofile.startup.rules import changed, decide

if TYPE_CHECKING:
    from gpuprofile.startup.shapes import Choice, Outcome

RANKS = ("run", "mask", "scheduler", "variable", "project", "environment", "user", "system", "none")


class Selection(NamedTuple):
    """What is in force. The fields are the keys of `gpuprofile status --json`."""

    device: str | None
    profile: str | None
    source: str
    path: str | None
    variables: dict[str, str]
    cards: list[Card]


def active_prefix(environ: Mapping[str, str]) -> str:
    """Where a command looks for a pin first. Its own prefix is often only a tool's, so it comes last."""
    roots = [environ.get("VIRTUAL_ENV"), environ.get("CONDA_PREFIX"), sys.prefix]
    return next((root for root in roots if root and os.path.lexists(os.path.join(root, PIN_FILE))), "")


def selection_of(choice: Choice, environ: Mapping[str, str], machine: Machine) -> Selection:
    """`environ` is the one that the choice has been applied to."""
    ours = recorded(read_record(environ.get(STATE)))
    shown = [name for name in dict.fromkeys([*MASKS, ORDER, *ours]) if name in environ]
    device = choice.get("device")
    hidden = device == "cpu" or choice.get("pending") == "pick"
    cards = [] if hidden else visible_cards(machine.inventory, environ, machine.fastest_first)
    if device is None and any(name in environ for name in MASKS) and machine.inventory.cards:
        device = selector_for(cards)
    return Selection(
        device,
        choice.get("profile"),
        choice["source"],
        choice.get("path"),
        {n: environ[n] for n in shown},
        cards,
    )


def selector_for(cards: list[Card]) -> str:
    if not cards:
        return "cpu"
    items = tuple(card.label.partition(":")[2] for card in cards)
    return str(Selector("cards", items, "" if cards[0].vendor == "nvidia" else cards[0].vendor))


def checked_spelling(spelling: str, machine: Machine) -> str:
    """The canonical spelling of a selector or profile name that works here. Raises if it does not."""
    sources = Sources(files_here())
    Resolver(sources, machine).plan(sources.spelled("run", spelling), {})
    return str(parse_device(spelling))


class Situation:
    """The rules applied to an environment, as a Python started in it would apply them."""

    def __init__(
        self,
        environ: Mapping[str, str],
        machine: Machine,
        prefix: str | None = None,
        holder: int = 0,
        script: str = "",
    ) -> None:
        self.machine = machine
        self.sources = Sources(files_here(active_prefix(environ) if prefix is None else prefix, script))
        self.resolver = Resolver(self.sources, machine)
        self.outcome: Outcome = decide(environ, self.resolver.ask, holder=holder)
        self.choice = self.outcome["choice"]
        self.environ = changed(environ, self.outcome["changes"])
        self.held_by = read_record(self.environ.get(STATE)).get("hold")
        self.ranked = list(self.sources.ranked(environ.get("GPUPROFILE", "").strip()))

    def selection(self) -> Selection:
        return selection_of(self.choice, self.environ, self.machine)

    def shadowed(self) -> list[Source]:
        """The working sources that lose to the one in force."""
        rank = RANKS.index(self.choice["source"]) if self.choice["source"] in RANKS else 0
        return [source for source in self.ranked if not source.error and RANKS.index(source.name) > rank]

    def kept_variables(self) -> list[str]:
        """Those of the winning profile's `env` that the user has given another value."""
        winner = next((source for source in self.ranked if not source.error), None)
        wanted = winner.profile.env if winner and not self.held_by else {}
        return [name for name, value in wanted.items() if self.environ.get(name) != value]

    def file_problems(self) -> list[GpuProfileError]:
        """Everything wrong in the files, also in profiles that are not in force."""
        problems: list[GpuProfileError] = [source.error for source in self.ranked if source.error]
        for role in ("user", "system"):
            try:
                store = self.sources.store(role)
                if store:
                    problems += store.unknown_keys()
                    self.sources.settings()
            except FileError as error:
                problems.append(error)
                continue
            for _, entry in store.all_entries if store else ():
                try:
                    problems += entry.unknown_keys()
                    entry.read()
                except FileError as error:
                    problems.append(error)
        problems += [error for source in self.ranked for error in source.profile.unknown]
        return list({str(problem): problem for problem in problems}.values())
