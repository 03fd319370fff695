"""Takes free cards, in turn with everyone else who waits. There is no daemon and no common lock.

A picker locks what it wants, looks again, and backs off if that broke a rule. Of two that race, at
least one sees the other; if both back off, their tickets settle the order.
"""

from __future__ import annotations

import os
import time

from .. import USER
from ..system import user_name
from ..text import duration, printable, say
from .claims import Claim, ClaimsError, held_claims, prepare
from .tickets import Ticket, Watch, ticket_names, waiters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, List, Mapping, Protocol

    from ..values import Plan, Terms
    from .claims import Holder
    from .tickets import Waiter

    Held = Dict[str, List[Holder]]

    class Pool(Protocol):
        """The cards that an `auto` may take, as the installed gpuprofile sees them."""

        def terms(self) -> Terms: ...

        def survey(self, claimants: dict[str, list[int]]) -> tuple[list[str], dict[str, str]]:
            """The cards with no foreign work, best first, and what keeps each of the others busy."""

        def plan(self, keys: list[str]) -> Plan:
            """The masks that give exactly these cards."""

        def rest(self) -> None:
            """Let go of helper processes until the next survey."""


SURVEY_EVERY = 0.6  # at the front of the queue
PASS_AFTER = 3.0  # how long a waiter may leave unclaimed a card that would serve it
DOZE = 4.0  # times the cube of those ahead: how long a waiter trusts the one that it follows


def has_room(holders: list[Holder], slots: int) -> bool:
    """Whether one more job fits. The strictest `jobs_per_gpu` among the card's holders counts."""
    return len(holders) < min([slots] + [holder.slots for holder in holders])


def cards_of(user: str, held: Held) -> set[str]:
    cards = [scope for scope in held if "." not in scope]
    return {card for card in cards if any(holder.user == user for holder in held[card])}


def _slots_in(held: Held) -> set[str]:
    return {holder.slot for holders in held.values() for holder in holders}


def best(free: list[str], need: int, models: Mapping[str, str]) -> list[str]:
    """The first `need` cards that are of one model, else simply the first."""
    for key in free:
        alike = [other for other in free if models[other] == models[key]]
        if len(alike) >= need:
            return alike[:need]
    return free[:need]


class Picker:
    """One job's wait for cards. Call `poll` every `interval` seconds until it gives a claim."""

    def __init__(self, pool: Pool, program: str) -> None:
        self.pool = pool
        self.terms = pool.terms()
        self.program = program
        self.interval = 0.1
        self.place = 0
        self.limited = ""  # says why, while it is the user's limit that keeps this job waiting
        self.status = ""
        self.only: set[str] | None = None  # narrows the cards, for a sweep that may share those it has
        self._user = user_name()
        self._scopes = {key: self.terms.parents.get(key, key) for key in self.terms.labels}
        self._limit = 0 if self.terms.parents else self.terms.limit
        self._ticket: Ticket | None = None
        self._ahead: Watch | None = None
        self._rivals: set[str] = set()
        self._slots_held: set[str] = set()
        self._looked = 0.0
        self._folder_changed = 0
        self._offered: dict[tuple[str, str], float] = {}  # since when a ticket could have had a card
        prepare(self.terms.folder)

    def poll(self, now: bool = False) -> Claim | None:
        """The claim, once it is this job's turn. `now` says that a card is known to have come free."""
        try:
            if self._ticket:
                self._ticket.touch()
            if self._ticket and not now and not self._worth_a_look():
                return None
            claim = self._look()
            if claim:
                self.close()
            elif not self._ticket:
                self._ticket = Ticket(self.terms, list(self._scopes.values()), self.program)
            return claim
        except OSError as error:
            folder = printable(self.terms.folder)
            raise ClaimsError(
                f"cannot use {folder}: {error.strerror} (try: set GPUPROFILE_CLAIMS_DIR)"
            ) from None

    def _worth_a_look(self) -> bool:
        """A look asks the driver. Behind another that wants the same cards, a waiter only follows that one."""
        rest = SURVEY_EVERY
        if self._ahead:
            if not self._ahead.is_waiting():
                return True
            changed = os.stat(self.terms.folder).st_mtime_ns
            if changed != self._folder_changed:
                self._folder_changed = changed
                self._pace(self._rivals.intersection(ticket_names(self.terms.folder)))
            rest += DOZE * len(self._rivals) ** 3
        elif _slots_in(held_claims(self.terms.folder)) != self._slots_held:
            return True
        return time.monotonic() >= self._looked + rest

    def _pace(self, rivals: set[str]) -> None:
        self._rivals = rivals
        self.interval = 0.1 if len(rivals) < 4 else 0.25 if len(rivals) < 8 else 0.8

    def _look(self) -> Claim | None:
        folder = self.terms.folder
        # Tickets before claims: a waiter claims first and drops its ticket second, so it is never missed.
        ahead = waiters(folder, self._ticket.name if self._ticket else None)
        held = held_claims(folder)
        claimants = {key: [h.pid for h in held.get(scope, [])] for key, scope in self._scopes.items()}
        idle, busy = self.pool.survey(claimants)
        free = [key for key in idle if has_room(held.get(self._scopes[key], []), self.terms.slots)]
        free, rivals, promised = self._leave_to(ahead, free, held)
        free = [key for key in free if self.only is None or key in self.only]

        mine = cards_of(self._user, held)
        allowance = self._limit - len(mine) - promised if self._limit else len(free)
        fresh = [key for key in free if key not in mine][: max(allowance, 0)]
        allowed = free if allowance >= self.terms.need else [k for k in free if k in mine or k in fresh]
        claim = self._take(allowed, held)
        if claim is None:
            self._slots_held = _slots_in(held)
            self._settle_in(rivals)
            at_limit = self._limit and allowance < self.terms.need
            self.limited = self._explain_limit(len(mine), promised) if at_limit else ""
            self.status = self._explain(held, busy)
        return claim

    def _leave_to(
        self, ahead: list[Waiter], free: list[str], held: Held
    ) -> tuple[list[str], list[Waiter], int]:
        """What those ahead leave over, who they are, and how many cards this user's own will take."""
        rivals = []
        me, promised = (USER, self._user), {(USER, self._user): 0}
        known = {*self.terms.present, *held}
        offered, self._offered = self._offered, {}
        for ticket in ahead:
            if ticket.need > len(ticket.scopes & known):
                continue  # it is forged, or its cards have gone
            is_rival = not ticket.scopes.isdisjoint(self._scopes.values())
            if not is_rival and any("." in scope for scope in ticket.scopes):
                continue  # a share of a claim counts against no limit
            who = (ticket.owner, ticket.job.user)
            wanted = promised.get(who, 0) + ticket.need
            if self._limit and len(cards_of(ticket.job.user, held)) + wanted > self._limit:
                # It waits for its own user's jobs and not for a card, so only that user stays behind it.
                promised[who] = wanted
                rivals += [ticket] if who == me else []
                continue
            kept = self._kept_for(ticket, free, held, offered)
            if kept is not None:
                promised[who] = wanted
                rivals += [ticket] if is_rival else []
                free = [key for key in free if key not in kept]
        return free, rivals, promised[me]

    def _kept_for(
        self, ticket: Waiter, free: list[str], held: Held, offered: dict[tuple[str, str], float]
    ) -> list[str] | None:
        """The free cards that stay free for a waiter, or None if it is passed over."""
        now = time.monotonic()
        usable = [key for key in free if self._scopes[key] in ticket.scopes]
        ready = [key for key in usable if has_room(held.get(self._scopes[key], []), ticket.job.slots)]
        if len(ready) < ticket.need:
            return usable
        # A real waiter takes a card at once. One that leaves it is forged or stuck, or judges it busy.
        since = {key: offered.get((ticket.name, key), now) for key in ready}
        self._offered.update({(ticket.name, key): moment for key, moment in since.items()})
        recent = [key for key in ready if now - since[key] <= PASS_AFTER]
        return best(recent, ticket.need, self.terms.models) if recent else None

    def _take(self, free: list[str], held: Held) -> Claim | None:
        """All the cards or none."""
        need, slots = self.terms.need, self.terms.slots
        if len(free) < need:
            return None
        claim = Claim(self.terms, self.program)
        chosen = best(free, need, self.terms.models)
        for key in chosen + [key for key in free if key not in chosen]:
            if len(claim.keys) < need:
                take_slot(claim, key, self._scopes[key], slots, held)
        if len(claim.keys) == need and self._within_rules(claim):
            return claim
        claim.close()
        return None

    def _within_rules(self, claim: Claim) -> bool:
        held = held_claims(self.terms.folder)
        for key, name in zip(claim.keys, claim.names):
            others = list(held.get(self._scopes[key], []))
            own = [holder for holder in others if holder.slot == name]
            if len(own) != 1:  # the slot is locked under two names, or its file has been removed
                return False
            others.remove(own[0])
            if not has_room(others, self.terms.slots):
                return False
        return not self._limit or len(cards_of(self._user, held)) <= self._limit

    def _settle_in(self, rivals: list[Waiter]) -> None:
        self._stop_following()
        self.place = len(rivals) + 1
        self._pace({ticket.name for ticket in rivals})
        self._looked = time.monotonic()
        # No card comes to this job before it has come to one ahead that accepts the same cards.
        alike = [ticket for ticket in rivals if ticket.min_free == self.terms.min_free]
        leaders = [ticket for ticket in alike if ticket.scopes.issuperset(self._scopes.values())]
        if leaders and not self._offered:
            self._ahead = Watch(self.terms.folder, leaders[-1].name)
            if len(rivals) > 1:  # the next in line stays ready
                self.pool.rest()

    def _explain_limit(self, holding: int, promised: int) -> str:
        earlier = f", your earlier jobs wait for {promised}," if promised else ""
        return f"you hold {holding}{earlier} and the limit is {self._limit} a user (max_gpus_per_user)"

    def _explain(self, held: Held, busy: dict[str, str]) -> str:
        need = self.terms.need
        head = f"waiting for {'a free card' if need == 1 else f'{need} free cards'}, place {self.place} in the queue"
        labels_of: dict[str, list[str]] = {}
        others = []
        for key, label in self.terms.labels.items():
            holders = ", ".join(map(str, held.get(self._scopes[key], [])))
            if holders:
                labels_of.setdefault(holders, []).append(label)
            else:
                others.append(f"{label} {busy.get(key, 'is free')}")
        claimed = [
            f"{', '.join(labels)} {'are' if labels[1:] else 'is'} held by {holders}"
            for holders, labels in labels_of.items()
        ]
        return f"{head}: {'; '.join(filter(None, [self.limited, *claimed, *others]))}"

    def _stop_following(self) -> None:
        if self._ahead:
            self._ahead.close()
            self._ahead = None

    def close(self) -> None:
        """Leave the queue."""
        self._stop_following()
        if self._ticket:
            self._ticket.close()
            self._ticket = None


def take_slot(claim: Claim, key: str, scope: str, slots: int, held: Held) -> bool:
    taken = {holder.slot for holder in held.get(scope, [])}
    return any(f"{scope}.{slot}" not in taken and claim.take(key, f"{scope}.{slot}") for slot in range(slots))


def claim_if_free(terms: Terms, program: str) -> Claim:
    """Claim those of a fixed selection's cards that no one holds, without waiting."""
    claim = Claim(terms, program)
    try:
        prepare(terms.folder)
        held = held_claims(terms.folder)
        for key in terms.labels:
            scope = terms.parents.get(key, key)
            if has_room(held.get(scope, []), terms.slots):
                take_slot(claim, key, scope, terms.slots, held)
    except (ClaimsError, OSError):
        pass  # claims are advice, and the user has named the cards
    return claim


def wait_for_cards(picker: Picker, timeout: float | None, way_out: str) -> Claim:
    began = time.monotonic()
    place, limited = 0, ""
    try:
        while True:
            claim = picker.poll()
            if claim:
                return claim
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                raise ClaimsError(f"gave up after {duration(waited)} {picker.status} (try: a longer timeout)")
            if not place or (picker.limited and not limited):
                say(f"{picker.status}. {way_out}")
            elif picker.place != place:
                say(f"now at place {picker.place} in the queue")
            place, limited = picker.place, picker.limited
            time.sleep(picker.interval)
    finally:
        picker.close()


def picked_plan(pool: Pool, keys: list[str], claim: Claim, plan: Plan) -> Plan:
    """The plan of an `auto`, completed with the cards that it took."""
    choice = plan.choice.replace(pending=None)
    return plan.replace(choice=choice, masks=pool.plan(keys).masks, claim=claim.claimed())
