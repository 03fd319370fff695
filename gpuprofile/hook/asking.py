"""How a hook asks the resolver: from the cache if it can, and otherwise in a child process."""

from __future__ import annotations

import marshal
import os
import time

from . import checksum, find_files, folders, getenv, read_entry, reader
from .cache import cache_folder, cache_places, write_entry
from .formats import lifetime, plain, restored
from .helper import Helper, HelperError, ReplacedError, ask_installed
from .system import OPEN_FLAGS, try_lock
from .text import trace
from .values import Answer, Plan

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .values import Question

RESOLVER_PATIENCE = 30.0  # reached only on a machine that is thrashing
TURN_PATIENCE = 5.0
DRIVER_PATIENCE = 2.0  # a Python's start or a prompt is waiting
# Vulkan's numbers hold only for as long as the variables do with which people change its order.
VULKAN_NUMBERS = "GGML_VK_VISIBLE_DEVICES"
VULKAN_ORDER = ("DRI_PRIME", "MESA_VK_DEVICE_SELECT", "VK_LOADER_DEVICE_SELECT", "__NV_PRIME_RENDER_OFFLOAD")
VULKAN_LIST = (*VULKAN_ORDER, "VK_DRIVER_FILES", "VK_ICD_FILENAMES")


class CachedResolver:
    """`prefix` and `script` lead to the files."""

    def __init__(self, prefix: str = "", script: str = "") -> None:
        self.files = find_files(folders(), prefix, script)
        self.answers: list[Answer] = []  # all that it has given
        self.may_start_helper = True
        self.checks_cards = False  # asks the driver again, as a framework is about to use them
        self.withdraws = False  # answers as if nothing were stored, so that what is ours is taken back
        self._check: Helper | None = None  # it has been asked for the stamp of the cards

    def ask(self, question: Question) -> Answer:
        if self.withdraws and question.purpose != "request":
            return Answer()
        spelled = question.spelling or (question.purpose == "vendors" and getenv("GPUPROFILE"))
        self.answers.append(self._cached(question) if self.files or spelled else Answer())
        return self.answers[-1]

    def _cached(self, question: Question) -> Answer:
        # The key does not name the asker, so that a prompt and every Python share the answer.
        paths = [path for _, path, _ in self.files]
        about = marshal.dumps((reader(), plain(question), paths, list(map(getenv, VULKAN_LIST))), 2)
        key = marshal.dumps((about, self.files), 2)
        folder = cache_folder()
        path = os.path.join(folder or cache_places()[0], checksum(about).hex())
        answer = _recall(path, key)
        trace("read", files=paths, answer="cached" if answer else "not cached")
        if not self.may_start_helper or (answer and not (self.checks_cards and self._is_stale(answer))):
            return answer or Answer(expires=0)
        turn = _wait_for_turn(folder) if folder and not answer else None
        try:
            fresh = _recall(path, key) if turn is not None else None
            if fresh is None:
                fresh = self._from_helper(question, has_fallback=bool(answer))
                if answer and fresh.expires is not None:
                    return answer  # nor has one that refuses
                if folder and fresh.expires != 0:
                    write_entry(path, key, {"answer": plain(fresh), **lifetime([fresh])})
            return fresh
        finally:
            if turn is not None:
                os.close(turn)

    def begin_check(self) -> bool:
        """Ask the driver, if an answer so far rests on it, and leave the waiting to the next `ask`."""
        try:
            if self._check is None and any(answer.cards_stamp for answer in self.answers):
                self._check = _asked_for_stamp()
        except (HelperError, ReplacedError):
            pass
        return self._check is not None

    def end_check(self) -> None:
        if self._check:
            self._check.close()
            self._check = None

    def _is_stale(self, answer: Answer) -> bool:
        """Whether it was made for other cards than the driver has now. A silent driver has nothing better to say."""
        if not answer.cards_stamp:
            return False
        try:
            self._check = self._check or _asked_for_stamp()
            return bool(self._check.receive(DRIVER_PATIENCE) != answer.cards_stamp)
        except (HelperError, ReplacedError):
            return False
        finally:
            self.end_check()

    def _from_helper(self, question: Question, has_fallback: bool) -> Answer:
        try:
            arguments = (question, self.files, self.checks_cards)
            answer: Answer = ask_installed("resolve", *arguments, seconds=RESOLVER_PATIENCE)
            return answer
        except (HelperError, ReplacedError) as error:
            if isinstance(error, ReplacedError) and not has_fallback:
                raise
            problem = f"no device was chosen: {error} (try: gpuprofile doctor)"
            return Answer([Plan(problem=problem)], expires=0)  # this process's trouble may be no other's


def _asked_for_stamp() -> Helper:
    helper = Helper()
    helper.send("cards_stamp")
    return helper


def _recall(path: str, key: bytes) -> Answer | None:
    entry = read_entry(path, key)
    return restored(entry["answer"]) if entry else None


def _wait_for_turn(folder: str) -> int | None:
    """When hundreds of Pythons start at once, one asks and the others read its answer."""
    try:
        descriptor = os.open(os.path.join(folder, "lock"), os.O_RDWR | os.O_CREAT | OPEN_FLAGS, 0o600)
    except OSError:
        return None
    deadline = time.monotonic() + TURN_PATIENCE
    try:
        while not try_lock(descriptor) and time.monotonic() < deadline:
            time.sleep(0.02)
    except OSError:
        pass  # this file system has no locks
    return descriptor
