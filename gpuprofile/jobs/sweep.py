"""Runs a sweep's jobs on this machine, each on cards of its own, as they come free."""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from gpuprofile.errors import UnavailableError
from gpuprofile.integrations.launcher import launcher
from gpuprofile.jobs.containers import engines_in, through_run
from gpuprofile.jobs.joblist import Job, shell_command
from gpuprofile.jobs.journal import Journal, Result, log_unstarted, shell_status
from gpuprofile.jobs.launch import Launcher, check_findable
from gpuprofile.jobs.stopping import end_families, undisturbed
from gpuprofile.selection.requests import Request
from gpuprofile.startup.queue.claims import Claim, ClaimsError
from gpuprofile.startup.queue.picker import Picker
from gpuprofile.startup.text import duration
from gpuprofile.textfile import writing


class Progress(Protocol):
    def started(self, job: Job, cards: str) -> None: ...

    def ended(self, result: Result) -> None: ...

    def waiting(self, status: str) -> None:
        """Nothing of the sweep is running, or it is held back by more than busy cards."""


class Running(NamedTuple):
    job: Job
    process: subprocess.Popen[bytes]
    claim: Claim | None
    cards: str
    began: float


def check_max_gpus(max_gpus: int | None, need: int) -> None:
    if max_gpus is not None and max_gpus < need:
        raise UnavailableError(
            f"each job needs {need} cards, more than --max-gpus allows", hint=f"--max-gpus {need}"
        )


class Sweep:
    """Raises at once if no job could ever start. It queues for one job at a time, so others get their turn."""

    def __init__(
        self, request: Request, jobs: Sequence[Job], max_gpus: int | None, timeout: float | None
    ) -> None:
        self.request = request
        self.timeout = request.timeout(timeout)
        self.running: dict[int, Running] = {}
        # Not SimpleQueue, whose get() can block for ever on Python 3.10 when its time-out is 0.
        self._ended: queue.Queue[int] = queue.Queue()
        self._said: set[str] = set()
        self._limit_explained = False
        self._shell = shell_command("")[:-1]
        self._max_gpus = max_gpus
        self._pool = request.pool() if request.selector.kind not in ("cpu", "unmanaged") else None
        self._picker = None
        for job in jobs[:1]:
            Launcher(request, self._arguments(job))
        if len(programs := {job.command[0] for job in jobs if isinstance(job.command, list)}) == 1:
            check_findable(programs.pop(), request.extras)
        if self._pool:
            self._pool.check()
            check_max_gpus(max_gpus, self._pool.need)
            try:
                self._picker = Picker(self._pool, "gpuprofile batch")
            except ClaimsError as error:
                raise UnavailableError(str(error)) from None

    def _arguments(self, job: Job) -> list[str]:
        if isinstance(job.command, list):
            return job.command
        if not engines_in(job.command):
            return [*self._shell, job.command]
        # Under the job's claim, an auto gets exactly the job's cards.
        spelling = "auto" if self.request.selector.names_cards else self.request.spelling
        return [*self._shell, through_run(job.command, [launcher(), "run", spelling, "--"])]

    def run(self, jobs: Sequence[Job], journal: Journal, progress: Progress) -> None:
        """However this ends, no job is left running and no claim is left held."""
        try:
            self._work_through(deque(jobs), journal, progress)
        except ClaimsError as error:
            raise UnavailableError(str(error)) from None
        except KeyboardInterrupt:
            self._collect(journal, progress, 0)
            raise
        finally:
            if self._picker:
                self._picker.close()
            self._stop_all()

    def _work_through(self, pending: deque[Job], journal: Journal, progress: Progress) -> None:
        stalled_since, freed = time.monotonic(), True
        while pending or self.running:
            if pending and self._start(pending[0], journal, progress, freed):
                pending.popleft()
                stalled_since, freed = time.monotonic(), True
                self._collect(journal, progress, 0)
                continue
            if self.running:
                stalled_since = time.monotonic()
            if pending and self._picker:
                self._explain_wait(self._picker, time.monotonic() - stalled_since, progress)
            freed = self._collect(journal, progress, self._picker.interval if self._picker and pending else 1)

    def _explain_wait(self, picker: Picker, waited: float, progress: Progress) -> None:
        if not self.running:
            progress.waiting(picker.status)
            if self.timeout is not None and waited >= self.timeout:
                raise UnavailableError(f"gave up after {duration(waited)} {picker.status}", hint="--resume")
        elif picker.limited and not self._limit_explained:
            self._limit_explained = True
            progress.waiting(f"not starting more jobs at once: {picker.limited}")

    def _start(self, job: Job, journal: Journal, progress: Progress, freed: bool) -> bool:
        claim = None
        if self._picker and self._pool:
            self._picker.program = job.text
            in_use = {key for running in self.running.values() if running.claim for key in running.claim.keys}
            full = self._max_gpus is not None and len(in_use) + self._pool.need > self._max_gpus
            self._picker.only = in_use if full else None
            if full and len(self.running) * self._pool.need >= len(in_use) * self._pool.slots:
                self._picker.close()  # a sweep at its own limit holds no place in the queue
                return False
            claim = self._picker.poll(now=freed)
            if claim is None:
                return False
        elif len(self.running) >= (self._max_gpus or 1):
            return False
        self._launch(job, claim, journal, progress)
        return True

    def _launch(self, job: Job, claim: Claim | None, journal: Journal, progress: Progress) -> None:
        pool = self._pool
        outcome = self.request.with_cards(pool, claim) if pool and claim else self.request.unclaimed
        command, environ = Launcher(self.request, self._arguments(job), self._said).prepare(outcome)
        labels = {card.key: card.label for card in pool.cards} if pool else {}
        cards = " ".join(labels[key] for key in claim.keys) if claim else str(self.request.selector)
        options: dict[str, Any] = {"env": environ, "stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        if sys.platform != "win32":  # the job holds its claim too, should this process be killed
            options |= {"start_new_session": True, "pass_fds": claim.descriptors if claim else ()}
        with writing(journal.log_of(job)):
            log = journal.log_of(job).open("wb")
        progress.started(job, cards)
        with log, undisturbed():
            try:
                as_typed = sys.platform == "win32" and isinstance(job.command, str)  # cmd has its own quoting
                process = subprocess.Popen(
                    job.command if as_typed else command, shell=as_typed, stdout=log, **options
                )
            except OSError as error:
                status = log_unstarted(log, command[0], error)
                _finish(Result(job, status, 0, cards), claim, journal, progress)
                return
            self.running[process.pid] = Running(job, process, claim, cards, time.monotonic())
        if claim:
            claim.name_holder(process.pid)
        threading.Thread(target=self._await, args=(process,), daemon=True).start()

    def _await(self, process: subprocess.Popen[bytes]) -> None:
        process.wait()
        self._ended.put(process.pid)

    def _collect(self, journal: Journal, progress: Progress, patience: float) -> bool:
        """Record the jobs that have ended, waiting a little for the first. True if there were any."""
        any_ended = False
        with contextlib.suppress(queue.Empty):
            while True:
                pid = self._ended.get(timeout=0 if any_ended else patience)
                with undisturbed():
                    job, process, claim, cards, began = self.running.pop(pid)
                    result = Result(job, shell_status(process.returncode), time.monotonic() - began, cards)
                    _finish(result, claim, journal, progress)
                any_ended = True
        return any_ended

    def _stop_all(self) -> None:
        try:
            end_families(self.running)
        finally:
            for running in self.running.values():
                if sys.platform != "win32":  # the group has those whose parents have gone
                    with contextlib.suppress(OSError):
                        os.killpg(running.process.pid, signal.SIGKILL)
                if running.claim:
                    running.claim.close()


def _finish(result: Result, claim: Claim | None, journal: Journal, progress: Progress) -> None:
    if claim:
        claim.close()
    journal.append(result.line())
    progress.ended(result)
