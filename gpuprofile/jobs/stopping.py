"""Stopping cleanly: the signals that end a command, and the processes that it has started."""

import contextlib
import signal
import time
from collections.abc import Iterable, Iterator

import psutil

GRACE = 5.0  # between asking jobs to stop and killing them


class Stopped(KeyboardInterrupt):
    """Ctrl-C, a `kill` or a closed terminal. `status` is what a shell would report."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number


_put_off: list[int] | None = None


def stop_on_signals() -> None:
    """From now on those signals raise Stopped, unless they are ignored, as under nohup."""

    def stop(number: int, frame: object) -> None:
        if _put_off is None:
            raise Stopped(number)
        _put_off.append(number)

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), stop)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Stopped comes after this block, so that no job is started and then lost sight of."""
    global _put_off
    arrived: list[int] = []
    _put_off = arrived
    try:
        yield
    finally:
        _put_off = None
    if arrived:
        raise Stopped(arrived[0])


def family_of(pid: int) -> list[psutil.Process]:
    """The process and its descendants."""
    try:
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []


def end_families(pids: Iterable[int]) -> None:
    family = [member for pid in pids for member in family_of(pid)]
    try:
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.terminate()
        deadline = time.monotonic() + GRACE
        while any(map(_is_running, family)) and time.monotonic() < deadline:
            time.sleep(0.02)
    finally:  # a second Ctrl-C skips the grace
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.kill()


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
