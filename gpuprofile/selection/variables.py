"""Turns cards and a profile into variables. Every route exports what these functions give."""

from collections.abc import Mapping, Sequence

from gpuprofile.hardware.cards import Card, Inventory
from gpuprofile.hardware.masks import BUS_ORDER, CUDA, HIP, LEVEL_ZERO, ROCR, level_zero_numbers
from gpuprofile.startup import ORDER
from gpuprofile.startup.values import Choice, Masks

# Never the empty string: Windows deletes such a variable, and Intel reads it as every card.
NONE = "-1"


def masks_for(cards: Sequence[Card], inventory: Inventory) -> Masks:
    """The masks that show these cards, all of one vendor, and hide every other."""
    masks: dict[str, str | None] = {CUDA: NONE}
    if inventory.has("amd"):
        masks |= {HIP: NONE, ROCR: NONE}
    if inventory.has("intel"):
        masks[LEVEL_ZERO] = NONE
    vendor = cards[0].vendor if cards else None
    numbers = ",".join(str(card.index) for card in cards)
    if vendor == "amd":
        # HIP counts within what ROCR leaves, and vLLM wants CUDA's mask to equal HIP's.
        del masks[ROCR]
        masks |= {HIP: numbers, CUDA: NONE if inventory.has("nvidia") else numbers}
    elif vendor == "intel":
        tiles = level_zero_numbers(inventory.of("intel"))
        masks[LEVEL_ZERO] = ",".join(str(number) for card in cards for number in tiles[card])
    elif vendor == "nvidia":
        by_number = masks | {CUDA: numbers, ORDER: BUS_ORDER}
        if not all(card.uuid for card in cards):
            return Masks(by_number, by_number)
        by_uuid = masks | {CUDA: ",".join(str(card.uuid) for card in cards)}
        return Masks(by_number if _numbers_hold(cards, inventory) else by_uuid, by_uuid)
    return Masks(masks)


def _numbers_hold(cards: Sequence[Card], inventory: Inventory) -> bool:
    """Whether CUDA, counting along the bus, gives these cards the numbers that nvidia-smi does."""
    nvidia = inventory.of("nvidia")
    if any(card.split for card in nvidia):
        return False
    counted = sorted((card for card in nvidia if card.usable), key=lambda card: card.pci or "")
    return all(counted.index(card) == card.index for card in cards)


def memory_variables(memory: str | None) -> dict[str, str]:
    """Those that are safe in every version. The watcher applies the other caps in the process."""
    if memory is None:
        return {}
    variables = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return variables if memory == "growth" else variables | {"CUPY_GPU_MEMORY_LIMIT": memory}


def extras_for(choice: Choice, env: Mapping[str, str]) -> dict[str, str]:
    return {**memory_variables(None if choice.device == "cpu" else choice.memory), **env}
