"""The commands that shells and scripts call often, read by hand so that typer is not loaded."""

import os
import sys

from gpuprofile.cli.arguments import UsageError, split_command, split_slurm_options

RUN_USAGE = "gpuprofile run DEVICE -- COMMAND..."


def serve(arguments: list[str]) -> bool:
    """False if the command is left to typer, as is every request for help."""
    name, rest = arguments[0] if arguments else "", arguments[1:]
    if name == "run":
        return run(rest)
    if name == "_sync" and len(rest) == 2:
        from gpuprofile.integrations.prompt import main

        main()
    elif name == "_task" and len(rest) == 1:
        from gpuprofile.jobs.slurm_array import run_task

        sys.exit(run_task(rest[0]))
    elif name == "init" and len(rest) == 1 and not rest[0].startswith("-"):
        init(rest[0])
    elif name == "env":
        words = [
            part for word in rest for part in (word.split("=", 1) if word.startswith("--shell=") else [word])
        ]
        shell = None
        if "--shell" in words[:-1]:
            at = words.index("--shell")
            shell, words = words[at + 1], words[:at] + words[at + 2 :]
        if any(word.startswith("-") and word != "-1" for word in words):
            return False
        env(" ".join(words), shell)
    else:
        return False
    return True


def run(arguments: list[str]) -> bool:
    words, command = split_command(arguments)
    words, slurm_options = split_slurm_options(
        words, {"--slurm": False, "--timeout": True, "--help": False}, 1
    )
    selector: list[str] = []
    timeout, on_slurm = None, False
    while words:
        word = words.pop(0)
        if word in ("--help", "-h"):
            return False
        if word == "--slurm":
            on_slurm = True
        elif word.partition("=")[0] == "--timeout":
            timeout = word.partition("=")[2] or (words.pop(0) if words else "")
        elif word.startswith("-") and word != "-1":
            raise UsageError(f"run has no option {word}", hint="gpuprofile run --help")
        elif not selector or (
            command and selector[0].lower().startswith(("gpu:", "nvidia:", "amd:", "intel:"))
        ):
            selector.append(word)  # an unquoted gpu:RTX 4090 is several words
        else:  # the `--` was left out, or PowerShell took it
            command, words = [word, *words, *(["--", *command] if "--" in arguments else [])], []
    if not selector or not command:
        raise UsageError(f"run needs {'a command' if selector else 'a device and a command'}", hint=RUN_USAGE)
    start(" ".join(selector), command, timeout, slurm_options if on_slurm else None)
    return True


def start(spelling: str, command: list[str], timeout: str | None, slurm_options: list[str] | None) -> None:
    from gpuprofile.startup.helper import Helper

    # The driver's answer is the slowest step, so it is asked for before the rest is even imported.
    early = Helper() if slurm_options is None and spelling.startswith(("auto", "gpu")) else None
    if early:
        early.send("nvml")

    from gpuprofile.hardware.machine import Machine
    from gpuprofile.jobs.run import run
    from gpuprofile.profiles.quantities import parse_duration

    seconds = None if timeout is None else parse_duration(timeout)
    if slurm_options is None:
        run(spelling, command, seconds, Machine(asked=early))

    from gpuprofile.jobs.slurm import run_on_slurm

    run_on_slurm(spelling, command, seconds, slurm_options)


def init(shell: str) -> None:
    from gpuprofile.integrations.shell_hook import hook_script

    _emit(hook_script(shell))


def env(spelling: str, shell: str | None) -> None:
    from gpuprofile.integrations.exports import export_script

    _emit(export_script(spelling, shell))


def _emit(code: str) -> None:
    sys.stdout.buffer.write(os.fsencode(code))
