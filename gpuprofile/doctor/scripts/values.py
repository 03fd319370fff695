"""What a Python expression is known to be, short of running it. None stands for anything else."""

import ast
from typing import Any, Literal, NamedTuple

from gpuprofile.doctor.scripts.trace import device_number

LONGEST = 4096


class Constant(NamedTuple):
    value: Any
    line: int
    cell: int | None
    sure: bool = True  # no undecided branch gives another value


class Name(NamedTuple):
    """A module, or something in one."""

    path: str


class Function(NamedTuple):
    node: ast.FunctionDef | ast.AsyncFunctionDef
    cell: int | None
    at_least: int = 0  # the cards without which it is skipped, or not defined


class Inherited(NamedTuple):
    """The mask as it is read from the environment."""

    default: str | None


class Test(NamedTuple):
    """A condition that is decided on a working machine with at least so many cards."""

    holds: bool
    at_least: int = 0


# "counted" is anything else that is worked out from the number of cards.
Value = Constant | Name | Function | Inherited | Test | Literal["cards", "count", "counted"] | None


def plain(value: Value) -> Any:
    return value.value if isinstance(value, Constant) else None


def either(one: Value, other: Value, decided: bool) -> Value:
    """After two branches. Between a card and the CPU, it is the card that can be wrong."""
    if "cpu" in (plain(one), plain(other)):
        card = other if plain(one) == "cpu" else one
        return card._replace(sure=False) if isinstance(card, Constant) and not decided else card
    return one if one == other or (plain(one) is not None and plain(one) == plain(other)) else None


def is_on_card(value: Value) -> bool:
    return plain(value) == "cuda" or device_number(plain(value)) is not None


def converted(name: str, known: list[Any]) -> Any:
    """What a built-in makes of constants. `map` stands for `map(str, ...)`."""
    match name, known:
        case "str", [str() | int() | list() as value]:
            return text if len(text := str(value)) < LONGEST else None
        case "map", [_, list(items)]:
            return list(map(str, items))
        case "list" | "tuple", [list(items)]:
            return items
        case "range", [int()] | [int(), int()] if all(abs(bound) < LONGEST for bound in known):
            return list(range(*known))
    return None


def folded(how: str, first: Any, rest: list[Any]) -> str | None:
    """The text that `+`, `%`, `format` or `join` makes of constants. Only plain fields are filled."""
    if not isinstance(first, str):
        return None
    items = rest[0] if how in ("join", "%") and rest and isinstance(rest[0], list) else rest
    if not all(isinstance(item, str | int) for item in items):
        return None
    if how == "+":
        text = first + "".join(map(str, items))
    elif how == "join":
        text = first.join(map(str, items))
    else:
        parts = first.replace("%d", "%s").split("%s" if how == "%" else "{}")
        if len(parts) != len(items) + 1:
            return None
        text = "".join(part + str(item) for part, item in zip(parts, [*items, ""], strict=True))
    return text if len(text) < LONGEST else None
