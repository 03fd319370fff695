"""Remembers this boot's cards, and each interface's list of them, so that a start or a prompt need not ask."""

import marshal
import math
import os
from collections.abc import Mapping, Sequence

from gpuprofile.hardware.cards import Inventory
from gpuprofile.hardware.interfaces import Devices, Interface, Silence, ask
from gpuprofile.hardware.machine import Machine, inventory_from
from gpuprofile.hook import BUILD, boot_id, checksum, read_entry, read_file, reader
from gpuprofile.hook.cache import cache_folder, drop_entries, host_file, write_entry, write_private

LIBRARY_INDEX = "/etc/ld.so.cache"


def _entry(folder: str) -> tuple[str, bytes]:
    """Its path and its key. A container may see other cards than its host."""
    key = marshal.dumps(("cards", reader()), 2)
    return os.path.join(folder, checksum(key).hex()), key


def _cards_stamp(folder: str) -> bytes:
    text = read_file(host_file(folder, "stamp"), True)
    return text.partition(b" ")[0] if isinstance(text, bytes) else b""


def _drop_answers(folder: str, stamp: bytes) -> None:
    drop_entries(folder)
    new = stamp + b" " + os.urandom(4).hex().encode()
    write_private(host_file(folder, "stamp"), new)  # shells watch this


def remember(inventory: Inventory) -> None:
    """When the cards are not those that cached answers were made from, drop the answers."""
    folder = cache_folder()
    if folder is None or inventory.driver.state not in ("works", "missing"):
        return
    entry, stamp = {"boot": boot_id(), **inventory.identity}, inventory.stamp.encode()
    if _cards_stamp(folder) != stamp:
        _drop_answers(folder, stamp)
    if read_entry(*_entry(folder)) != entry:
        write_entry(*_entry(folder), entry)


def recall() -> Inventory | None:
    folder = cache_folder()
    entry = read_entry(*_entry(folder)) if folder else None
    return inventory_from(entry["driver"], entry["cards"]) if entry and entry["cards"] else None


def remember_finding(name: str, is_found: bool) -> bool:
    """Whether this or any earlier process has found it. So all agree, though each has a PATH of its own."""
    folder = cache_folder()
    if folder and is_found and not os.path.exists(host_file(folder, name)):
        write_private(host_file(folder, name), b"")
        _drop_answers(folder, _cards_stamp(folder))
    return is_found or bool(folder and os.path.exists(host_file(folder, name)))


def listed_devices(
    installed: Sequence[Interface], machine: Machine, environ: Mapping[str, str], drawing: Mapping[str, str]
) -> list[Devices | Silence]:
    """What each lists in `environ`, with the `drawing` variables added. A silence is remembered too."""
    folder = cache_folder()
    path, key = host_file(folder or "", "interfaces"), marshal.dumps(("interfaces", BUILD), 2)
    known = (folder and read_entry(path, key)) or {"boot": boot_id()}
    cards, asked_in = [card.key for card in machine.inventory.cards], {**drawing, **environ}

    def list_key(one: Interface, variables: Mapping[str, str] = asked_in) -> str:
        names = sorted(name for name in variables if name.startswith((*one.steered_by, "LD_LIBRARY_PATH")))
        return ascii((one.name, cards, one.drivers(), [(name, variables[name]) for name in names]))

    def silence_key(one: Interface) -> str:
        """It holds whichever card is to draw, until a library is installed."""
        libraries_changed = os.path.exists(LIBRARY_INDEX) and os.path.getmtime(LIBRARY_INDEX)
        return ascii((list_key(one, environ), one.libraries(), libraries_changed))

    def recalled(one: Interface) -> Devices | Silence:
        devices: Devices | None = known.get(list_key(one))
        return Silence(*known.get(silence_key(one), ("", 0))) if devices is None else devices

    unknown = [one for one in installed if getattr(recalled(one), "waited", math.inf) < machine.patience]
    for one, answer in zip(unknown, ask(unknown, asked_in, machine.patience), strict=True):
        known[silence_key(one) if isinstance(answer, Silence) else list_key(one)] = tuple(answer)
    if folder and unknown:
        write_entry(path, key, known)
        if not drawing:  # stored choices may now come to other numbers
            _drop_answers(folder, _cards_stamp(folder))
    return list(map(recalled, installed))
