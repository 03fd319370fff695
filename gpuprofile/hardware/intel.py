"""Intel cards, numbered as Level Zero numbers them: discrete ones first, then by bus."""

import os

from gpuprofile.hardware import sysfs
from gpuprofile.hardware.cards import Card

INTEGRATED_AT = "0000:00:02.0"


def read_cards() -> list[Card]:
    found = [
        (device.pci == INTEGRATED_AT, device.pci, minor, device.folder)
        for minor, device in sysfs.render_devices().items()
        if device.vendor == "intel" and device.driver in ("i915", "xe")
    ]
    return [_card(index, *entry) for index, entry in enumerate(sorted(found))]


def _card(index: int, integrated: bool, pci: str, minor: int, folder: str) -> Card:
    tiles = [name for name in sysfs.listing(folder) if name.startswith("tile") and name[4:].isdigit()]
    own_memory = sum(sysfs.read_number(f"{folder}/{tile}/physical_vram_size_bytes") or 0 for tile in tiles)
    total, used = (sysfs.host_memory() if integrated else None) or (own_memory or None, None)
    node = sysfs.render_node(minor)
    return Card(
        "intel",
        index,
        name=f"Intel {sysfs.model_name(folder) or 'GPU'}",
        pci=pci,
        memory_total=total,
        memory_used=used,
        denied=os.path.exists(node) and not os.access(node, os.R_OK | os.W_OK),
        integrated=integrated,
        shares_host_memory=integrated,
        tiles=len(tiles) or 1,
    )
