"""Prints results and messages. Text from files, drivers and other users is never read as markup."""

import json
import sys
from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpuprofile.hardware.cards import Card
from gpuprofile.startup.text import printable

Piece = str | tuple[str, str]  # text, or text and its style
PIPE_WIDTH = 10_000  # what goes to a pipe is never wrapped or cut


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")
    width = None if stream.isatty() else PIPE_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def text(*pieces: Piece) -> Text:
    return Text.assemble(*(printable(p) if isinstance(p, str) else (printable(p[0]), p[1]) for p in pieces))


def show(*pieces: Piece) -> None:
    """One line of a result."""
    console().print(text(*pieces), soft_wrap=True)


def tell(*pieces: Piece) -> None:
    """One line of a message."""
    console(stderr=True).print(text(*pieces), soft_wrap=True)


def warn(message: str) -> None:
    tell(("warning: ", "yellow"), message)


def show_table(headers: Iterable[str], rows: Iterable[Iterable[Piece | Text]]) -> None:
    """Headers that start with `>` are of columns of numbers."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(
            header.lstrip(">"), justify="right" if header.startswith(">") else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    out = console()
    with out.capture() as captured:
        out.print(table)
    sys.stdout.write("".join(line.rstrip() + "\n" for line in captured.get().splitlines()))
    sys.stdout.flush()  # ahead of any message that follows


def show_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2))


def card_json(card: Card) -> dict[str, Any]:
    fields = (
        "index",
        "vendor",
        "name",
        "uuid",
        "pci",
        "memory_total",
        "memory_used",
        "utilization",
        "instance",
    )
    return {
        **{field: getattr(card, field) for field in fields},
        "selector": card.label,
        "capability": ".".join(map(str, card.capability)) if card.capability else None,
        "integrated": card.integrated,
        "lost": card.lost,
    }
