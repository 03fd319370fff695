"""Whether a card shows foreign work."""

from collections.abc import Collection

from gpuprofile.hardware.cards import Card
from gpuprofile.hardware.processes import lineage, user_of
from gpuprofile.profiles.quantities import GIB, MIB, show_size

BUSY_LOAD = 10  # percent
NOISE = 256 * MIB  # less than any CUDA context
DESKTOP = 1536 * MIB  # what drawing may hold where the driver cannot say who holds it
UNKNOWN_RESERVE = 0.01  # older drivers count their own reserve as used


def why_busy(card: Card, min_free: int | None = None, claimants: Collection[int] = ()) -> str | None:
    """What keeps `auto` off the card, claims apart. The claimants' own work is not foreign."""
    if not card.usable:
        return "is lost" if card.lost else "is split" if card.split else "cannot be opened"
    if card.compute_mode == "prohibited":
        return "is prohibited"
    computing = card.computing
    if card.compute_mode == "exclusive" and (computing or claimants):
        return "is in exclusive use"
    if min_free is not None:
        if card.memory_free is None:
            return "does not report its memory"
        return None if card.memory_free >= min_free else f"has only {show_size(card.memory_free)} free"
    for process in computing:
        if not claimants or lineage(process.pid).isdisjoint(claimants):
            user = user_of(process.pid)
            return f"is used by {user} (pid {process.pid})" if user else f"is used by pid {process.pid}"
    if claimants:
        return None
    drawing = [process for process in card.processes or () if process.graphics]
    if _unexplained_memory(card, [process.memory for process in drawing]):
        return f"has {show_size(card.memory_used or 0)} in use"
    if not drawing and (card.utilization or 0) >= BUSY_LOAD:
        return f"is at {card.utilization}% load"
    return None


def _unexplained_memory(card: Card, drawn: list[int | None]) -> bool:
    if card.memory_used is None or card.shares_host_memory:
        return False
    allowed = float(NOISE + sum(size or 0 for size in drawn))
    if card.memory_reserved is None:
        allowed += (card.memory_total or GIB) * UNKNOWN_RESERVE
    if None in drawn or card.vendor != "nvidia":  # Windows gives no sizes, and AMD's list has no desktop
        allowed += DESKTOP
    elif drawn:
        allowed += NOISE
    return card.memory_used > allowed
