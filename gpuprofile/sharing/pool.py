"""The cards that a request may take, and their order of preference."""

import os
import time
from collections.abc import Callable, Sequence

from gpuprofile.errors import DriverError, UnavailableError
from gpuprofile.hardware.cards import Card, Inventory
from gpuprofile.hardware.machine import Machine
from gpuprofile.hardware.masks import one_instance_only, visible_cards
from gpuprofile.hook.queue.claims import Holder, find, has_room, held_claims
from gpuprofile.hook.text import printable
from gpuprofile.hook.values import AllowedCards, Availability, CardRequest, Choice, Plan
from gpuprofile.profiles.quantities import MIB, show_size
from gpuprofile.profiles.selectors import Selector
from gpuprofile.selection import allocation
from gpuprofile.selection.beyond_masks import beyond_masks
from gpuprofile.selection.matching import listing, match
from gpuprofile.selection.policy import Policy, claims_folder
from gpuprofile.selection.resolver import fits, selector_of
from gpuprofile.selection.sources import Sources, files_here
from gpuprofile.selection.variables import masks_for
from gpuprofile.sharing.busy import foreign_processes, promise, unpromised, why_busy
from gpuprofile.system.processes import user_of

SAME_FREE_MEMORY = 64 * MIB  # idle cards differ by a few MiB, which must not upset their order
LONG_JOB = 2 * 86400  # seconds: a card that another has booked from sooner than this is taken last


def answering(inventory: Inventory) -> Inventory:
    if inventory.driver.state in ("hangs", "crashes"):
        raise DriverError(inventory.driver.trouble, hint="gpuprofile doctor")
    return inventory


class CardPool:
    """For an `auto`, or for the `fixed` cards of a selection that names them.

    Each look reads the system store and the ancestor's claim again, so `cards` can change.
    """

    def __init__(
        self,
        choice: Choice,
        allowed: AllowedCards,
        sources: Sources,
        machine: Machine,
        fixed: list[Card] | None = None,
    ) -> None:
        self.choice = choice
        self.allowed = allowed
        self.sources = sources
        self.machine = machine
        self.folder = claims_folder(sources)
        self.need = selector_of(choice).number
        self.slots = choice.jobs_per_gpu
        self.min_free = choice.min_free
        self.parents = self._live_parents(held_claims(self.folder)) if allowed.claim else {}
        self._inherited = set(self.parents)  # it stays on these cards even if their claim ends
        self.why_none = "this machine has no usable card"
        self._fixed = fixed
        self._policy = self._read_policy(sources)
        if self._policy.problem and fixed is None:  # named cards are used anyway
            raise self._policy.problem
        self._system_store = sources.files.get("system")
        self._find_cards()
        # A sweep that names only reserved cards means it, as `run` does.
        self._overridden = set(self._reserved()) if fixed and len(self._reserved()) == len(fixed) else set()
        self._inventory_is_fresh = True

    def _live_parents(self, held: dict[str, list[Holder]]) -> dict[str, str]:
        """An ancestor's claims count for as long as they are still the ancestor's."""
        mark = self.allowed.claim.mark if self.allowed.claim else ""
        holders = {key: find(held, slot, mark) for key, slot in allocation.claimed_keys(self.allowed).items()}
        return {key: holder.slot for key, holder in holders.items() if holder and holder.mark}

    def _read_policy(self, sources: Sources) -> Policy:
        """Cards that an ancestor or a scheduler has already are exempt."""
        return Policy(Sources([]) if self.parents or self.allowed.job else sources, self.machine.inventory)

    def _refresh(self, held: dict[str, list[Holder]]) -> None:
        # Once the ancestor has let go of any card, all of them are waited for like anyone else's.
        parents = self.parents if self.parents.keys() <= self._live_parents(held).keys() else {}
        sources = Sources(files_here())
        if (parents, sources.files.get("system")) == (self.parents, self._system_store):
            return
        self.parents, self._system_store = parents, sources.files.get("system")
        # A slip in editing the store must not end every job that waits: the last good rules stand.
        if not (policy := self._read_policy(sources)).problem:
            self._policy = policy
        self._find_cards()

    def _find_cards(self) -> None:
        self.cards: list[Card] = self._fixed or []
        if self._fixed is None:
            self._narrow(answering(self.machine.inventory))
        self._with_drained = self.cards
        if self._fixed is None:  # a reservation with an end is worth waiting for
            drained = [card for card in self.cards if (one := self._policy.barring(card)) and not one.end]
            why = next(iter(self._reserved().values()), "")
            self._keep(lambda card: card not in drained, f"every card is reserved: {why}")

    def _reserved(self) -> dict[str, str]:
        return self._policy.why_barred(self._with_drained)

    def warnings(self) -> list[str]:
        """Why each of the cards that the user has named is reserved."""
        if self._fixed and self._policy.problem:
            return [f"reservations are not known: {self._policy.problem}"]
        return list(self._reserved().values()) if self._fixed else []

    def _narrow(self, inventory: Inventory) -> None:
        if self._inherited:
            self.cards = [card for card in inventory.cards if card.key in self._inherited and card.usable]
            return
        inside = allocation.cards_within(self.allowed, self.machine)
        pooled = None if self.allowed.job else self.choice.pool
        pool = self.sources.cards_named(pooled) if pooled else Selector("all")
        self.cards = inside if inside is not None and not pooled else match(pool, inventory, lenient=True)
        bound = " ".join(f"{name}={mask!r}" for name, mask in self.allowed.masks.items()) or "this job"
        if inventory.driver.state != "works" and not inventory.cards:
            self.why_none = inventory.driver.trouble
        elif pooled or inside is not None:
            self.why_none = f"the pool {pool} has no card here" if pooled else f"{bound} leaves no card"
        memory = self.choice.memory or ""
        size = max(self.min_free or 0, int(memory) if memory.isdigit() else 0)
        self.cards = [card for card in self.cards if card.vendor == self.cards[0].vendor]
        self._keep(lambda card: inside is None or card in inside, f"{bound} leaves no card of the pool")
        self._keep(lambda card: card.compute_mode != "prohibited", "compute is prohibited on every card")
        self._keep(lambda card: fits(size, card), f"no card has {show_size(size)} of memory")
        whole = [card for card in self.cards if card.instance is None]
        if self.need > 1 and whole != self.cards and one_instance_only(inventory):
            self.why_none = "before driver 570, a process can use only one MIG instance"
            self.cards = whole if len(whole) >= self.need else []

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
            drained = [why for key, why in self._reserved().items() if key not in self.terms().labels]
            raise UnavailableError(
                "; ".join([f"{device} can never be met: {whose} only {listing(self.cards)}", *drained]),
                hint=str(Selector("auto", number=len(self.cards))),
            )
        self.check_limit(self.need)

    def check_limit(self, count: int) -> None:
        if 0 < (limit := self._policy.limit) < count:
            raise UnavailableError(
                f"{self.choice.device} is above this machine's limit of {limit} a user (max_gpus_per_user)",
                hint=str(Selector("auto", number=limit)),
            )

    def terms(self) -> CardRequest:
        present = [card for card in self.machine.inventory.cards if card.compute_mode != "prohibited"]
        return CardRequest(
            folder=self.folder,
            labels={card.key: card.label for card in self.cards},
            models={card.key: printable(card.title) for card in self.cards},
            present=[card.key for card in present if card.usable],
            parents=self.parents,
            mark=self.allowed.claim.mark if self.allowed.claim and self.parents else "",
            need=self.need,
            slots=self.slots,
            min_free=self.min_free or 0,
            limit=self._policy.limit,
            reserved={key: why for key, why in self._reserved().items() if key not in self._overridden},
            memory={card.key: size for card in self.cards if (size := promise(self.choice, card))},
            warnings=self.warnings(),
            rules=self._policy.stamp(),
        )

    def look(self, asker: int = 0) -> Availability:
        """The cards as they are now. The work of the process `asker` is not foreign."""
        held = held_claims(self.folder)
        inventory = self.machine.inventory if self._inventory_is_fresh else self.machine.read()
        self._inventory_is_fresh = False
        try:
            answering(inventory)
        except DriverError as error:
            return Availability(self.terms(), trouble=str(error))
        self._refresh(held)
        request = self.terms()
        present = {card.key: _without(asker, card) for card in inventory.cards}
        busy, ranks, horizon = {}, {}, time.time() + LONG_JOB
        for key in request.labels:
            card, holders = present.get(key), held.get(request.scope(key), [])
            if card is None:
                busy[key] = "is lost"
            elif key in request.reserved or not has_room(holders, self.slots):
                continue
            elif why := self._why_busy(card, holders):
                busy[key] = why
            else:
                is_booked = bool(self._policy.in_force(card))  # for this user, so others lose nothing by it
                free_until = min(self._policy.barred_from(card), horizon)
                ranks[card] = (card.integrated, len(holders), not is_booked, -free_until, bool(card.display))
        by_number = sorted(ranks, key=lambda card: (card.index, card.instance or 0))
        idle = sorted(by_number, key=lambda c: (ranks[c], -round((c.memory_free or 0) / SAME_FREE_MEMORY)))
        distances = {}
        if 1 < self.need < len(idle):  # nearness only settles a choice among equals
            equals = [card for card in idle if ranks[card] <= ranks[idle[self.need - 1]]]
            distances = {a.key: {b.key: self.machine.distance(a, b) for b in equals} for a in equals}
        unclaimed = _unclaimed(list(present.values()), held) if request.limit else {}
        return Availability(request, [card.key for card in idle], busy, distances, unclaimed)

    def _why_busy(self, card: Card, holders: Sequence[Holder]) -> str | None:
        is_packed = holders or (self.slots > 1 and self.min_free and self.choice.memory)
        left = unpromised(card, holders) if is_packed else None
        if left is not None and left < promise(self.choice, card):
            return f"has only {show_size(max(left, 0))} left to promise"
        if self.parents or self.allowed.job:  # what runs on those cards is this job's own business
            return None
        return why_busy(card, self.min_free, [pid for holder in holders for pid in holder.pids])

    def plan(self, keys: list[str]) -> Plan:
        inventory = self.machine.inventory
        cards = [card for card in inventory.cards if card.key in keys]
        is_stored = self.choice.source != "run"
        ranked = self.sources.ranked(os.environ.get("GPUPROFILE", "").strip()) if is_stored else ()
        env = next((source.profile.env for source in ranked if source.name == self.choice.source), {})
        plan = Plan(
            masks=masks_for(cards, inventory), extras=env, warning="" if keys else printable(self.why_none)
        )
        return beyond_masks(plan, self.machine)

    def rest(self) -> None:
        self.machine.close()


def _without(pid: int, card: Card) -> Card:
    """The card as it would be without this process."""
    own = [process for process in card.computing if process.pid == pid]
    if not own:
        return card
    others = tuple(process for process in card.processes or () if process.pid != pid)
    used = card.memory_used and card.memory_used - (own[0].memory or 0)
    return card._replace(processes=others, memory_used=used, utilization=0)


def _unclaimed(cards: Sequence[Card], held: dict[str, list[Holder]]) -> dict[str, list[str]]:
    """By user, the cards that they work on outside any claim."""
    found: dict[str, list[str]] = {}
    for card in cards:
        claimants = [pid for holder in held.get(card.key, []) for pid in holder.pids]
        for process in [] if card.split else foreign_processes(card.computing, claimants):
            if user := user_of(process.pid):
                found.setdefault(user, []).append(card.key)
    return found


_pool: CardPool | None = None


def serve_pool(choice: Choice, allowed: AllowedCards, method: str, arguments: tuple[object, ...]) -> object:
    """Answers a hook's RemotePool. A helper keeps one pool: an `auto`'s, or the cards that the hook sees."""
    global _pool
    if _pool is None:
        machine, is_auto = Machine(), choice.is_auto
        fixed = None if is_auto else visible_cards(machine.inventory, os.environ)
        _pool = CardPool(choice, allowed, Sources(files_here()), machine, fixed)
        if _pool.cards and is_auto:
            _pool.check()
    return getattr(_pool, method)(*arguments)
