"""`run`: one command on a device."""

from typing import Any

from gpuprofile.cli.parameters import COMMAND, DEVICE_WORDS, SLURM, flag, key_options, takes
from gpuprofile.errors import UsageError
from gpuprofile.profiles.quantities import parse_duration
from gpuprofile.startup.helper import Helper

DETACH = flag("--detach", "Go on in the background, and print an id for jobs, logs and cancel.")


@takes(DEVICE_WORDS, COMMAND, DETACH, *key_options("timeout"), SLURM)
def run(
    device: list[str], command: list[str], detach: bool, keys: dict[str, Any], slurm: list[str] | None
) -> None:
    """Run one command on a device: run cpu -- python train.py"""
    if not device or not command:
        needs = "a command" if device else "a device and a command"
        raise UsageError(f"run needs {needs}", hint="gpuprofile run DEVICE -- COMMAND...")
    spelling = " ".join(device)
    timeout = parse_duration(keys["timeout"]) if "timeout" in keys else None
    if slurm is not None:
        from gpuprofile.jobs.slurm import run_on_slurm

        run_on_slurm(spelling, command, timeout, slurm, detach)

    # The driver's answer is the slowest step, so it is asked for before the rest is even imported.
    early = Helper() if spelling.startswith(("auto", "gpu")) else None
    if early:
        early.send("nvml")

    from gpuprofile.hardware.machine import Machine
    from gpuprofile.jobs import run as job

    job.run(spelling, command, timeout, Machine(asked=early), detach)
