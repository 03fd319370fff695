"""The warning of `set` and `status`. They must start fast, so each step imports only what it needs."""

import os
from collections.abc import Sequence

from gpuprofile.hardware.cards import Card, Driver


def too_old_warnings(cards: Sequence[Card], sites: Sequence[str]) -> list[str]:
    """One line for each kind among the cards that a framework in `sites` has no code for."""
    folders = (os.path.join(site, name) for site in sites for name in ("tensorflow", "torch", "jax"))
    if not any(card.capability for card in cards) or not any(map(os.path.isdir, folders)):
        return []

    from gpuprofile.doctor.collect.builds import READERS, read_builds
    from gpuprofile.doctor.collect.host import SYSTEM, this_processor
    from gpuprofile.doctor.collect.loader import Loader
    from gpuprofile.doctor.collect.packages import Packages

    builds = [
        b for b in read_builds(Packages(sites, Loader(SYSTEM, os.environ)), READERS) if b.backend == "cuda"
    ]
    if not builds:
        return []

    from gpuprofile.doctor.checks.builds import one_of_each, unfit
    from gpuprofile.doctor.facts import Facts, Host
    from gpuprofile.doctor.tables import completed

    facts = Facts(Host(SYSTEM, this_processor()), Driver("unasked"))
    found = [unfit(facts, completed(build), card) for build in builds for card in one_of_each(cards)]
    return [
        f"{each.message} (try: gpuprofile doctor)" for each in found if each and each.code == "gpu-too-old"
    ]
