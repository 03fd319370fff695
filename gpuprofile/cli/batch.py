"""`batch`: a sweep, with a live view on a terminal and plain lines elsewhere."""

import contextlib
import os
import sys
import time
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from gpuprofile.cli.live import console, text
from gpuprofile.cli.output import show, tell, warn
from gpuprofile.cli.parameters import (
    COMMAND,
    DEVICE,
    SLURM,
    argument,
    flag,
    key_options,
    number,
    option,
    repeated,
    takes,
)
from gpuprofile.errors import UsageError
from gpuprofile.hardware.machine import Machine
from gpuprofile.jobs import slurm_array
from gpuprofile.jobs.joblist import Job, default_folder, grid_jobs, own_mask_warning, read_jobs
from gpuprofile.jobs.journal import Journal, Result
from gpuprofile.jobs.slurm import SlurmRequest
from gpuprofile.jobs.stopping import stop_on_signals
from gpuprofile.jobs.sweep import Sweep
from gpuprofile.profiles.quantities import parse_duration
from gpuprofile.selection.requests import Request
from gpuprofile.startup.text import duration, printable

MOST_FAILURES_LISTED = 10
MOST_RUNNING_SHOWN = 16
LONGEST_COMMAND = 500


def _brief(job: Job) -> str:
    return job.text if len(job.text) <= LONGEST_COMMAND else f"{job.text[:LONGEST_COMMAND]}..."


class View:
    def __init__(self, total: int, journal: Journal) -> None:
        self.total = total
        self.journal = journal
        self.succeeded = 0
        self.failed: list[Result] = []
        self.running: dict[str, tuple[Job, str, float]] = {}
        self.status = ""
        self.began = time.monotonic()
        self.live = Live(console=console(), get_renderable=self._frame, transient=True)

    def started(self, job: Job, cards: str) -> None:
        self.running[job.identity], self.status = (job, cards, time.monotonic()), ""
        if not self.live.is_started:
            self._line(f"start   {job.name} on {cards}: {_brief(job)}")

    def ended(self, result: Result) -> None:
        self.running.pop(result.job.identity, None)
        if result.status:
            self.failed.append(result)
        else:
            self.succeeded += 1
        count = f"[{self.succeeded + len(self.failed)}/{self.total}]"
        if result.status:
            self._line(
                f"FAILED  {result.job.name} with status {result.status} {count}: {self.journal.log_of(result.job)}"
            )
        elif not self.live.is_started:
            self._line(f"done    {result.job.name} in {duration(result.seconds)} {count}")

    def waiting(self, status: str) -> None:
        if not self.live.is_started and status.partition(":")[0] != self.status.partition(":")[0]:
            self._line(f"gpuprofile: {status}")
        self.status = status

    def _line(self, line: str) -> None:
        with contextlib.suppress(OSError):  # a sweep outlives a closed pipe, and if disowned its terminal
            if self.live.is_started:
                self.live.console.print(text((line, "red")), soft_wrap=True)
            else:
                print(printable(line), file=sys.stderr, flush=True)

    def _frame(self) -> RenderableType:
        now, done = time.monotonic(), self.succeeded + len(self.failed)
        running = list(self.running.values())
        counts = f"{done}/{self.total} ended, {len(self.failed)} failed, {len(running)} running"
        rows: list[Text] = [
            text((f"{cards:<8}", "bold"), f" {duration(now - began):>6}  {_brief(job)}")
            for job, cards, began in running[:MOST_RUNNING_SHOWN]
        ]
        for row in rows:
            row.no_wrap, row.overflow = True, "ellipsis"
        bar = ProgressBar(self.total, done, width=40)
        return Group(
            bar,
            text(f"  {counts}, {duration(now - self.began)}"),
            *rows,
            *([text((self.status, "yellow"))] if self.status else []),
        )

    def summarise(self, skipped: int) -> bool:
        """True if every job has succeeded."""
        unfinished = self.total - self.succeeded - len(self.failed)
        counts = [f"{self.succeeded} succeeded", f"{len(self.failed)} failed"]
        counts += [f"{unfinished} not finished"] * bool(unfinished) + [f"{skipped} done earlier"] * bool(
            skipped
        )
        show(
            f"{', '.join(counts)}, in {duration(time.monotonic() - self.began)}. Logs: {self.journal.folder}"
        )
        for result in self.failed[:MOST_FAILURES_LISTED]:
            show(
                (f"  status {result.status}", "red"),
                f"  {self.journal.log_of(result.job)}  {_brief(result.job)}",
            )
        if len(self.failed) > MOST_FAILURES_LISTED:
            show(f"  and {len(self.failed) - MOST_FAILURES_LISTED} more, listed in {self.journal.path}")
        if self.failed or unfinished:
            tell("To run only what has not succeeded, repeat the command with --resume.")
        return not (self.failed or unfinished)


@takes(
    DEVICE,
    argument("file", "One command a line. Standard input if left out.", nargs="?"),
    COMMAND,
    repeated("--grid", "NAME=A,B", "Run the command after -- with each value for {NAME}."),
    option("--logs", "DIR", "Default: gpuprofile-logs/FILE.", type=Path),
    flag("--resume", "Run only what has not succeeded."),
    option("--max-gpus", "N", "Use at most this many cards.", type=number(1, 1_000_000)),
    *key_options("timeout"),
    SLURM,
)
def batch(
    device: str,
    file: str | None,
    command: list[str],
    grid: list[str],
    logs: Path | None,
    resume: bool,
    max_gpus: int | None,
    keys: dict[str, Any],
    slurm: list[str] | None,
) -> None:
    """Run many commands, spread over the cards as they come free: batch auto jobs.txt"""
    timeout = keys.get("timeout")
    jobs = _jobs(file, grid, command)
    journal = Journal(logs or default_folder(file, command))
    if slurm is not None and timeout is not None:
        raise UsageError("--timeout does not apply to a job array", hint="Slurm's own --deadline")
    if warning := own_mask_warning(jobs):
        warn(warning)
    stop_on_signals()
    with Machine() as machine:
        patience = None if timeout is None else parse_duration(timeout)
        runner = (
            slurm_array.SlurmSweep(SlurmRequest(device, slurm, as_pool=True), max_gpus)
            if slurm is not None
            else Sweep(Request(device, os.environ, machine), jobs, max_gpus, patience)
        )
        with journal.opened(resume):
            slurm_array.recover(journal, resume)
            done = journal.succeeded()
            todo = [job for job in jobs if job.identity not in done]
            view = View(len(todo), journal)
            try:
                if view.live.console.is_interactive and sys.stderr.isatty():
                    view.live.start()
                runner.run(todo, journal, view)
            finally:
                view.live.stop()
                whole = view.summarise(len(jobs) - len(todo))
    if not whole:
        sys.exit(1)


def _jobs(file: str | None, grids: list[str], command: list[str]) -> list[Job]:
    if bool(grids) != bool(command) or (grids and file):
        hint = "gpuprofile batch auto --grid lr=0.1,0.01 -- python train.py --lr {lr}"
        raise UsageError("batch takes either a file, or --grid with a command after --", hint=hint)
    if not grids and file is None and sys.stdin.isatty():
        raise UsageError("batch needs a file with one command a line", hint="gpuprofile batch auto jobs.txt")
    return grid_jobs(grids, command) if grids else read_jobs(file or "-")
