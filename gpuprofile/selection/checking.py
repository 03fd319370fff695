"""Checks a choice against this machine before it is stored."""

from collections.abc import Mapping

from gpuprofile.errors import DriverError, NoSuchCardError, UnavailableError
from gpuprofile.hardware.cards import Card
from gpuprofile.hardware.machine import Machine
from gpuprofile.hardware.masks import one_instance_only
from gpuprofile.selection.matching import match
from gpuprofile.selection.pool import CardPool
from gpuprofile.selection.resolver import check_memory, selector_of
from gpuprofile.selection.sources import Sources
from gpuprofile.startup.formats import read_choice
from gpuprofile.startup.values import Bounds


def check_keys(keys: Mapping[str, str], sources: Sources, machine: Machine) -> tuple[list[Card], list[str]]:
    """The cards that these keys could use, and warnings. Raises if they cannot work here."""
    choice = read_choice(sources.expand_keys(keys))
    selector = selector_of(choice)
    if selector.kind in ("cpu", "unmanaged"):
        return [], []
    inventory = machine.inventory
    # Home folders are shared between machines, so a missing driver refuses nothing.
    unchecked = [f"{selector} was stored unchecked: {inventory.driver.trouble}"]
    try:
        if selector.names_cards:
            cards = match(selector, inventory)
        elif inventory.driver.state != "works" and not inventory.cards:
            return [], unchecked
        else:
            if choice.pool:
                match(sources.cards_named(choice.pool), inventory)
            pool = CardPool(choice, Bounds(), sources, machine)
            if not inventory.cards:
                return [], [f"{selector} will run on the CPU here: {pool.why_none}"]
            pool.check()
            return pool.cards, []
        check_memory(choice, cards)
    except DriverError:
        return [], unchecked
    except (NoSuchCardError, UnavailableError) as error:
        error.hint = f"{error.hint}, or --force to store it anyway"
        raise
    if len(cards) > 1 and one_instance_only(inventory) and any(card.instance is not None for card in cards):
        return cards, ["before driver 570, a program sees only the first MIG instance that it is given"]
    return cards, []
