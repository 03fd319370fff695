"""`status`: what is in force, and why."""

import os
import textwrap
from typing import Any

from gpuprofile.cli.output import card_json, show, show_json, warn
from gpuprofile.cli.parameters import JSON, takes
from gpuprofile.doctor.old_cards import too_old_warnings
from gpuprofile.hardware import apple
from gpuprofile.hardware.cards import Card
from gpuprofile.hardware.machine import Machine
from gpuprofile.integrations.coverage import Coverage, survey_coverage
from gpuprofile.profiles.quantities import show_size
from gpuprofile.selection.limits import memory_effects
from gpuprofile.selection.situation import Selection, Situation
from gpuprofile.selection.sources import Source, rank_of
from gpuprofile.startup import UNTRUSTED
from gpuprofile.startup.text import printable
from gpuprofile.textfile import tilde

MOST_LINES = 4
LINE_WIDTH = 64  # beside the labels, on a terminal of 80 columns


def describe_card(card: Card) -> str:
    number = f"card {card.index}" if card.instance is None else card.label
    details = [number, *([show_size(card.memory_total)] if card.memory_total else [])]
    return f"{card.title} ({', '.join(details)}{', integrated' if card.integrated else ''})"


def headline(situation: Situation, selection: Selection) -> tuple[str, list[str]]:
    """The device, and what that comes to."""
    if selection.device == "cpu":
        return "cpu", ["no GPU is visible"]
    if situation.choice.pending == "pick":
        return str(selection.device), ["each job takes a free card when it first imports a GPU framework"]
    prefix = "xpu" if selection.cards and selection.cards[0].vendor == "intel" else "cuda"
    lines = [f"{prefix}:{number} is {describe_card(card)}" for number, card in enumerate(selection.cards)]
    driver = situation.machine.inventory.driver
    nothing = "no card is visible" if driver.state == "works" else f"no card is visible: {driver.trouble}"
    unnamed = "mask" if selection.source in ("mask", "scheduler") else "nothing chosen"
    return selection.device or unnamed, lines or [nothing]


def describe_source(source: Source) -> str:
    keys = source.profile.keys
    device = keys.get("device", "no device")
    named = f"{keys['profile']} = {device}" if "profile" in keys else device
    return f"{named} in {rank_of(source.name).origin.format(path=tilde(source.path or ''))}"


def _shadowed_json(source: Source) -> dict[str, Any]:
    keys = source.profile.keys
    return {
        "source": source.name,
        "path": source.path,
        "device": keys.get("device"),
        "profile": keys.get("profile"),
    }


def report_problems(situation: Situation) -> None:
    """Each problem once, whether or not it made the rules skip a source."""
    notes = situation.outcome.notes
    for note in notes:
        warn(note)
    for problem in situation.file_problems():
        if not any(problem.message in note and (problem.origin or "") in note for note in notes):
            warn(str(problem))
    for name in situation.kept_variables():
        warn(f"{name} keeps the value that it already had, not the profile's (try: unset {name})")
    for path in situation.sources.ignored:
        warn(f"{tilde(path)} {UNTRUSTED}, so it does not count")


def _rows(situation: Situation, selection: Selection, coverage: Coverage) -> dict[str, list[str]]:
    misses = [f"{name}: run {command}" for name, command in coverage.misses]
    if len(misses) > MOST_LINES:
        misses[MOST_LINES - 1 :] = [f"{len(misses) - MOST_LINES + 1} more: see gpuprofile setup --dry-run"]
    reaches = coverage.reaches[: MOST_LINES + 2]
    if len(coverage.reaches) > len(reaches):
        reaches.append(f"{len(coverage.reaches) - len(reaches)} more")
    is_new = situation.choice.source == "none" and not situation.ranked and situation.machine.inventory.cards
    variables = "  ".join(f"{name}={printable(value)}" for name, value in selection.variables.items())
    effects = memory_effects(situation.choice, situation.environ, selection.cards, coverage.sites)
    return {
        "chosen by": ["nothing yet: try gpuprofile set default gpu:0" if is_new else situation.chosen_by()],
        "held by": [f"process {holder}, for it and all that it starts"]
        if (holder := situation.held_by)
        else [],
        "shadows": [describe_source(source) for source in situation.shadowed()],
        "variables": textwrap.wrap(variables, LINE_WIDTH, break_long_words=False, break_on_hyphens=False),
        "memory": [f"{framework}: {effect}" for framework, effect in effects.items()],
        "require": ["a program stops rather than run on the CPU"] if situation.choice.require else [],
        "reaches": [", ".join(reaches)] if reaches else [],
        "misses": misses,
        "apple": [apple.LIMITS] if apple.is_apple_silicon() else [],
    }


@takes(JSON)
def status(as_json: bool) -> None:
    """Show what is in force here, and why."""
    with Machine() as machine:
        situation = Situation(os.environ, machine)
        selection = situation.selection()
        device, lines = headline(situation, selection)
        coverage = survey_coverage(machine)
    report_problems(situation)
    for warning in too_old_warnings(selection.cards, coverage.sites):
        warn(warning)
    if as_json:
        show_json(
            {
                **selection._asdict(),
                "cards": [card_json(card) for card in selection.cards],
                "shadowed": [_shadowed_json(source) for source in situation.shadowed()],
                "memory": memory_effects(
                    situation.choice, situation.environ, selection.cards, coverage.sites
                ),
                "reaches": coverage.reaches,
                "misses": [{"name": name, "fix": command} for name, command in coverage.misses],
            }
        )
        return
    for number, line in enumerate(lines):
        show((" " * len(device) if number else device, "bold green"), "   ", line)
    show()
    for label, values in _rows(situation, selection, coverage).items():
        for number, value in enumerate(values):
            show((f"  {'' if number else label:<12}", "dim"), (value, "yellow" if label == "misses" else ""))
