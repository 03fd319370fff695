"""Runs one command on several devices in turns, and judges the times."""

import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpuprofile.hardware.machine import Machine
from gpuprofile.jobs.launch import Launcher
from gpuprofile.jobs.measuring import Run, measure
from gpuprofile.selection.requests import Request

SMALLEST_DIFFERENCE = 0.03  # of the median: below it, even steady times are a tie


@dataclass
class Contender:
    selector: str
    on_cpu: bool
    runs: list[Run] = field(default_factory=list)  # warm-ups first
    warmups: int = 0

    @property
    def failure(self) -> Run | None:
        return next((run for run in self.runs if run.status), None)

    @property
    def times(self) -> list[float]:
        """None at all after a failure, which is never counted as fast."""
        return [] if self.failure else [run.seconds for run in self.runs[self.warmups :]]

    @property
    def median(self) -> float | None:
        return statistics.median(self.times) if self.times else None

    @property
    def spread(self) -> float | None:
        return max(self.times) - min(self.times) if len(self.times) > 1 else None

    @property
    def gpu_used(self) -> bool | None:
        verdicts = {run.gpu_used for run in self.runs}
        if self.on_cpu:
            return False
        return True if True in verdicts else False if verdicts == {False} else None

    @property
    def peak_host_memory(self) -> int | None:
        return max((run.peak_host_memory or 0 for run in self.runs), default=0) or None

    @property
    def peak_gpu_memory(self) -> int | None:
        return max((run.peak_gpu_memory or 0 for run in self.runs), default=0) or None

    @property
    def shared_cards(self) -> list[str]:
        return sorted({label for run in self.runs for label in run.shared_cards})


def speedup(contender: Contender, baseline: Contender) -> float | None:
    return baseline.median / contender.median if baseline.median and contender.median else None


def is_tie(one: Contender, other: Contender) -> bool:
    """Whether the medians differ by no more than the runs of either do."""
    if one.median is None or other.median is None:
        return False
    noise = max(one.spread or 0, other.spread or 0, SMALLEST_DIFFERENCE * min(one.median, other.median))
    return abs(one.median - other.median) <= noise


def compare(
    spellings: Sequence[str],
    command: Sequence[str],
    runs: int,
    warmups: int,
    starting: Callable[[str, int], None],
) -> list[Contender]:
    """`starting` is told the selector and the round of each run."""
    with Machine() as machine:
        requests = [Request(spelling, os.environ, machine) for spelling in spellings]
        said: set[str] = set()
        launchers = [Launcher(request, command, said) for request in requests]
        for request in requests:
            if request.selector.kind == "auto":
                request.pool().check()
        contenders = [
            Contender(request.name, request.selector.kind == "cpu", warmups=warmups) for request in requests
        ]
        for round_number in range(warmups + runs):
            for launcher, contender in zip(launchers, contenders, strict=True):
                if not contender.failure:
                    starting(contender.selector, round_number)
                    contender.runs.append(_run_once(launcher, contender.on_cpu, machine))
        return contenders


def _run_once(launcher: Launcher, on_cpu: bool, machine: Machine) -> Run:
    request = launcher.request
    if not on_cpu:
        machine.read()
    outcome, claim = request.grant(
        " ".join(launcher.command), None, "To go on without waiting, name the cards"
    )
    try:
        command, environ = launcher.prepare(outcome)
        run = measure(command, environ, [] if on_cpu else request.cards(outcome), machine)
    finally:
        if claim:
            claim.close()
    if launcher.container and not run.gpu_used:
        run.gpu_used = None  # a container's processes are the engine's children, not ours
    return run
