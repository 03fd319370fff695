"""What `status` and the commands that change the choice both say: what is in force, and what is wrong."""

import os
from collections.abc import Mapping

from gpuprofile.cli.output import tell, warn
from gpuprofile.doctor.old_cards import too_old_warnings
from gpuprofile.hardware.cards import Card
from gpuprofile.hardware.machine import Machine
from gpuprofile.integrations import discovery, live_shell, places, running
from gpuprofile.profiles.quantities import show_size
from gpuprofile.selection.checking import check_keys
from gpuprofile.selection.ranks import outranks
from gpuprofile.selection.resolver import OTHERWISE
from gpuprofile.selection.situation import Selection, Situation
from gpuprofile.selection.sources import Sources
from gpuprofile.startup import UNTRUSTED
from gpuprofile.textfile import tilde

MOST_PROBLEMS = 20


def _describe_card(card: Card) -> str:
    number = f"card {card.index}" if card.instance is None else card.label
    details = [number, *([show_size(card.memory_total)] if card.memory_total else [])]
    return f"{card.title} ({', '.join(details)}{', integrated' if card.integrated else ''})"


def headline(situation: Situation, selection: Selection) -> tuple[str, list[str]]:
    """The device, and what that comes to."""
    if selection.device == "cpu":
        return "cpu", ["no GPU is visible"]
    if situation.choice.pending == "pick":
        otherwise = situation.choice.keys.get(OTHERWISE)
        takes = "each job takes a free card when it first needs the GPU"
        return str(selection.device), [f"{takes}, or {otherwise} if none is free" if otherwise else takes]
    prefix = "xpu" if selection.cards and selection.cards[0].vendor == "intel" else "cuda"
    lines = [f"{prefix}:{number} is {_describe_card(card)}" for number, card in enumerate(selection.cards)]
    driver = situation.machine.inventory.driver
    nothing = "no card is visible" if driver.state == "works" else f"no card is visible: {driver.trouble}"
    unnamed = "mask" if selection.source in ("mask", "scheduler") else "nothing chosen"
    return selection.device or unnamed, lines or [nothing]


def report_problems(situation: Situation) -> None:
    """Each problem once, whether or not it made the rules skip a source."""
    notes = situation.outcome.notes
    problems = [
        str(problem)
        for problem in situation.file_problems()
        if not any(problem.message in note and (problem.origin or "") in note for note in notes)
    ]
    if problems[MOST_PROBLEMS:]:
        problems[MOST_PROBLEMS:] = [f"and {len(problems) - MOST_PROBLEMS} more in the same files"]
    for line in [*notes, *problems]:
        warn(line)
    for name in situation.kept_variables():
        warn(f"{name} keeps the value that it already had, not the profile's (try: unset {name})")
    for path in situation.sources.ignored:
        warn(f"{tilde(path)} {UNTRUSTED}, so it does not count")


def checked(keys: Mapping[str, str], sources: Sources, machine: Machine) -> list[Card]:
    """The cards that keys which are about to be stored could use here."""
    cards, warnings = check_keys(keys, sources, machine)
    for warning in warnings:
        warn(warning)
    return cards


def report_change(machine: Machine, changed: str | None, cards: list[Card]) -> None:
    """Say what is now in force, and what keeps the change to the source `changed` from counting."""
    live_shell.nudge()
    situation = Situation(os.environ, machine)
    if changed != "variable":  # the shell's hook is about to say them
        report_problems(situation)
    device, lines = headline(situation, situation.selection())
    tell("Now in force: ", (device, "bold green"), f"   {'; '.join(lines)}")
    source = situation.choice.source
    if changed and (situation.held_by or outranks(source, changed)) and source != changed:
        warn(f"that is shadowed here by {situation.chosen_by()}{_how_to_lift(situation)}")
    if situation.outcome.changes and live_shell.unattended_variables():
        warn('native programs in this shell keep the old choice (try: eval "$(gpuprofile env)")')
    if changed != "variable" and (note := running.old_choice_note(changed, machine)):
        tell(note)
    if move := places.move_out_of_store_python():
        warn(f"{places.HIDDEN_BY_STORE_PYTHON} (try: {move})")
    python = discovery.python_on_path(exact=False)
    for warning in too_old_warnings(cards, python.sites if python else ()):
        warn(warning)
    if changed not in (None, "variable") and python and not python.is_hooked:
        warn(f"{tilde(python.executable)}, the Python on PATH, has no hook (try: gpuprofile setup)")


def _how_to_lift(situation: Situation) -> str:
    if situation.held_by:
        return f", which process {situation.held_by} holds until it ends"
    is_from_hook = situation.choice.source == "variable" and live_shell.hooked_shell()
    command = "gpuprofile shell --clear" if is_from_hook else situation.how_to_clear()
    return f" (try: {command})" if command else ""
