"""Turns a profile into a Slurm request. Slurm picks the cards, so this machine's driver is never asked."""

import math
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NoReturn

from gpuprofile.errors import UnavailableError
from gpuprofile.hardware.machine import Machine
from gpuprofile.hook import CUDA, STATE, flow
from gpuprofile.hook.formats import read_record, write_record
from gpuprofile.hook.rules import decide
from gpuprofile.hook.text import say
from gpuprofile.hook.values import Answer, changed
from gpuprofile.jobs.launch.detach import RunOptions, attend
from gpuprofile.jobs.launch.launcher import Ready, become, options_for_inner_run
from gpuprofile.jobs.launch.reaching import may_start_a_container, reach_for
from gpuprofile.profiles.keys import parse_keys
from gpuprofile.profiles.selectors import Selector
from gpuprofile.selection.matching import name_matches
from gpuprofile.selection.resolver import Resolver, selector_of
from gpuprofile.selection.sources import Sources, files_here
from gpuprofile.setup.launcher import launcher


def _check_installed(program: str) -> None:
    if not shutil.which(program):
        raise UnavailableError(
            f"{program} is not on PATH", hint="run this on the cluster, or leave out --slurm"
        )


def call_slurm(*command: str, environ: dict[str, str] | None = None, script: str = "") -> str:
    _check_installed(command[0])
    if environ is None:  # the user's filters, such as SQUEUE_STATES, would hide our jobs from us
        filters = ("SQUEUE_", "SCANCEL_", "SINFO_")
        environ = {name: value for name, value in os.environ.items() if not name.startswith(filters)}
    done = subprocess.run(
        command, input=script, capture_output=True, text=True, errors="surrogateescape", env=environ
    )
    if done.returncode:
        reason = "; ".join(done.stderr.strip().splitlines())
        raise UnavailableError(
            f"{command[0]} refused: {reason}", hint="sinfo -o '%P %G', to see what there is"
        )
    return done.stdout


class SlurmRequest:
    """`options` and `environ` are for srun or sbatch."""

    def __init__(
        self, spelling: str, keys: Mapping[str, object], user_options: Sequence[str], as_pool: bool = False
    ) -> None:
        """`as_pool` is for a sweep, where a fixed selection means one card a job."""
        sources, given = Sources(files_here()), parse_keys(keys)
        resolver = Resolver(sources, Machine())
        plan = resolver.plan(sources.spelled("run", spelling, given), with_device=False)
        self.selector = selector_of(plan.choice)
        self.timeout = plan.choice.timeout
        self.listed = len(self.selector.items) if self.selector.kind == "cards" else None
        self.cards_a_job = self.selector.number if as_pool else self.listed or self.selector.number
        gres = _listed("--gres", user_options)
        tres = [
            item for name in ("--tres-per-task", "--tres-per-job") for item in _listed(name, user_options)
        ]
        own_request = any(option.startswith(("--gpus", "-G")) for option in user_options) or any(
            re.match(r"(gres[/:])?(gpu|shard|mps|none)\b", item) for item in gres + tres
        )
        clusters = _listed("--clusters", user_options) or _listed("-M", user_options)
        self.where = [f"--clusters={clusters[0]}"] if clusters else []  # scontrol takes no more than one
        ours = [] if own_request else self._gres(self.selector)
        # Slurm reads only the last --gres.
        self.options = [*user_options, *([f"--gres={','.join(ours + gres)}"] if ours else [])]
        # Slurm removes the mask of a job with no GPU, which hides nothing unless the node confines devices.
        self._hiding = ["env", f"{CUDA}=-1"] if self.selector.kind == "cpu" and not own_request else []
        self._inner_options = options_for_inner_run(given)
        for name in sorted(given.keys() & {"pool", "min_free", "jobs_per_gpu"}):
            say(f"Slurm chooses the cards, so --{name.replace('_', '-')} does not apply")
        # With the variable, Pythons in the job apply the profile's other keys.
        environ = {**os.environ, "GPUPROFILE": spelling}
        outcome = decide(flow.read(environ, resolver, spelling), Answer([plan]), os.getpid())
        self.environ = changed(environ, outcome.changes)
        self.environ[STATE] = write_record(read_record(self.environ).replace(hold=None)) or ""

    def prefix(self, command: Sequence[str]) -> list[str]:
        """What goes before the command on its node. Only a `run` there can hand a container the job's cards."""
        if self._inner_options or (
            self.selector.kind != "unmanaged" and may_start_a_container(command, self.environ)
        ):
            return [*self._hiding, launcher(), "run", *self._inner_options, "--"]
        return self._hiding

    def _gres(self, selector: Selector) -> list[str]:
        if selector.kind in ("cpu", "unmanaged"):
            return []
        if selector.kind == "name":
            return [f"gpu:{_gpu_type(selector, self.where)}:1"]
        if selector.kind != "auto":
            say(f"Slurm chooses the cards, so {selector} asks it for {self.cards_a_job} a job")
        return [f"gpu:{self.cards_a_job}"]


def _listed(name: str, options: Sequence[str]) -> list[str]:
    """The items of the last of the user's options of this name."""
    start = f"{name}=" if name.startswith("--") else name
    joined = [start + value if option == name else option for option, value in pairwise([*options, ""])]
    values = [option.removeprefix(start) for option in joined if option.startswith(start)]
    return values[-1].split(",") if values else []


def _gpu_type(selector: Selector, where: Sequence[str]) -> str:
    """Each site names its own types."""
    listed = call_slurm("sinfo", *where, "--noheader", "--format=%G")
    types = sorted(set(re.findall(r"gpu:([^:,\s(]+):\d", listed)))
    fitting = [name for name in types if name_matches(selector.items[0], name)]
    if len(fitting) != 1:
        known = f"its GPU types are {', '.join(types)}" if types else "it names no GPU types"
        raise UnavailableError(f"{selector} is not one type on this cluster: {known}", hint="auto, or --gres")
    return str(fitting[0])


def time_option(limit: float | None) -> list[str]:
    """Slurm sees to a time limit itself, in whole minutes."""
    return [f"--time={math.ceil(limit / 60)}"] if limit else []


def run_on_slurm(
    spelling: str,
    keys: Mapping[str, object],
    command: Sequence[str],
    options: Sequence[str],
    ours: RunOptions,
) -> NoReturn:
    _check_installed("srun")
    request = SlurmRequest(spelling, keys, [*time_option(ours.time_limit), *options])
    patience = [] if request.timeout is None else [f"--immediate={max(round(request.timeout), 1)}"]
    srun = ["srun", *patience, *request.options, *request.prefix(command), *command]
    request.environ |= reach_for(command, request.environ)
    if ours.detach or ours.name:
        attend(command, lambda job: Ready(srun, request.environ, ["slurm"]), ours._replace(time_limit=None))
    become(srun, request.environ)
