"""A sweep's folder: one log a job, and a journal of how each ended."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import filelock

from gpuprofile.errors import FileError
from gpuprofile.jobs.joblist import Job
from gpuprofile.jobs.launch import CommandError
from gpuprofile.textfile import tilde, write_error, writing


class Result(NamedTuple):
    job: Job
    status: int  # as a shell gives it
    seconds: float
    cards: str

    def line(self) -> str:
        fields = {"job": self.job.identity, "status": self.status, "seconds": round(self.seconds, 3)}
        fields |= {"cards": self.cards, "log": f"{self.job.name}.log", "command": self.job.text}
        return json.dumps(fields) + "\n"


def shell_status(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode


def log_unstarted(log: BinaryIO, program: str, error: OSError) -> int:
    """Say in a job's log why it could not be started, and give its status."""
    failure = CommandError(program, error.errno)
    log.write(os.fsencode(f"gpuprofile: {failure}\n"))
    return failure.run_status


class Journal:
    """One JSON object a line, appended as each job ends. A line that was cut short counts as absent."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "journal.jsonl"

    def log_of(self, job: Job) -> Path:
        return self.folder / f"{job.name}.log"

    @contextlib.contextmanager
    def opened(self, resume: bool) -> Iterator[None]:
        lock = filelock.FileLock(self.folder / "journal.lock", timeout=0)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            if not resume and self.path.is_file() and self.path.stat().st_size:
                self.path.replace(self.folder / "journal.previous.jsonl")  # --resume is easily forgotten
            self.path.touch()
            if self.path.read_bytes()[-1:] not in (b"", b"\n"):
                self.append("\n")
        except filelock.Timeout:
            raise FileError(
                f"another sweep is using {tilde(self.folder)}", hint="--logs with another folder"
            ) from None
        except OSError as error:
            raise write_error(self.folder, error) from None
        try:
            yield
        finally:
            lock.release()

    def succeeded(self) -> set[str]:
        statuses = {}
        with self.path.open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError, LookupError, TypeError):
                    fields = json.loads(line)
                    statuses[fields["job"]] = fields["status"]
        return {identity for identity, status in statuses.items() if status == 0}

    def append(self, line: str) -> None:
        with writing(self.path), self.path.open("a") as file:
            file.write(line)
