"""Turns a profile into a Slurm request. Slurm picks the cards, so this machine's driver is never asked."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from typing import NoReturn

from gpuprofile.errors import UnavailableError
from gpuprofile.hardware.machine import Machine
from gpuprofile.jobs.run import become
from gpuprofile.profiles.selectors import Selector
from gpuprofile.selection.matching import name_matches
from gpuprofile.selection.requests import changed
from gpuprofile.selection.resolver import Resolver, selector_of
from gpuprofile.selection.sources import Sources, files_here
from gpuprofile.startup import CUDA, STATE, say
from gpuprofile.startup.record import read_record, write_record
from gpuprofile.startup.rules import decide

GPU_OPTIONS = ("--gres", "--gpus", "-G")


def call_slurm(*command: str, environ: dict[str, str] | None = None, script: str = "") -> str:
    if not shutil.which(command[0]):
        raise UnavailableError(
            f"{command[0]} is not on PATH", hint="run this on the cluster, or leave out --slurm"
        )
    done = subprocess.run(
        command, input=script, capture_output=True, text=True, errors="surrogateescape", env=environ
    )
    if done.returncode:
        raise UnavailableError(
            f"{command[0]} refused: {'; '.join(done.stderr.strip().splitlines())}", hint="sinfo"
        )
    return done.stdout


class SlurmRequest:
    """`options` and `environ` are for srun or sbatch, and `prefix` goes before the command."""

    def __init__(self, spelling: str, user_options: Sequence[str]) -> None:
        sources = Sources(files_here())
        resolver = Resolver(sources, Machine())
        plan = resolver.plan(sources.spelled("run", spelling), {}, with_device=False)
        self.selector = selector_of(plan["choice"])
        self.cards_a_job = (
            self.selector.number if self.selector.kind == "auto" else max(len(self.selector.items), 1)
        )
        own_request = any(option.startswith(GPU_OPTIONS) for option in user_options)
        self.options = [*([] if own_request else self._gres(self.selector)), *user_options]
        # Slurm removes the mask of a job with no GPU, which hides nothing unless the node confines devices.
        self.prefix = ["env", f"{CUDA}=-1"] if self.selector.kind == "cpu" and not own_request else []
        # With the variable, hooked Pythons in the job apply the profile's other keys.
        environ = {**os.environ, "GPUPROFILE": spelling}
        outcome = decide(
            environ, lambda q: resolver.ask(q) if q[0] == "slurm" else {"plans": [plan]}, spelling
        )
        self.environ = changed(environ, outcome["changes"])
        unheld = {key: value for key, value in read_record(self.environ[STATE]).items() if key != "hold"}
        self.environ[STATE] = write_record(unheld) or ""

    def _gres(self, selector: Selector) -> list[str]:
        if selector.kind in ("cpu", "unmanaged"):
            return []
        if selector.kind == "name":
            return [f"--gres=gpu:{_gpu_type(selector)}:1"]
        if selector.kind != "auto":
            say(f"Slurm chooses the cards, so {selector} asks it for {self.cards_a_job}")
        return [f"--gres=gpu:{self.cards_a_job}"]


def _gpu_type(selector: Selector) -> str:
    """Each site names its own types."""
    types = sorted(set(re.findall(r"gpu:([^:,\s(]+):\d", call_slurm("sinfo", "--noheader", "--format=%G"))))
    fitting = [name for name in types if name_matches(selector.items[0], name)]
    if len(fitting) != 1:
        known = f"its GPU types are {', '.join(types)}" if types else "it names no GPU types"
        raise UnavailableError(f"{selector} is not one type on this cluster: {known}", hint="auto, or --gres")
    return str(fitting[0])


def run_on_slurm(
    spelling: str, command: Sequence[str], timeout: float | None, options: Sequence[str]
) -> NoReturn:
    request = SlurmRequest(spelling, options)
    call_slurm("srun", "--version")
    patience = [] if timeout is None else [f"--immediate={max(round(timeout), 1)}"]
    become(["srun", *patience, *request.options, *request.prefix, *command], request.environ)
