"""Reads a command's words with argparse, after setting apart those for Slurm and for the user's program."""

import os
import re
from typing import Any, NoReturn

from gpuprofile.cli.parameters import COMMAND, SLURM, Command
from gpuprofile.errors import UsageError, nearest, quoted

SLURM_SWITCHES = (
    " -E -H -I -K -O -Q -W -X -Z -k -l -s -u -v --contiguous --exact --exclusive --get-user-env --hold"
    " --ignore-pbs --immediate --kill-on-bad-exit --label --multi-prog --nice --no-kill --no-requeue"
    " --overcommit --overlap --oversubscribe --preserve-env --propagate --pty --quiet --quit-on-interrupt"
    " --reboot --requeue --spread-job --test-only --unbuffered --use-min-nodes --verbose --wait --x11 "
)


def parse(name: str, command: Command, words: list[str]) -> dict[str, Any]:
    """The keyword arguments for the command's function."""
    program: list[str] = []
    if COMMAND in command.parameters and "--" in words:
        words, program = words[: words.index("--")], words[words.index("--") + 1 :]
    slurm_options = None
    is_for_slurm = SLURM in command.parameters and "--slurm" in words
    if name == "run" and not is_for_slurm:
        words, program = _split_unmarked_program(words, command, program)
    first = 1 if name == "set" else 0  # the profile's name is no part of a list
    words = [*words[:first], *_join_alternatives(words[first:])]
    if is_for_slurm:
        words, slurm_options = _split_slurm_options(words, command, 1 if program else 2)
    values = by_place(command, words) or by_argparse(name, command, words)
    if COMMAND in command.parameters:
        values["command"] = program
    if SLURM in command.parameters:
        values["slurm"] = slurm_options
    if keys := {one.key for one in command.parameters if one.key}:
        given = {key: values.pop(key) for key in list(values) if key in keys}
        values["keys"] = {key: value for key, value in given.items() if value is not None}
    return values


def by_argparse(name: str, command: Command, words: list[str]) -> dict[str, Any]:
    from gpuprofile.cli.parser import Parser

    parsed, extra = Parser(name, command).parse_known_intermixed_args(words)
    for word in [*filter(_is_option, extra), *extra, *getattr(parsed, "command", ())]:
        _refuse(name, command, word)
    return vars(parsed)


def by_place(command: Command, words: list[str]) -> dict[str, Any] | None:
    """What argparse would give for words that hold no option. It takes a tenth of a quick command's time."""
    values: dict[str, Any] = {}
    left = words
    if any(map(_is_option, words)):
        return None
    for one in command.parameters:
        if one.is_option:
            values[one.dest] = one.settings.get("default", None if one.takes_value else False)
        elif one.settings.get("nargs") == "*" and not (left and one == COMMAND):
            values[one.dest], left = left, []
        elif "nargs" not in one.settings and left:
            values[one.dest], *left = left
        else:
            return None
    return None if left else values


def _refuse(name: str, command: Command, word: str) -> NoReturn:
    if not _is_option(word):
        raise UsageError(f"{name} does not expect {quoted(word)}", hint=f"gpuprofile {name} --help")
    meant = nearest(word.partition("=")[0], command.options)
    if (name, word) == ("set", "--clear"):  # as `use` and `shell` have it
        meant = "gpuprofile remove default, or another profile's name"
    raise UsageError(f"{name} has no option {word}", hint=meant or f"gpuprofile {name} --help")


def _is_option(word: str) -> bool:
    return word.startswith("-") and word not in ("-", "-1")


def _join_alternatives(words: list[str]) -> list[str]:
    """Makes one word of an unquoted `gpu:0 or cpu`."""
    joined: list[str] = []
    for word in words:
        is_linked = joined and (word.lower() == "or" or joined[-1].lower().endswith(" or"))
        if is_linked and not _is_option(joined[-1]) and not _is_option(word):
            joined[-1] += f" {word}"
        else:
            joined.append(word)
    return joined


def _split_slurm_options(words: list[str], command: Command, positionals: int) -> tuple[list[str], list[str]]:
    """Our own words, and those for Slurm: every option that is not one of our long ones.

    After `--slurm`, profile keys but `--timeout` are Slurm's too: a site's plug-in may have such an option.
    """
    ours: list[str] = []
    theirs: list[str] = []
    rest = iter(words)
    for word in rest:
        name = word.partition("=")[0]
        own = command.options.get(name) if word.startswith("--") else None
        if own and own.key not in (None, "timeout") and "--slurm" in ours:
            own = None
        if own or word == "--help":
            side, wants_value = ours, own is not None and own.takes_value
        elif _is_option(word):
            is_joined = not word.startswith("--") and len(word) > 2  # as in -c4
            side, wants_value = theirs, not is_joined and f" {word} " not in SLURM_SWITCHES
        else:
            side, wants_value = ours if positionals > 0 else theirs, False
            positionals -= 1
        side.append(word)
        if wants_value and name == word:
            side += [value for value in [next(rest, None)] if value is not None]
    return ours, theirs


def _split_unmarked_program(
    words: list[str], command: Command, program: list[str]
) -> tuple[list[str], list[str]]:
    """For `run`, where the `--` may be left out, or PowerShell took it: the program follows the device."""
    entry = ""  # the device's last alternative so far
    for at, word in enumerate(words):
        before = command.options.get(words[at - 1]) if at else None
        if _is_option(word) or (before and before.takes_value):
            continue
        if entry and word.lower() == "or":
            entry = ""
        elif not entry or (program and _goes_on(entry, word)):
            entry = f"{entry} {word}".lstrip()
        else:
            return words[:at], [*words[at:], "--", *program] if program else words[at:]
    return words, program


def _goes_on(selector: str, word: str) -> bool:
    """An unquoted `gpu:RTX 4090` is several words, but `gpu:0 echo a -- b` is a device and a program."""
    if not re.match(r"(?i)(gpu|nvidia|amd|intel):", selector) or os.sep in word:
        return False
    if re.fullmatch(r"\w+:[0-9]{1,2}([,-][0-9]+)*", selector) and re.fullmatch(r"[^\W\d][\w.-]*", word):
        return False
    return not any(os.path.isfile(os.path.join(folder, word)) for folder in os.get_exec_path())
