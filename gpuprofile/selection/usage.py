"""Who is using each card, and who is waiting: what `devices` shows."""

import time
from typing import NamedTuple

from gpuprofile.errors import GpuProfileError
from gpuprofile.hardware.cards import Card, Inventory
from gpuprofile.hardware.processes import look_up
from gpuprofile.selection.busy import Obstacle, Reason, obstacle
from gpuprofile.selection.policy import Policy, claims_folder
from gpuprofile.selection.sources import Sources
from gpuprofile.startup.queue.claims import Holder, held_claims
from gpuprofile.startup.queue.tickets import waiters


class User(NamedTuple):
    """A process on a card, a claim on it, or a waiter."""

    pid: int | None
    user: str | None
    command: str | None
    age_seconds: int | None
    memory: int | None = None


class Usage(NamedTuple):
    card: Card
    obstacle: Obstacle | None
    processes: list[User] | None
    claims: list[User]
    shares: list[User]  # jobs started under one of the claims
    idle: bool  # claimed, but showing no work


def _age(since: float | None) -> int | None:
    return max(int(time.time() - since), 0) if since else None


def _signed(job: Holder) -> User:
    return User(job.pid or None, job.user or None, job.program or None, _age(job.since))


def _process(pid: int, memory: int | None) -> User:
    owner = look_up(pid)
    return User(pid, owner.user, owner.command, _age(owner.started), memory)


def read_usage(inventory: Inventory, sources: Sources) -> list[Usage]:
    held = held_claims(claims_folder(sources))
    try:
        policy = Policy(sources, inventory)
    except GpuProfileError:
        policy = Policy()  # status reports a broken system store
    usage = []
    for card in inventory.cards:
        claims = [_signed(holder) for holder in held.get(card.key, [])]
        below = [
            _signed(job) for scope in sorted(held) if scope.startswith(f"{card.key}.") for job in held[scope]
        ]
        shares = [share for share in dict.fromkeys(below) if share not in claims]  # not those that stand in
        work = obstacle(card)
        booked = Obstacle(Reason.RESERVED) if policy.in_force(card, time.time()) else None
        computing = [_process(p.pid, p.memory) for p in card.computing if not card.split]
        processes = None if card.processes is None else computing
        idle = bool(claims) and work is None and (card.memory_used, card.utilization) != (None, None)
        usage.append(
            Usage(
                card, Obstacle(Reason.CLAIMED) if claims else work or booked, processes, claims, shares, idle
            )
        )
    return usage


def read_queue(sources: Sources) -> list[tuple[User, int]]:
    """Each waiter in order, with the number of cards that it wants."""
    return [(_signed(waiter.job), waiter.need) for waiter in waiters(claims_folder(sources))]
