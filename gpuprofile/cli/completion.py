"""Completes a word for a shell, which asks with `_GPUPROFILE_COMPLETE` and reads one word a line."""

import os
import shlex
from itertools import pairwise

from gpuprofile.cli.commands import COMMANDS, load
from gpuprofile.cli.parameters import COMMAND, Offer
from gpuprofile.hardware.ahead import ask_driver

PATIENCE = 1.0  # for the driver
CARD_PREFIXES = ("gpu:", "mig:", "nvidia:", "amd:", "intel:")

# The hooks all ask as bash does. The others serve the scripts that 0.1.0's --install-completion wrote.
LINES = {"complete_zsh": "compadd -- {quoted};", "complete_powershell": "{word}::: "}


def complete(protocol: str) -> None:
    line = os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS", "")
    words = [word.strip("'\"") for word in line.split()]
    position = os.environ.get("COMP_CWORD", "")
    at = int(position) if position.isdecimal() else len(words) - (not line.endswith(" "))
    begun = words[at] if 0 < at < len(words) else ""
    for word in _candidates(words[1:at], begun):
        if word.startswith(begun) and word.isprintable():
            print(LINES.get(protocol, "{word}").format(word=word, quoted=shlex.quote(word)))


def _candidates(before: list[str], begun: str) -> list[str]:
    if not before:
        return ["--help", "--json", "--version"] if begun.startswith("-") else list(COMMANDS)
    if before[0] not in COMMANDS or "--" in before:
        return []
    command = load(before[0])
    valued = {name: one for name, one in command.options.items() if one.takes_value}
    if before[-1] in valued:
        return _offered(valued[before[-1]].offer, begun)
    if begun.startswith("-"):
        return [*command.options, "--help"]
    given = [word for earlier, word in pairwise(before) if earlier not in valued and word[:1] != "-"]
    first_device = 1 if before[0] == "set" else 0
    has_device = len(given) > first_device and any(one.offer == "devices" for one in command.parameters)
    if has_device and before[-1] == "or":
        return _offered("devices", begun)
    if has_device and begun in ("o", "or"):
        return ["or"]
    for place, one in enumerate(one for one in command.parameters if not one.is_option and one != COMMAND):
        if place == len(given) or one.settings.get("nargs") == "*":
            return _offered(one.offer, begun)
    return []


def _offered(offer: Offer, begun: str) -> list[str]:
    if isinstance(offer, tuple):
        return list(offer)
    may_be_card = offer == "devices" and any(word.startswith(begun[: len(word)]) for word in CARD_PREFIXES)
    if may_be_card:
        ask_driver()

    from gpuprofile.selection.sources import BARE_QUALITIES, Sources, files_here

    names = Sources(files_here()).names()
    if offer == "profiles":
        return names
    cards = _cards(with_qualities=not begun or ":" in begun) if may_be_card else []
    return list(dict.fromkeys([*names, "cpu", "gpu", *cards, "auto", "unmanaged", *BARE_QUALITIES]))


def _cards(with_qualities: bool) -> list[str]:
    from gpuprofile.hardware.machine import Machine
    from gpuprofile.profiles.quantities import GIB
    from gpuprofile.profiles.selectors import QUALITIES
    from gpuprofile.selection.matching import sold_size
    from gpuprofile.selection.remembered import recall

    with Machine(PATIENCE) as machine:
        inventory = machine.inventory
    if inventory.driver.state == "hangs":
        inventory = recall() or inventory
    usable = [card for card in inventory.cards if card.usable]
    sizes = sorted({sold_size(card) // GIB for card in usable} - {0})
    qualities = [f"gpu:{word}" for word in (*QUALITIES, *(f"{size}GiB+" for size in sizes))]
    return [card.label for card in usable] + (qualities if with_qualities else [])
