"""`devices`: the cards, who is on them, and who is waiting."""

from typing import Any

from gpuprofile.cli.output import Piece, card_json, show, show_json, show_table, tell, warn
from gpuprofile.cli.parameters import JSON, takes
from gpuprofile.errors import DriverError
from gpuprofile.hardware.machine import Machine
from gpuprofile.profiles.quantities import show_size
from gpuprofile.selection.remembered import remember
from gpuprofile.selection.sources import Sources, files_here
from gpuprofile.selection.usage import Usage, User, read_queue, read_usage
from gpuprofile.startup.text import duration

LONGEST_COMMAND = 60


@takes(JSON)
def devices(as_json: bool) -> None:
    """Show the cards, their memory and load, and who is using or waiting for them."""
    with Machine() as machine:
        inventory = machine.inventory
    remember(inventory)
    driver = inventory.driver
    sources = Sources(files_here())
    usage, queue = read_usage(inventory, sources), read_queue(sources)
    if as_json:
        show_json(
            {
                "cards": [_usage_json(entry) for entry in usage],
                "queue": [{**_user_json(user), "cards": need} for user, need in queue],
                "driver": {"state": driver.state, "version": driver.version},
            }
        )
    elif usage:
        show_table(["card", "name", ">memory", ">load", "state"], map(_row, usage))
        _show_users(usage, queue)
    if driver.state != "works" and inventory.has("nvidia"):
        if not usage:
            raise DriverError(driver.trouble, hint="gpuprofile doctor")
        warn(f"{driver.trouble} (try: gpuprofile doctor)")
    elif not usage and not as_json:
        why = "" if driver.state == "works" else f": {driver.trouble}"
        tell(f"No GPU was found{why} (try: gpuprofile doctor)")


def _user_json(user: User) -> dict[str, Any]:
    return {key: value for key, value in user._asdict().items() if key != "memory"}


def _usage_json(usage: Usage) -> dict[str, Any]:
    return {
        **card_json(usage.card),
        "free": usage.obstacle is None,
        "state": _state(usage),
        "idle": usage.idle,
        "processes": None if usage.processes is None else [process._asdict() for process in usage.processes],
        "claims": [_user_json(claim) for claim in usage.claims],
        "shares": [_user_json(share) for share in usage.shares],
    }


def _state(usage: Usage) -> str:
    state = usage.obstacle.state if usage.obstacle else "free"
    return f"{state}, idle" if usage.idle else state


def _row(usage: Usage) -> list[Piece]:
    card = usage.card
    used, total = ("?" if size is None else show_size(size) for size in (card.memory_used, card.memory_total))
    return [
        (card.label, "bold"),
        f"{card.title} (integrated)" if card.integrated else card.title,
        f"{used} / {total}",
        "?" if card.utilization is None else f"{card.utilization}%",
        (_state(usage), "green" if usage.obstacle is None else "red" if card.lost else "yellow"),
    ]


def _show_users(usage: list[Usage], queue: list[tuple[User, int]]) -> None:
    rows = [
        _user_row(entry.card.label, kind, user)
        for entry in usage
        for kind, users in (
            ("claim", entry.claims),
            ("share", entry.shares),
            ("process", entry.processes or []),
        )
        for user in users
    ]
    rows += [
        _user_row(f"queue {place}", f"wants {need}", user) for place, (user, need) in enumerate(queue, 1)
    ]
    if rows:
        show()
        show_table(["card", "what", "user", ">pid", ">age", ">memory", "command"], rows)


def _user_row(place: str, kind: str, user: User) -> list[Piece]:
    command = user.command or ""
    return [
        (place, "bold"),
        kind,
        (user.user or "?")[:32],
        str(user.pid or "?"),
        "" if user.age_seconds is None else duration(user.age_seconds),
        "" if user.memory is None else show_size(user.memory),
        command if len(command) <= LONGEST_COMMAND else command[: LONGEST_COMMAND - 3] + "...",
    ]
