"""The typer application: every command, in the order of the help screen."""

from typing import Annotated, Any

import typer

import gpuprofile
from gpuprofile.cli import batch, choose, compare, devices, doctor, listing, quick, setup, status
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
        status.status(as_json)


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


PANELS: dict[str, dict[str, Any]] = {
    "Choose": {
        "set": choose.set_profile,
        "use": choose.use,
        "shell": choose.shell,
        "list": listing.list_profiles,
        "remove": choose.remove,
    },
    "Look": {"status": status.status, "devices": devices.devices, "doctor": doctor.doctor},
    "Run": {"run": run, "batch": batch.batch, "compare": compare.compare},
    "Reach every program": {"setup": setup.setup, "env": env, "init": init},
}
for panel, commands in PANELS.items():
    for name, function in commands.items():
        app.command(name, rich_help_panel=panel)(function)


def serve(arguments: list[str]) -> None:
    """`batch` and `compare` find the user's command and Slurm's options in the context's `obj`."""
    if len(arguments) > 1 and arguments[0] == "--json":
        arguments = [arguments[1], "--json", *arguments[2:]]
    command: list[str] = []
    slurm_options: list[str] = []
    if arguments[:1] in (["batch"], ["compare"]):
        arguments, command = split_command(arguments)
    if arguments[:1] == ["batch"]:
        arguments, slurm_options = split_slurm_options(arguments, batch.OWN_OPTIONS, 2 if command else 3)
    app(spell_out_cpu(arguments), prog_name="gpuprofile", obj=(command, slurm_options))
