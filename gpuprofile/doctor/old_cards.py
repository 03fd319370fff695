"""The warning of `set` and `status` that a card is too old for an installed framework."""

from collections.abc import Sequence

from gpuprofile.hardware.cards import Card
from gpuprofile.selection.limits import frameworks_in

NEVER_DROPPED = (7, 5)  # no published build has left out such a card for its age


def too_old_warnings(cards: Sequence[Card], sites: Sequence[str]) -> list[str]:
    old = [card for card in cards if card.capability and card.capability < NEVER_DROPPED]
    if not (old and frameworks_in(sites)):
        return []
    # Doctor's checks and tables take 30 ms to load, which only an old card beside a framework should cost.
    from gpuprofile.doctor.require import too_old

    return [f"{message} (try: gpuprofile doctor)" for message in too_old(old, sites)]
