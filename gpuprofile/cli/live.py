"""rich, for the views that redraw themselves. It is slow to import, so no other command uses it."""

import sys

from rich.console import Console
from rich.text import Text

from gpuprofile.cli.output import Piece, styled


def console() -> Console:
    return Console(file=sys.stderr, markup=False, emoji=False, highlight=False)


def text(*pieces: Piece) -> Text:
    return Text.assemble(*map(styled, pieces))
