"""How a command declares what it takes. Parsing, help and completion all read these declarations."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from gpuprofile.profiles.keys import PROFILE_KEYS

# What a word can be completed with: devices, profiles' names, or some fixed words.
Offer = Literal["devices", "profiles"] | tuple[str, ...]


class Parameter(NamedTuple):
    """`settings` are those of argparse's `add_argument`."""

    names: tuple[str, ...]
    settings: dict[str, Any]
    offer: Offer = ()

    @property
    def is_option(self) -> bool:
        return self.names[0].startswith("-")

    @property
    def takes_value(self) -> bool:
        return "metavar" in self.settings

    @property
    def dest(self) -> str:
        """The name that the command's function gets it by."""
        return self.settings.get("dest") or max(self.names, key=len).lstrip("-").replace("-", "_")

    @property
    def key(self) -> str | None:
        """The profile key that it gives."""
        dest = self.settings.get("dest")
        return dest if dest in PROFILE_KEYS else None


class Command(NamedTuple):
    """`function` gets each parameter by name, but profile keys together as `keys`. Its docstring is the help."""

    function: Callable[..., None]
    parameters: tuple[Parameter, ...]

    @property
    def options(self) -> dict[str, Parameter]:
        return {name: one for one in self.parameters if one.is_option for name in one.names}


def takes(*parameters: Parameter) -> Callable[[Callable[..., None]], Command]:
    return lambda function: Command(function, parameters)


def argument(name: str, help: str, offer: Offer = (), **settings: Any) -> Parameter:
    return Parameter((name,), {"metavar": name.upper(), "help": help, **settings}, offer)


def option(name: str, metavar: str, help: str, offer: Offer = (), **settings: Any) -> Parameter:
    return Parameter((name,), {"metavar": metavar, "help": help, **settings}, offer)


def repeated(name: str, metavar: str, help: str, offer: Offer = (), **settings: Any) -> Parameter:
    """An option that gives a list."""
    return option(name, metavar, help, offer, action="append", default=[], **settings)


def flag(names: str, help: str, **settings: Any) -> Parameter:
    return Parameter(tuple(names.split()), {"action": "store_true", "help": help, **settings})


def number(least: int, most: int) -> Callable[[str], int]:
    """An option's `type`."""

    def read(text: str) -> int:
        from argparse import ArgumentTypeError

        if not (text.strip().isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise ArgumentTypeError(f"{text[:20]!r} is not a whole number from {least} to {most}")
        return int(text)

    return read


def key_options(*names: str) -> list[Parameter]:
    """The options for some profile keys, or for all that have one."""
    options = []
    for name in names or [name for name, key in PROFILE_KEYS.items() if key.help]:
        key, word = PROFILE_KEYS[name], name.replace("_", "-")
        if key.metavar:
            options.append(option(f"--{word}", key.metavar, key.help, dest=name))
        else:
            options.append(flag(f"--{word}", key.help, dest=name, default=None))
            options.append(
                flag(f"--no-{word}", "Turn that off.", dest=name, default=None, action="store_false")
            )
    return options


DEVICE_HELP = (
    "cpu, gpu, gpu:0, gpu:0,1, 'gpu:RTX 4090', gpu:fastest, gpu:largest, gpu:16GiB+, gpu:headless, auto,"
    " auto:2, unmanaged, or a profile's name. Join several with 'or' for the first that this machine has."
)
DEVICE = argument("device", DEVICE_HELP, "devices")
# A list, so that an unquoted gpu:RTX 4090 works.
DEVICE_WORDS = argument("device", DEVICE_HELP, "devices", nargs="*")
JSON = flag("--json", "Print one JSON object.", dest="as_json")
HOST_PATTERN = option("--host", "PATTERN", "Only on hosts that match, such as 'lab-*'.")
UNSET = repeated("--unset", "KEY", "Remove a key, such as memory or env.NAME.", (*PROFILE_KEYS, "env"))
FORCE = flag("--force", "Store it even if this machine has no such card.")
CLEAR = flag("--clear", "Take the choice back.")

# argparse never sees these words. COMMAND gives `command`, a list.
# SLURM gives `slurm`: the options that are not ours, or None without --slurm.
COMMAND = argument("command", "After --: the program and its arguments.", nargs="*", metavar="-- COMMAND")
SLURM = flag("--slurm", "Submit to Slurm. Options that are not ours are passed on.")
