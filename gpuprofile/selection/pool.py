"""The cards that a request may take, and their order of preference."""

import os
from collections.abc import Callable, Mapping
from itertools import chain

from gpuprofile.errors import DriverError, FileError, UnavailableError
from gpuprofile.hardware.cards import Card, Inventory
from gpuprofile.hardware.machine import Machine
from gpuprofile.hardware.masks import one_instance_only
from gpuprofile.profiles.quantities import MIB, show_size
from gpuprofile.profiles.selectors import Selector
from gpuprofile.selection import allocation
from gpuprofile.selection.busy import why_busy
from gpuprofile.selection.matching import listing, match
from gpuprofile.selection.resolver import fits, selector_of
from gpuprofile.selection.sources import Sources
from gpuprofile.selection.variables import masks_for
from gpuprofile.startup.queue.claims import default_folder, held_claims
from gpuprofile.startup.text import printable
from gpuprofile.startup.values import Bounds, Choice, Plan, Terms

SAME_FREE_MEMORY = 64 * MIB  # idle cards differ by a few MiB, which must not upset their order


def claims_folder(sources: Sources) -> str:
    if folder := os.environ.get("GPUPROFILE_CLAIMS_DIR", "").strip():
        return os.path.abspath(folder)
    try:
        return sources.settings().get("claims_dir") or default_folder()
    except FileError:
        return default_folder()


def reserved_cards(sources: Sources, inventory: Inventory) -> list[Card]:
    spelling = sources.settings().get("reserved")
    return match(sources.cards_named(spelling), inventory, lenient=True) if spelling else []


def answering(inventory: Inventory) -> Inventory:
    if inventory.driver.state in ("hangs", "crashes"):
        raise DriverError(inventory.driver.trouble, hint="gpuprofile doctor")
    return inventory


class CardPool:
    """For an `auto`, or for the `fixed` cards of a selection that names them."""

    def __init__(
        self,
        choice: Choice,
        bounds: Bounds,
        sources: Sources,
        machine: Machine,
        fixed: list[Card] | None = None,
    ) -> None:
        self.choice = choice
        self.bounds = bounds
        self.sources = sources
        self.machine = machine
        self.folder = claims_folder(sources)
        self.need = selector_of(choice).number
        self.slots = choice.jobs_per_gpu
        self.min_free = choice.min_free
        self.parents = self._live_parents()
        self.why_none = "this machine has no usable card"
        self.cards: list[Card] = self._candidates() if fixed is None else fixed
        self._inventory_is_fresh = True

    def _live_parents(self) -> dict[str, str]:
        """An ancestor's claims count for as long as they are still the ancestor's."""
        if not self.bounds.claim:
            return {}
        held = chain.from_iterable(held_claims(self.folder).values())
        live = {holder.slot for holder in held if holder.mark == self.bounds.claim.mark}
        return {key: slot for key, slot in allocation.claimed_keys(self.bounds).items() if slot in live}

    def _candidates(self) -> list[Card]:
        inventory = answering(self.machine.inventory)
        if self.parents:
            return [card for card in inventory.cards if card.key in self.parents and card.usable]
        inside = allocation.cards_within(self.bounds, self.machine)
        pooled = None if self.bounds.job else self.choice.pool
        pool = self.sources.cards_named(pooled) if pooled else Selector("all")
        self.cards = inside if inside is not None and not pooled else match(pool, inventory, lenient=True)
        bound = " ".join(f"{name}={mask!r}" for name, mask in self.bounds.masks.items()) or "this job"
        if inventory.driver.state != "works" and not inventory.cards:
            self.why_none = inventory.driver.trouble
        elif pooled or inside is not None:
            self.why_none = f"the pool {pool} has no card here" if pooled else f"{bound} leaves no card"
        reserved = [] if self.bounds.job else reserved_cards(self.sources, inventory)
        memory = self.choice.memory or ""
        size = max(self.min_free or 0, int(memory) if memory.isdigit() else 0)
        self.cards = [card for card in self.cards if card.vendor == self.cards[0].vendor]
        self._keep(lambda card: inside is None or card in inside, f"{bound} leaves no card of the pool")
        self._keep(lambda card: card not in reserved, "every card is reserved")
        self._keep(lambda card: card.compute_mode != "prohibited", "compute is prohibited on every card")
        self._keep(lambda card: fits(size, card), f"no card has {show_size(size)} of memory")
        whole = [card for card in self.cards if card.instance is None]
        if self.need > 1 and whole != self.cards and one_instance_only(inventory):
            self.why_none = "before driver 570, a process can use only one MIG instance"
            return whole if len(whole) >= self.need else []
        return self.cards

    def _keep(self, passes: Callable[[Card], bool], why_none: str) -> None:
        if self.cards:
            self.cards, self.why_none = list(filter(passes, self.cards)), why_none

    def check(self) -> None:
        """Raise if the request can never be met."""
        device = self.choice.device
        if not self.cards:
            raise UnavailableError(
                f"{device} has no card to pick: {self.why_none}", hint="cpu, or gpuprofile doctor"
            )
        if self.need > len(self.cards):
            whose = "the claim that this runs under has" if self.parents else "it may take"
            raise UnavailableError(
                f"{device} can never be met: {whose} only {listing(self.cards)}",
                hint=str(Selector("auto", number=len(self.cards))),
            )
        if 0 < (limit := self._limit()) < self.need:
            raise UnavailableError(
                f"{device} is above this machine's limit of {limit} a user (max_gpus_per_user)",
                hint=str(Selector("auto", number=limit)),
            )

    def _limit(self) -> int:
        exempt = self.parents or self.bounds.job
        return 0 if exempt else int(self.sources.settings().get("max_gpus_per_user", 0))

    def terms(self) -> Terms:
        present = [card for card in self.machine.inventory.cards if card.compute_mode != "prohibited"]
        return Terms(
            folder=self.folder,
            labels={card.key: card.label for card in self.cards},
            models={card.key: printable(card.title) for card in self.cards},
            present=[card.key for card in present if card.usable],
            parents=self.parents,
            mark=self.bounds.claim.mark if self.bounds.claim and self.parents else "",
            need=self.need,
            slots=self.slots,
            min_free=self.min_free or 0,
            limit=self._limit(),
        )

    def survey(self, claimants: Mapping[str, list[int]]) -> tuple[list[str], dict[str, str]]:
        inventory = answering(self.machine.inventory if self._inventory_is_fresh else self.machine.read())
        self._inventory_is_fresh = False
        now = {card.key: card for card in inventory.cards if card.key in claimants}
        busy = {key: "is lost" for key in claimants if key not in now}
        # What runs on an ancestor's or a scheduler's cards is this job's own business.
        is_ours = self.parents or self.bounds.job
        for key, card in now.items():
            is_full = len(claimants[key]) >= self.slots  # whoever is at work there
            if not (is_ours or is_full) and (reason := why_busy(card, self.min_free, claimants[key])):
                busy[key] = reason
        idle = sorted(
            (card for key, card in now.items() if key not in busy),
            key=lambda card: (
                card.integrated,
                len(claimants[card.key]),
                -round((card.memory_free or 0) / SAME_FREE_MEMORY),
                card.index,
                card.instance or 0,
            ),
        )
        return [card.key for card in idle], busy

    def plan(self, keys: list[str]) -> Plan:
        inventory = self.machine.inventory
        cards = [card for card in inventory.cards if card.key in keys]
        return Plan(masks=masks_for(cards, inventory), warning="" if keys else printable(self.why_none))

    def rest(self) -> None:
        self.machine.close()
