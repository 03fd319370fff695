"""Reads the record of runs, which `hook/runs/entries.py` writes and describes."""

import contextlib
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gpuprofile.hardware.cards import Card
from gpuprofile.hook.cache import remove, runs_folder
from gpuprofile.hook.formats import number, write_fields
from gpuprofile.hook.runs.entries import OFF, lines_of, run_files
from gpuprofile.system.writing import writing

Line = dict[str, str]
LATEST_TIME = 1e10


class PastRun(NamedTuple):
    """A program with its workers. None stands for what cannot be told."""

    program: str
    folder: str
    started: float
    seconds: float | None  # None too while it runs, or if it was killed
    device: str | None  # the choice, and None if there was none
    framework: str | None
    used: str | None  # gpu or cpu
    uuids: frozenset[str]  # the hex digits, of the cards that it used
    peak_gpu_memory: int | None

    def cards(self, present: Iterable[Card]) -> list[int]:
        """As nvidia-smi numbers them. Another machine's are left out."""
        digits = {(card.uuid or "").removeprefix("GPU-").replace("-", ""): card.index for card in present}
        return sorted({digits[uuid] for uuid in self.uuids if uuid in digits})


def _time(line: Line, key: str) -> float | None:
    try:
        seconds = float(line.get(key, math.nan))
    except ValueError:
        return None
    return seconds if 0 < seconds < LATEST_TIME else None


def _merged(lines: list[Line]) -> PastRun | None:
    lines = [line for line in lines if "program" in line and _time(line, "started")]
    if not lines:
        return None
    head, *others = {line.get("pid"): line for line in lines}.values()
    pythons = [line for line in (head, *others) if "framework" in line]
    on_gpu = [line for line in pythons if line.get("used") == "gpu"]
    on_cpu = pythons and all(line.get("used") == "cpu" for line in pythons)
    started = min(float(line["started"]) for line in lines)
    ends = [_time(line, "ended") or 0 for line in pythons]
    has_ended = ends and ends[0 if "framework" in head else -1]
    return PastRun(
        head["program"],
        head.get("folder", ""),
        started,
        max(max(ends) - started, 0) if has_ended else None,
        head.get("device"),
        next((line["framework"] for line in on_gpu or pythons), None),
        "gpu" if on_gpu else "cpu" if on_cpu else None,
        frozenset(uuid for line in on_gpu for uuid in line.get("cards", "").split(",") if uuid),
        sum(number(line, "peak") for line in on_gpu) or None,
    )


def _files() -> list[str]:
    with contextlib.suppress(OSError):
        return run_files(runs_folder())
    return []


def past_runs(under: str | None = None) -> list[PastRun]:
    """Newest first. With `under`, only those that were started in that folder or below it."""
    runs = filter(None, (_merged(lines_of(path)) for path in _files()))
    wanted = [run for run in runs if under is None or Path(run.folder).is_relative_to(under)]
    return sorted(wanted, key=lambda run: run.started, reverse=True)


def last_run(under: str) -> PastRun | None:
    """The one in that folder, or below it, that was last heard of. `status` cannot wait for all to be read."""
    mention = (write_fields({"folder": under}) or "").removeprefix("1")
    with contextlib.suppress(OSError):  # the oldest have just been removed
        for path in sorted(_files(), key=os.path.getmtime, reverse=True):
            run = _merged(lines_of(path, mention))
            if run and Path(run.folder).is_relative_to(under):
                return run
    return None


def is_recording() -> bool:
    return not Path(runs_folder(), OFF).exists()


def set_recording(on: bool) -> None:
    """Turning it off deletes what there is."""
    switch = Path(runs_folder(), OFF)
    with writing(switch):
        if on:
            switch.unlink(missing_ok=True)
            return
        switch.parent.mkdir(0o700, parents=True, exist_ok=True)
        switch.touch()
    for path in _files():
        remove(path)
