"""The cold path: asks the resolver, and caches what it says."""

from __future__ import annotations

import os
import time

from . import read_entry
from .cache import cache_folder, write_entry
from .helper import Helper, HelperError
from .system import OPEN_FLAGS, try_lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .shapes import Answer, File, Owner, Question

DRIVER_PATIENCE = 2.0
RESOLVER_PATIENCE = 30.0  # reached only on a machine that is thrashing
TURN_PATIENCE = 5.0


def resolve(owner: Owner, question: Question, files: list[File], name: str, key: bytes) -> Answer:
    folder = cache_folder()
    if folder is None:
        return _ask(owner, question, files)
    path = os.path.join(folder, name)
    turn = None
    try:
        answer: Answer | None = read_entry(path, key)  # the warm path does not look in the spare places
        if answer is None:
            turn = _wait_for_turn(os.path.join(folder, "lock"))
            answer = read_entry(path, key)
        if answer is None:
            answer = _ask(owner, question, files)
            write_entry(path, key, answer)
        return answer
    finally:
        if turn is not None:
            os.close(turn)


def _wait_for_turn(path: str) -> int | None:
    """When hundreds of Pythons start at once, one asks and the others read its answer."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | OPEN_FLAGS, 0o600)
    except OSError:
        return None
    deadline = time.monotonic() + TURN_PATIENCE
    try:
        while not try_lock(descriptor) and time.monotonic() < deadline:
            time.sleep(0.02)
    except OSError:
        pass  # this file system has no locks
    return descriptor


def _ask(owner: Owner, question: Question, files: list[File]) -> Answer:
    try:
        with Helper(owner[0]) as helper:
            answer: Answer = helper.call(
                "resolve", question, files, DRIVER_PATIENCE, seconds=RESOLVER_PATIENCE
            )
            return answer
    except HelperError as error:
        problem = f"no device was chosen: {error} (try: gpuprofile doctor)"
        return {"plans": [{"choice": {}, "problem": problem}], "expires": time.time() + 60}
