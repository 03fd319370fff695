"""Arguments and options that several commands share."""

from typing import Annotated

import typer

from gpuprofile.hardware.machine import Machine
from gpuprofile.selection.sources import Sources, files_here

COMPLETION_PATIENCE = 1.0


def complete_profile(incomplete: str) -> list[str]:
    return [name for name in Sources(files_here()).names() if name.startswith(incomplete)]


def complete_device(incomplete: str) -> list[str]:
    with Machine(COMPLETION_PATIENCE) as machine:
        cards = [card.label for card in machine.inventory.cards if card.usable]
    selectors = ["cpu", "gpu", *cards, "auto", "unmanaged"]
    return complete_profile(incomplete) + [word for word in selectors if word.startswith(incomplete)]


DEVICE_HELP = "cpu, gpu, gpu:0, gpu:0,1, 'gpu:RTX 4090', auto, auto:2, unmanaged, or a profile's name."

# A list, so that an unquoted gpu:RTX 4090 works.
Device = Annotated[
    list[str] | None,
    typer.Argument(metavar="DEVICE", help=DEVICE_HELP, autocompletion=complete_device, show_default=False),
]
OneDevice = Annotated[str, typer.Argument(metavar="DEVICE", help=DEVICE_HELP, autocompletion=complete_device)]
Name = Annotated[str, typer.Argument(help="The profile's name.", autocompletion=complete_profile)]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Force = Annotated[bool, typer.Option("--force", help="Store it even if this machine has no such card.")]
Host = Annotated[
    str | None, typer.Option(metavar="PATTERN", help="Only on hosts that match, such as 'lab-*'.")
]
System = Annotated[bool, typer.Option("--system", help="In the store for all users.")]
Slurm = Annotated[
    bool, typer.Option("--slurm", help="Submit to Slurm. Options that are not ours are passed on.")
]
Memory = Annotated[str | None, typer.Option(metavar="AMOUNT", help="growth, a share such as 80%, or 4GiB.")]
Require = Annotated[
    bool | None,
    typer.Option("--require/--no-require", help="Stop rather than run on the CPU.", show_default=False),
]
Timeout = Annotated[str | None, typer.Option(metavar="TIME", help="How long auto may wait, such as 2h.")]
Unset = Annotated[
    list[str] | None, typer.Option(metavar="KEY", help="Remove a key, such as memory or env.NAME.")
]
