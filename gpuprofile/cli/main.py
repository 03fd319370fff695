"""The entry point. `run`, `env` and `init` are served without typer; every error is reported here."""

import os
import sys

from gpuprofile.errors import FileError, GpuProfileError, SelectorError
from gpuprofile.startup.text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def report(error: GpuProfileError, label: str = "error") -> None:
    lines = [f"{label}: {error.message}"]
    lines += (
        [f"  {'in' if isinstance(error, FileError) else 'set by'} {error.origin}"] if error.origin else []
    )
    lines += [f"  try: {error.hint}"] if error.hint else []
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def _serve(arguments: list[str]) -> None:
    from gpuprofile.cli import quick

    try:
        if not quick.serve(arguments):
            from gpuprofile.cli.app import serve

            serve(arguments)
    finally:  # typer ends with SystemExit, and a closed pipe must be met before Python's own last flush
        sys.stdout.flush()


def main() -> "NoReturn":
    arguments = sys.argv[1:]
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # it was closed
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    try:
        _serve(arguments)
        status = 0
    except GpuProfileError as error:
        report(error)
        usual = 2 if isinstance(error, SelectorError) else 1
        if arguments[:1] == ["run"]:
            usual = getattr(error, "run_status", 125)
        status = getattr(error, "status", usual)
    except KeyboardInterrupt:
        status = 130
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush fails too
        status = 0 if isinstance(error, BrokenPipeError) else 125 if arguments[:1] == ["run"] else 1
        if status:  # a closed pipe's reader has what it wanted
            origin = None if error.filename is None else str(error.filename)
            report(
                FileError(error.strerror or str(error), origin=origin, hint="mend that and run this again")
            )
    sys.exit(status)
