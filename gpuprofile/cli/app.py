"""The typer application: every command, in the order of the help screen."""

import os
from importlib import import_module
from typing import Annotated

import typer

import gpuprofile
from gpuprofile.cli import quick
from gpuprofile.cli.arguments import spell_out_cpu, split_command, split_slurm_options
from gpuprofile.cli.options import AsJson, Device, OneDevice, Slurm, Timeout

app = typer.Typer(
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
)


@app.callback(invoke_without_command=True)
def top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    as_json: AsJson = False,
) -> None:
    """Say once which GPU to use, and every program obeys. Start with: gpuprofile set default gpu:0"""
    if version:
        print(f"gpuprofile {gpuprofile.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        from gpuprofile.cli.status import status

        status(as_json)


def run(
    device: OneDevice,
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")
    ],
    timeout: Timeout = None,
    slurm: Slurm = False,
) -> None:
    """Run one command on a device: run cpu -- python train.py"""
    quick.start(device, command, timeout, [] if slurm else None)


def env(
    device: Device = None,
    shell: Annotated[str | None, typer.Option(help="bash, zsh, sh, fish, pwsh, tcsh, cmd or dotenv.")] = None,
) -> None:
    """Print the variables, for a shell with no hook: eval "$(gpuprofile env cpu)" """
    quick.env(" ".join(device or []), shell)


def init(shell: Annotated[str, typer.Argument(help="bash, zsh, fish or pwsh.")]) -> None:
    """Print the shell hook, for an rc file. setup does this for you."""
    quick.init(shell)


# Each command's module in this package, and its function there.
PANELS = {
    "Choose": {
        "set": "choose.set_profile",
        "use": "choose.use",
        "shell": "choose.shell",
        "list": "listing.list_profiles",
        "remove": "choose.remove",
    },
    "Look": {"status": "status.status", "devices": "devices.devices", "doctor": "doctor.doctor"},
    "Run": {"run": "app.run", "batch": "batch.batch", "compare": "compare.compare"},
    "Reach every program": {"setup": "setup.setup", "env": "app.env", "init": "app.init"},
}


def _register(typed: str) -> None:
    """Load the command that was typed. Only help, completion and a mistake need them all."""
    known = (
        any(typed in commands for commands in PANELS.values()) and "_GPUPROFILE_COMPLETE" not in os.environ
    )
    for panel, commands in PANELS.items():
        for name, place in commands.items():
            if name == typed or not known:
                module, _, function = place.partition(".")
                app.command(name, rich_help_panel=panel)(
                    getattr(import_module(f"gpuprofile.cli.{module}"), function)
                )


def serve(arguments: list[str]) -> None:
    """`batch` and `compare` find the user's command and Slurm's options in the context's `obj`."""
    if len(arguments) > 1 and arguments[0] == "--json":
        arguments = [arguments[1], "--json", *arguments[2:]]
    command: list[str] = []
    slurm_options: list[str] = []
    if arguments[:1] in (["batch"], ["compare"]):
        arguments, command = split_command(arguments)
    if arguments[:1] == ["batch"]:
        from gpuprofile.cli.batch import OWN_OPTIONS

        arguments, slurm_options = split_slurm_options(arguments, OWN_OPTIONS, 2 if command else 3)
    _register(arguments[0] if arguments else "status")
    app(spell_out_cpu(arguments), prog_name="gpuprofile", obj=(command, slurm_options))
