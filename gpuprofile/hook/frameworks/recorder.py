"""Keeps this process's lines in the record of runs."""

from __future__ import annotations

import atexit
import os
import sys
import time
from contextlib import suppress
from functools import partial
from typing import Any, Callable

from ..program import Program
from ..runs.entries import RunEntry
from ..text import say
from .catalog import Package
from .usage import ON_CPU, RESETS, UNKNOWN, DeviceUse, device_use
from .watcher import wrap_seam


def worker_process() -> Any:
    """This process as multiprocessing knows it, if that has started it."""
    processes = sys.modules.get("multiprocessing.process")
    process = processes and processes.current_process()
    return process if process and (process.name != "MainProcess" or hasattr(process, "_inheriting")) else None


def _is_worker() -> bool:
    return bool(worker_process()) or "PYTEST_XDIST_WORKER" in os.environ


def _entry_of(program: Program) -> RunEntry:
    hold = program.record.hold
    head = os.getppid() if _is_worker() else os.getpid()
    if hold and sys.platform != "linux":  # where no ancestors can be read
        head = hold.pid
    entry = RunEntry(head)
    if head == os.getpid() and not (hold and hold.choice.source == "run"):
        entry.begin()
    return entry


def _program_name(program: Program) -> str:
    """Never an argument, since those hold secrets."""
    script = program.hook.script or str(sys.argv[0])
    if program.progress.is_kernel:
        return os.path.basename(os.environ.get("JPY_SESSION_NAME", "notebook"))
    if script == "-c" and worker_process():
        script = str(sys.argv[0])  # multiprocessing has put back its parent's
    if script == "-m":
        main = getattr(sys.modules["__main__"].__spec__, "name", "")  # set once its package is imported
        return f"python -m {main.replace('.__main__', '')}".strip()
    return f"python {script}".strip() if script in ("", "-", "-c") else script


class Recorder:
    """There is one from the first import of a framework on."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.pid, self.started = os.getpid(), time.time()
        self.entry = _entry_of(program)
        self.packages: dict[str, Package] = {}
        self._ended_with: tuple[int, DeviceUse] | None = None  # by process, since a fork inherits it
        self._peaks: dict[int, int] = {}  # likewise, from before the program reset its statistics

    def imported(self, package: Package) -> None:
        """Write a line that stands if the process is killed."""
        if not self.packages:
            atexit.register(self._write_end)
            # A forked worker ends with no `atexit`, and a Pool kills its own once they have sent their results.
            wrap_seam("multiprocessing.util:_exit_function", partial(self._in_worker, ""))
            wrap_seam(
                "multiprocessing.connection:_ConnectionBase.send_bytes",
                partial(self._in_worker, "PoolWorker"),
            )
        if package.name not in self.packages:
            for seam in RESETS.get(package.name, ()):
                wrap_seam(seam, partial(self._keep_peak, package))
            if package.name == "torch":
                wrap_seam("torch._C:_cuda_init", self._start_cuda)
        self.packages[package.name] = package
        if os.getpid() == self.pid:
            self._write(next(iter(self.packages)), UNKNOWN)

    def _start_cuda(self, start: Callable[[], Any]) -> Any:
        """A fork that is killed from now on may have used a card."""
        if os.getpid() != self.pid:
            with suppress(Exception):
                self.pid = os.getpid()
                self._write("torch", UNKNOWN)
        return start()

    def _keep_peak(self, package: Package, reset: Callable[[], Any]) -> Any:
        self._peaks[os.getpid()] = max(self._peaks.get(os.getpid(), 0), device_use([package])[1].peak)
        return reset()

    def _in_worker(self, kind: str, call: Callable[[], Any]) -> Any:
        process = worker_process()
        if process and kind in process.name:
            self._write_end()
        return call()

    def _write_end(self) -> None:
        with suppress(Exception):
            framework, use = device_use(list(self.packages.values()))
            has_a_line = os.getpid() == self.pid
            if (has_a_line or use.used == "gpu") and self._ended_with != (os.getpid(), use):
                self._write(framework, use, time.time())

    def _write(self, framework: str, use: DeviceUse, ended: float | None = None) -> None:
        self._ended_with = (os.getpid(), use) if ended else None
        choice = self.program.choice
        if use.used is None and choice.device == "cpu" and choice.confines and sys.platform != "darwin":
            use = ON_CPU  # every card is hidden
        self.entry.add(
            program=_program_name(self.program),
            folder=self.program.hook.folder or os.getcwd(),
            device=choice.device or choice.narrows,
            framework=framework,
            started=self.started,
            ended=ended,
            used=use.used,
            cards=",".join(use.uuids),
            peak=max(use.peak, self._peaks.get(os.getpid(), 0)),
        )

    def say_once(self, topic: str, message: Callable[[], str]) -> None:
        """A worker or a rank is silent if any process of the run has spoken."""
        if topic not in self.program.progress.said:
            self.program.progress.said.add(topic)
            if self.entry.is_first_to_say(topic) or not (_is_worker() or "LOCAL_RANK" in os.environ):
                say(message())
