"""Times one run, and watches its process tree on the cards."""

import contextlib
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import psutil

from gpuprofile.hardware import sysfs
from gpuprofile.hardware.cards import Card
from gpuprofile.hardware.machine import Machine
from gpuprofile.jobs.journal import shell_status
from gpuprofile.jobs.run import CommandError
from gpuprofile.selection.freedom import NOISE, why_busy

SAMPLE_EVERY = 0.05
TAIL_BYTES, TAIL_LINES = 8192, 15


@dataclass
class Run:
    seconds: float = 0.0
    status: int = 0
    tail: str = ""
    peak_host_memory: int | None = None
    peak_gpu_memory: int | None = None
    gpu_used: bool | None = None
    shared_cards: set[str] = field(default_factory=set)  # those that others were using


class Observer:
    """Fills in a run from looks at the process tree and at the cards."""

    def __init__(self, run: Run, cards: Sequence[Card]) -> None:
        self.run = run
        self.before = {card.key: card for card in cards}
        self.pids: set[int] = set()
        self.looks = 0
        # An empty list proves nothing under WSL, nor where the driver gives none.
        self.in_doubt = sysfs.is_wsl() or any(card.processes is None for card in cards)
        run.shared_cards = {card.label for card in cards if why_busy(card)}

    def look_at_tree(self, pid: int) -> None:
        with contextlib.suppress(psutil.Error):
            tree = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
            self.pids.update(process.pid for process in tree)
            resident = sum(_resident(process) for process in tree)
            self.run.peak_host_memory = max(self.run.peak_host_memory or 0, resident) or None

    def look_at_cards(self, cards: Sequence[Card]) -> None:
        watched = [card for card in cards if card.key in self.before]
        self.looks += 1
        self.in_doubt |= len(watched) < len(self.before)
        sizes = []
        for card in watched:
            before = self.before[card.key]
            computing = [process for process in card.processes or () if not process.graphics]
            ours = [process for process in computing if process.pid in self.pids]
            known = self.pids | {process.pid for process in before.processes or ()}
            newcomers = [process.pid for process in computing if process.pid not in known]
            sizes += [process.memory for process in ours]
            if any(map(psutil.pid_exists, newcomers)):
                self.run.shared_cards.add(card.label)
            # In a container the driver may list the job by its pid outside, or show only its memory.
            grown = (card.memory_used or 0) - (before.memory_used or 0) > NOISE and not computing
            self.in_doubt |= grown or not all(map(psutil.pid_exists, newcomers))
        if sizes:
            self.run.gpu_used = True
        if any(sizes):
            self.run.peak_gpu_memory = max(self.run.peak_gpu_memory or 0, sum(size or 0 for size in sizes))

    def conclude(self) -> None:
        if not self.run.gpu_used and self.looks and not self.in_doubt:
            self.run.gpu_used = False


def _resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def measure(
    command: Sequence[str], environ: Mapping[str, str], cards: Sequence[Card], machine: Machine
) -> Run:
    """`cards` are those that the command can see, as they were just before."""
    run = Run()
    observer = Observer(run, cards)
    ended = threading.Event()
    with tempfile.TemporaryFile() as output:
        options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
        began = time.perf_counter()
        try:
            process = subprocess.Popen(command, env=environ, **options)
        except OSError as error:
            raise CommandError(command[0], error.errno) from None

        def wait() -> None:
            run.status = shell_status(process.wait())
            run.seconds = time.perf_counter() - began
            ended.set()

        threading.Thread(target=wait, daemon=True).start()
        try:
            while not ended.is_set():
                now = machine.read().cards if cards else ()
                observer.look_at_tree(process.pid)  # second, so that a child that the driver listed is known
                observer.look_at_cards(now)
                ended.wait(SAMPLE_EVERY if time.perf_counter() - began < 10 else 4 * SAMPLE_EVERY)
        finally:
            process.kill()
        output.seek(max(output.seek(0, 2) - TAIL_BYTES, 0))
        text = output.read().decode(sys.getfilesystemencoding(), "replace")
    run.tail = "\n".join(text.splitlines()[-TAIL_LINES:])
    observer.conclude()
    return run
