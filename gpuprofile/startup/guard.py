"""What follows when a program has assigned or removed a mask or the order. The warm path sees it happen."""

from __future__ import annotations

import os

from . import apply
from .formats import plain, read_choice, read_record
from .rules import after_assignment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

    from . import Hook


def checked(hook: Hook, change: Callable[..., None], arguments: Sequence[Any]) -> None:
    """Make the program's change, and then the rules' own."""
    hook.guarded = False
    try:
        record = read_record(os.environ)  # first, since `os.environ.clear()` takes it too
        change(*arguments)
        if isinstance(
            arguments[0], (str, bytes)
        ):  # os.putenv and os.unsetenv go behind the back of os.environ
            name, *value = map(os.fsdecode, arguments)
            if value:
                os.environ[name] = value[0]
            else:
                os.environ.pop(name, None)
        outcome = after_assignment(os.environ, record, read_choice(hook.choice))
        said = vars(hook)["said"]  # a line in a loop is reported once
        apply(hook, plain(outcome.replace(notes=[note for note in outcome.notes if note not in said])))
        said.update(outcome.notes)
    finally:
        hook.guarded = True
