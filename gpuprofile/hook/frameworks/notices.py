"""Two lines that a program would not print by itself: that it found no card, and that the choice failed it."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from functools import partial
from typing import Any, Callable

from .. import MASKS
from ..helper import HelperError, RefusedError, ReplacedError, ask_installed, this_python
from ..rules.strict import hides_all
from ..text import say
from ..values import Choice
from .catalog import Package
from .recorder import Recorder
from .usage import torch_has_other_gpu
from .watcher import wrap_seam

# What frameworks say when they have no card, and when they lack the one that was named.
NO_CARD = (
    r"(?i)(?<![a-z/])(cuda|cudnn|gpus?(?![a-z])|nvidia|nccl|mps\b|triton)|on (the )?.?CPU|for '(Half|BFloat16)'"
    "|device index must not be negative"
)
NO_SUCH_CARD = r"(?i)invalid device (ordinal|id)|duplicate gpu|device_count\(\) is|unknown device"
# These errors say little, so their line of code is read.
TERSE = (IndexError, AssertionError, ZeroDivisionError)
ABOUT_CARDS = r"(?i)gpu|cuda|devices\b|device_count"
NEVER_THE_CHOICE = (OSError, KeyError, NameError, AttributeError, TypeError, SyntaxError, ImportError)


def _torch_lacks_card(_call: partial[Any], found: object) -> bool:
    return not found and not torch_has_other_gpu()


def _tensorflow_lacks_card(call: partial[Any], _: object) -> bool:
    return all(device.device_type == "CPU" for device in call.args[0]._physical_devices)


def _jax_lacks_card(_call: partial[Any], backends: dict[str, object]) -> bool:
    return list(backends) == ["cpu"]


# Where a framework looks for cards, and what tells from such a call and its result that it found none.
SEARCHES: dict[str, dict[str, Callable[[partial[Any], Any], bool]]] = {
    "torch": {"torch.cuda:is_available": _torch_lacks_card, "torch.cuda:device_count": _torch_lacks_card},
    "tensorflow": {
        "tensorflow.python.eager.context:Context._initialize_physical_devices": _tensorflow_lacks_card
    },
    "jax": {"jax._src.xla_bridge:backends": _jax_lacks_card},
}


def wants_card(choice: Choice) -> bool:
    return (choice.device or choice.narrows) not in (None, "cpu", "unmanaged")


def watch_for_no_card(recorder: Recorder, package: Package) -> None:
    program, topic = recorder.program, f"no card in {package.name}"

    def is_unexpected() -> bool:
        masks = {name: os.environ[name] for name in MASKS if name in os.environ}
        is_told_cpu = (masks and hides_all(masks)) or (package.row.is_told_cpu and package.row.is_told_cpu())
        return wants_card(program.choice) and not is_told_cpu

    def search(lacks_card: Callable[[partial[Any], Any], bool], call: partial[Any]) -> Any:
        found = call()
        with suppress(Exception):  # an unknown version
            if topic not in program.progress.said and lacks_card(call, found) and is_unexpected():
                recorder.say_once(topic, lambda: _no_card_line(program.choice, package.name))
        return found

    for seam, lacks_card in SEARCHES.get(package.name, {}).items():
        wrap_seam(seam, partial(search, lacks_card))


def _no_card_line(choice: Choice, framework: str) -> str:
    line = f"{choice.device or choice.narrows} was chosen, but {framework} finds no GPU"
    try:
        ask_installed("require", choice, framework, this_python(), list(filter(None, sys.path)))
    except RefusedError as cause:
        return f"{line}: {cause}"
    except (HelperError, ReplacedError):
        pass
    return f"{line} (try: gpuprofile doctor --probe)"


def _last_line_of_code(error: BaseException) -> str:
    import traceback

    return "".join(frame.line or "" for frame in traceback.extract_tb(error.__traceback__)[-1:])


def explain_failure(choice: Choice, error: BaseException | None) -> None:
    """Python has printed the traceback of `error`."""
    device = choice.device or choice.narrows
    if not isinstance(error, Exception) or isinstance(error, NEVER_THE_CHOICE):
        return
    if device in (None, "unmanaged") or choice.source == "scheduler":
        return
    is_named = re.search(NO_CARD if device == "cpu" else NO_SUCH_CARD, str(error))
    is_terse = isinstance(error, TERSE if device == "cpu" else IndexError)
    if is_named or (is_terse and re.search(ABOUT_CARDS, _last_line_of_code(error))):
        needs = "a GPU" if device == "cpu" else "another card"
        say(
            f"the choice is {device}, and this program seems to need {needs}"
            " (to lift it: gpuprofile run unmanaged -- COMMAND)"
        )
