"""Runs a sweep as Slurm job arrays. Nodes and submitter meet in the sweep's folder, which they must share."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from gpuprofile.errors import UnavailableError
from gpuprofile.integrations.launcher import launcher
from gpuprofile.jobs.joblist import Job, shell_command
from gpuprofile.jobs.journal import Journal, Result, log_unstarted, shell_status
from gpuprofile.jobs.slurm import SlurmRequest, call_slurm
from gpuprofile.jobs.stopping import undisturbed
from gpuprofile.jobs.sweep import Progress, check_max_gpus
from gpuprofile.startup import CUDA
from gpuprofile.textfile import write_file

LARGEST_ARRAY = 1000
LOST = 125  # Slurm ended the task before it could report: a time limit, say, or a failed node
SHORTEST_PAUSE, LONGEST_PAUSE = 1, 30  # seconds between questions: the controller is shared


def _exchange(journal: Journal) -> Path:
    return journal.folder.absolute() / ".gpuprofile-slurm"


def recover(journal: Journal, resume: bool) -> None:
    """Take in what tasks reported after their submitter had gone. Raises while they are still at work."""
    folder = _exchange(journal)
    if (folder / "array").exists() and _is_queued(array := (folder / "array").read_text()):
        raise UnavailableError(
            f"Slurm job {array} is still running this sweep", hint=f"wait, or scancel {array}"
        )
    for report in folder.glob("*.ended") if resume else ():
        journal.append(report.read_text())
    shutil.rmtree(folder, ignore_errors=True)


def _is_queued(array: str) -> bool:
    if not shutil.which("squeue"):
        return False
    try:
        return bool(call_slurm("squeue", "--noheader", "--format=%i", f"--jobs={array}").strip())
    except UnavailableError as error:
        return "Invalid job id" not in error.message  # a busy controller


class SlurmSweep:
    """One array at a time, so that --max-gpus and the cluster's job count both hold."""

    def __init__(self, request: SlurmRequest, max_gpus: int | None) -> None:
        check_max_gpus(max_gpus, request.cards_a_job)
        limit = re.search(r"MaxArraySize\s*=\s*(\d+)", call_slurm("scontrol", "show", "config"))
        self.request = request
        self.size = min(int(limit[1]), LARGEST_ARRAY) if limit else LARGEST_ARRAY
        max_gpus = min(filter(None, (max_gpus, request.listed)), default=None)
        self.throttle = f"%{max_gpus // request.cards_a_job}" if max_gpus else ""
        if self.size == 0:
            raise UnavailableError(
                "this cluster allows no job arrays", hint="gpuprofile batch inside one job"
            )

    def run(self, jobs: Sequence[Job], journal: Journal, progress: Progress) -> None:
        for start in range(0, len(jobs), self.size):
            _run_array(self.request, jobs[start : start + self.size], self.throttle, journal, progress)


def _run_array(
    request: SlurmRequest, jobs: Sequence[Job], throttle: str, journal: Journal, progress: Progress
) -> None:
    folder = _exchange(journal)
    write_file(folder / "tasks.json", json.dumps({"prefix": request.prefix, "jobs": jobs}).encode())
    task = shlex.join([launcher(), "_task", str(folder)])
    own = [f"--array=0-{len(jobs) - 1}{throttle}", f"--output={str(folder).replace('%', '%%')}/%a.out"]
    command = ["sbatch", "--parsable", "--job-name=gpuprofile", *request.options, *own]
    array = ""
    try:
        with undisturbed():
            reply = call_slurm(*command, environ=request.environ, script=f"#!/bin/sh\nexec {task}\n")
            array = reply.strip().rpartition("\n")[2].partition(";")[0]
            write_file(folder / "array", array.encode())
        progress.waiting(f"submitted {len(jobs)} as Slurm job {array}")
        _follow(array, jobs, journal, progress)
    except BaseException:
        if array:
            with contextlib.suppress(UnavailableError):
                call_slurm("scancel", array)
                (folder / "array").unlink(missing_ok=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)


def _follow(array: str, jobs: Sequence[Job], journal: Journal, progress: Progress) -> None:
    folder = _exchange(journal)
    unstarted, unfinished = set(range(len(jobs))), set(range(len(jobs)))
    began = asked = time.monotonic()
    while unfinished:
        due = time.monotonic() - asked > min(SHORTEST_PAUSE + (asked - began) / 10, LONGEST_PAUSE)
        over = due and not _is_queued(array)
        asked = time.monotonic() if due else asked
        if over:  # writing to the folder makes NFS list it afresh
            write_file(folder / "over", b"")
        present = set(os.listdir(folder))
        for index in sorted(unfinished):
            job = jobs[index]
            if index in unstarted and f"{index}.began" in present:
                unstarted.remove(index)
                progress.started(job, (folder / f"{index}.began").read_text())
            if f"{index}.ended" in present:
                fields = json.loads((folder / f"{index}.ended").read_text())
                result = Result(job, fields["status"], fields["seconds"], fields["cards"])
            elif over:
                result = Result(job, LOST, 0, "slurm")
                with contextlib.suppress(OSError), journal.log_of(job).open("ab") as log:
                    said = (folder / f"{index}.out").read_bytes()
                    log.write(b"gpuprofile: Slurm ended this task.\n" + said)
            else:
                continue
            unfinished.remove(index)
            journal.append(result.line())
            progress.ended(result)
        time.sleep(0.25 if unfinished else 0)


def run_task(exchange: str) -> int:
    """What each task of the array runs."""
    folder, index = Path(exchange), int(os.environ["SLURM_ARRAY_TASK_ID"])
    tasks = json.loads((folder / "tasks.json").read_text())
    job = Job(*tasks["jobs"][index])
    command = tasks["prefix"] + (shell_command(job.command) if isinstance(job.command, str) else job.command)
    cards = os.environ.get("SLURMD_NODENAME", "") + (f" gpu:{os.environ[CUDA]}" if CUDA in os.environ else "")
    write_file(folder / f"{index}.began", cards.encode())
    began = time.monotonic()
    with Journal(folder.parent).log_of(job).open("wb") as log:
        try:
            status = shell_status(subprocess.call(command, stdout=log, stderr=subprocess.STDOUT))
        except OSError as error:
            status = log_unstarted(log, command[0], error)
    write_file(
        folder / f"{index}.ended", Result(job, status, time.monotonic() - began, cards).line().encode()
    )
    return status
