"""A command's argparse parser, made from its declaration."""

import argparse
from typing import NoReturn

from gpuprofile.cli.parameters import Command
from gpuprofile.errors import UsageError


class Parser(argparse.ArgumentParser):
    def __init__(self, name: str, command: Command) -> None:
        places = [one.settings for one in command.parameters if not one.is_option]
        shown = [f"[{one['metavar']}]" if "nargs" in one else one["metavar"] for one in places]
        super().__init__(
            prog=f"gpuprofile {name}",
            usage=" ".join(["%(prog)s [OPTIONS]", *shown]),
            description=command.function.__doc__,
            allow_abbrev=False,
            # Given no width, argparse imports shutil to ask for the terminal's, even when it prints nothing.
            formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=28, width=80),
        )
        for one in command.parameters:
            self.add_argument(*one.names, **{**one.settings, "help": one.settings["help"].replace("%", "%%")})

    def error(self, message: str) -> NoReturn:
        raise UsageError(message.removeprefix("argument "), hint=f"{self.prog} --help")
