"""Rule 5: the cards that a request must stay among, be they a scheduler's, a mask's or an ancestor's."""

from gpuprofile.errors import NoSuchCardError
from gpuprofile.hardware.cards import Card, Inventory
from gpuprofile.hardware.machine import Machine
from gpuprofile.hardware.masks import is_uuid, leading_number, visible_cards
from gpuprofile.profiles.selectors import Selector
from gpuprofile.selection.matching import match
from gpuprofile.selection.variables import masks_for
from gpuprofile.startup import ORDER
from gpuprofile.startup.values import Bounds, Masks

HTCONDOR_NONE = 10000


def slurm_manages_gpus(node: str) -> bool:
    """Where Slurm cannot be asked, assume that it does: the other mistake takes someone's card."""
    import re
    import subprocess

    try:
        command = ["scontrol", "--oneliner", "show", "node", node]
        shown = subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, timeout=2, check=True
        ).stdout
    except (OSError, ValueError, subprocess.SubprocessError):
        return True
    resources = re.search(rb"\bGres=(\S*)", shown)
    return not resources or b"gpu" in resources[1]


def cards_within(bounds: Bounds, machine: Machine) -> list[Card] | None:
    """The cards that a foreign mask or a scheduler leaves, or None if there is no such bound."""
    if not bounds.masks:
        return [] if bounds.job.startswith("slurm") else None
    order = {ORDER: bounds.order} if bounds.order else {}
    return visible_cards(machine.inventory, {**bounds.masks, **order}, machine.fastest_first)


def claimed_keys(bounds: Bounds) -> dict[str, str]:
    """An ancestor's claim on each card, by the card's key."""
    return {slot.partition(".")[0]: slot for slot in bounds.claim.slots} if bounds.claim else {}


def until_picked(bounds: Bounds, machine: Machine) -> Masks:
    """An `auto` that is not picked yet sets no mask of its own, but stays inside its bounds."""
    if keys := claimed_keys(bounds):
        return masks_for([card for card in machine.inventory.cards if card.key in keys], machine.inventory)
    return Masks(bounds.masks)


def _entries(mask: str) -> list[str]:
    entries = []
    for entry in mask.split(","):
        number = leading_number(entry)
        if not is_uuid(entry) and (number is None or not 0 <= number < HTCONDOR_NONE):
            break
        entries.append(entry.strip())
    return entries


def within_job(selector: Selector, bounds: Bounds, machine: Machine) -> Masks:
    """Numbers count within the allocation, so they need no driver."""
    masks = bounds.masks
    if not masks and cards_within(bounds, machine) is None:  # confined by other means, or not at all
        return masks_for(match(selector, machine.inventory), machine.inventory)
    given = {name: _entries(mask) for name, mask in masks.items()}
    count = max(map(len, given.values()), default=0)
    if not count:
        raise NoSuchCardError(
            f"there is no {selector} in this job, which was given no GPU", hint="--gres=gpu:1"
        )
    if selector.kind == "all":
        return Masks(masks)
    if selector.kind != "cards" or not all(item.isdigit() for item in selector.items):
        return _by_name(selector, cards_within(bounds, machine) or [], machine.inventory)
    positions = [int(item) for item in selector.items]
    if max(positions) >= count:
        cards = "one card, gpu:0" if count == 1 else f"{count} cards, gpu:0 to gpu:{count - 1}"
        raise NoSuchCardError(
            f"there is no gpu:{max(positions)} in this job, which was given {cards}", hint="gpu:0"
        )
    narrowed = {
        name: ",".join(entries[p] for p in positions)
        for name, entries in given.items()
        if len(entries) == count
    }
    return Masks({**masks, **narrowed})


def _by_name(selector: Selector, given: list[Card], inventory: Inventory) -> Masks:
    named = match(selector, inventory)
    cards = [card for card in named if card in given]
    if not cards or (selector.kind == "cards" and cards != named):
        raise NoSuchCardError(f"{selector} is not among the cards that this job was given", hint="gpu:0")
    return masks_for(cards, inventory)
