"""Runs a sweep as Slurm job arrays. Nodes and submitter meet in the sweep's folder, which they must share."""

import contextlib
import json
import os
import re
import shlex
import shutil
import time
from typing import NamedTuple

from gpuprofile.errors import FileError, UnavailableError
from gpuprofile.hook.values import changed
from gpuprofile.jobs.launch.keeper import UNBUFFERED
from gpuprofile.jobs.launch.reaching import reach_for
from gpuprofile.jobs.launch.stopping import undisturbed
from gpuprofile.jobs.records.journal import Journal
from gpuprofile.jobs.records.receipts import Attempt, Ending, Receipt
from gpuprofile.jobs.slurm.request import SlurmRequest, call_slurm
from gpuprofile.jobs.sweep.allocator import check_max_gpus
from gpuprofile.jobs.sweep.shell_lines import shell_command, through_variable
from gpuprofile.jobs.sweep.state import SweepState, Task
from gpuprofile.system.files import read
from gpuprofile.system.writing import write_file, writing

LARGEST_ARRAY = 1000
LOST = 125  # Slurm ended the task before it could report: a time limit, say, or a failed node
SHORTEST_PAUSE, LONGEST_PAUSE = 1, 30  # seconds between questions: the controller is shared
# What a node runs for one job. It needs nothing of ours, so a queued array outlasts an upgrade.
TASK = r"""
cards="$SLURMD_NODENAME${{CUDA_VISIBLE_DEVICES+ gpu:$CUDA_VISIBLE_DEVICES}}"
printf '[%s, {{"": "%s"}}, %s, %s]\n' {job} "$cards" "$(command -p date +%s.%N)" {log_name} >{receipt} || exit
(exec {command}) >>{log} 2>&1
set -- "$?"
[ "$1" -le 128 ] || command -p sleep 1  # if the signal was Slurm's, this shell gets it too, and writes no status
echo "$1 $(command -p date +%s.%N)" >>{receipt}
exit "$1"
"""


class Array(NamedTuple):
    """A job array. One that went to another cluster means nothing to this one."""

    id: str
    cluster: str

    @classmethod
    def named(cls, text: str) -> "Array":
        """As `sbatch --parsable` does: `ID` or `ID;CLUSTER`."""
        number, _, cluster = text.strip().rpartition("\n")[2].partition(";")
        return cls(number, cluster)

    @property
    def where(self) -> list[str]:
        return [f"--clusters={self.cluster}"] if self.cluster else []

    def is_queued(self) -> bool:
        try:
            listed = call_slurm("squeue", *self.where, "--noheader", "--format=%i", f"--jobs={self.id}")
        except UnavailableError as error:
            return "Invalid job id" not in error.message  # a busy controller
        return any(line.strip().startswith(self.id) for line in listed.splitlines())  # and not CLUSTER: NAME


def check_no_array_runs(journal: Journal) -> None:
    """An array goes on after its submitter has been killed."""
    array = Array.named(read(journal.array_folder / "array") or "")
    if array.id and shutil.which("squeue") and array.is_queued():
        raise UnavailableError(
            f"Slurm job {array.id} is still running this sweep",
            hint=" ".join(["wait, or scancel", *array.where, array.id]),
        )


class SlurmSweep:
    """One array at a time, so that --max-gpus and the cluster's job count both hold."""

    def __init__(self, request: SlurmRequest, max_gpus: int | None) -> None:
        check_max_gpus(max_gpus, request.cards_a_job)
        limit = re.search(
            r"MaxArraySize\s*=\s*(\d+)", call_slurm("scontrol", *request.where, "show", "config")
        )
        self.request = request
        self.size = min(int(limit[1]), LARGEST_ARRAY) if limit else LARGEST_ARRAY
        max_gpus = min(filter(None, (max_gpus, request.listed)), default=None)
        self.throttle = f"%{max_gpus // request.cards_a_job}" if max_gpus else ""
        if self.size == 0:
            raise UnavailableError(
                "this cluster allows no job arrays", hint="gpuprofile batch inside one job"
            )

    def run(self, state: SweepState) -> None:
        while state.pending:
            tasks = [state.pending.popleft() for _ in range(min(self.size, len(state.pending)))]
            self._run_array(dict(enumerate(tasks)), state)
            state.take_requests()

    def _script(self, task: Task, state: SweepState) -> str:
        job, log = task.job, state.new_log(task)
        command, variables = shell_command(job.command), dict(job.variables)
        variables |= reach_for(command, changed(self.request.environ, variables))
        prefix = self.request.prefix(command)
        if isinstance(job.command, str):
            command, script = through_variable(command, variables)
            variables |= script
        unset = [word for name, value in variables.items() if value is None for word in ("-u", name)]
        given = [f"{name}={value}" for name, value in variables.items() if value is not None]
        return TASK.format(
            job=shlex.quote(json.dumps(job[:3])),
            receipt=shlex.quote(str(state.new_receipt(task).path)),
            command=shlex.join([*(["env", *unset, *given] if variables else []), *prefix, *command]),
            log=shlex.quote(state.path_of(log)),
            log_name=shlex.quote(json.dumps(log)),
        )

    def _run_array(self, tasks: dict[int, Task], state: SweepState) -> None:
        folder = state.journal.array_folder
        with writing(folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            state.journal.receipts.mkdir(0o700, exist_ok=True)
            for index, task in tasks.items():
                (folder / f"{index}.sh").write_bytes(os.fsencode(self._script(task, state)))
        script = f'#!/bin/sh\n. {shlex.quote(str(folder))}/"$SLURM_ARRAY_TASK_ID.sh"\n'
        command = ["sbatch", "--parsable", "--job-name=gpuprofile", *self.request.options]
        command += [f"--array=0-{len(tasks) - 1}{self.throttle}"]
        command += [f"--output={str(folder).replace('%', '%%')}/%a.out"]
        array = None
        try:
            with undisturbed():
                reply = call_slurm(*command, environ=UNBUFFERED | self.request.environ, script=script)
                array = Array.named(reply)
                with contextlib.suppress(FileError):  # only a later --resume would miss it
                    write_file(folder / "array", reply.encode())
            state.waiting(f"submitted {len(tasks)} as Slurm job {array.id}")
            _follow(array, tasks, state)
        except KeyboardInterrupt:
            if array:
                with contextlib.suppress(UnavailableError):
                    call_slurm("scancel", *array.where, array.id)
                    (folder / "array").unlink(missing_ok=True)
                    state.abandon()
            raise
        state.journal.catch_up()
        shutil.rmtree(folder, ignore_errors=True)


def _follow(array: Array, unfinished: dict[int, Task], state: SweepState) -> None:
    began = asked = time.monotonic()
    while unfinished:
        time.sleep(SHORTEST_PAUSE)
        state.take_requests()
        due = time.monotonic() - asked > min(SHORTEST_PAUSE + (asked - began) / 10, LONGEST_PAUSE)
        asked = time.monotonic() if due else asked
        try:
            if unwanted := [f"{array.id}_{index}" for index, task in unfinished.items() if task.is_unwanted]:
                call_slurm("scancel", *array.where, *([array.id] if state.is_cancelled else unwanted))
            _take_receipts(unfinished, due and not array.is_queued(), state)
        except (FileError, UnavailableError, OSError) as error:
            state.hindered(error)


def _take_receipts(unfinished: dict[int, Task], is_over: bool, state: SweepState) -> None:
    state.journal.receipts.mkdir(0o700, parents=True, exist_ok=True)
    if is_over:  # writing to the folder makes NFS list it afresh
        (state.journal.receipts / "over").touch()
        (state.journal.receipts / "over").unlink()
    present = set(os.listdir(state.journal.receipts))
    for index, task in list(unfinished.items()):
        receipt = state.running.get(task) or state.new_receipt(task)
        if task not in state.running and receipt.job_id in present and receipt.is_issued():
            state.started(task, receipt)
        ending = receipt.written_ending() if task in state.running and receipt.job_id in present else Ending()
        if ending.status is None and is_over and not task.is_unwanted:
            ending = _lose(task, index, receipt, state)
        if ending.status is not None or task.is_unwanted:
            with undisturbed():
                state.finish(unfinished.pop(index), receipt, ending)


def _lose(task: Task, index: int, receipt: Receipt, state: SweepState) -> Ending:
    if task not in state.running:
        receipt.attempt = Attempt(task.job, {"": "slurm"}, time.time(), state.new_log(task))
        state.started(task, receipt)
    with contextlib.suppress(OSError), open(state.path_of(receipt.attempt.log), "ab") as log:
        log.write(b"gpuprofile: Slurm ended this task.\n")
        log.write((state.journal.array_folder / f"{index}.out").read_bytes())
    return Ending(LOST)
