"""`set`, `remove`, `use` and `shell`: the commands that change what is in force."""

import contextlib
import os
import shlex
from typing import Any

from gpuprofile.cli.output import tell, warn
from gpuprofile.cli.parameters import DEVICE_WORDS, HOST_PATTERN, argument, flag, key_options, repeated, takes
from gpuprofile.cli.status import headline, report_problems
from gpuprofile.doctor.old_cards import too_old_warnings
from gpuprofile.errors import FileError, SelectorError, UsageError, nearest, quoted
from gpuprofile.hardware.cards import Card
from gpuprofile.hardware.machine import Machine
from gpuprofile.integrations import discovery, live_shell, login, pins
from gpuprofile.profiles.editing import keys_after, read_updates, remove_profile, save_choice, save_profile
from gpuprofile.profiles.keys import PROFILE_KEYS
from gpuprofile.profiles.selectors import parse_name
from gpuprofile.profiles.store import Store, WrittenProfile, host_matches, read_choice_file
from gpuprofile.selection.checking import check_keys
from gpuprofile.selection.situation import Situation, checked_spelling
from gpuprofile.selection.sources import Sources, files_here, outranks, store_path
from gpuprofile.startup import HOST, PIN_FILE, PROJECT_FILE, read_file
from gpuprofile.textfile import tilde

NAME = argument("name", "The profile's name.", "profiles")
UNSET = repeated("--unset", "KEY", "Remove a key, such as memory or env.NAME.", (*PROFILE_KEYS, "env"))
SYSTEM = flag("--system", "In the store for all users.")
FORCE = flag("--force", "Store it even if this machine has no such card.")
CLEAR = flag("--clear", "Take the choice back.")


@takes(
    NAME,
    DEVICE_WORDS,
    *key_options(),
    repeated("--env", "NAME=VALUE", "A variable to export."),
    UNSET,
    HOST_PATTERN,
    SYSTEM,
    FORCE,
)
def set_profile(
    name: str,
    device: list[str],
    keys: dict[str, Any],
    env: list[str],
    unset: list[str],
    host: str | None,
    system: bool,
    force: bool,
) -> None:
    """Store a profile. The one named default is in force wherever nothing else chooses."""
    if not (device or keys or env or unset):
        with contextlib.suppress(SelectorError):
            raise UsageError(
                f"set needs a device for {parse_name(name)}", hint=f"gpuprofile set {name} gpu:0"
            )
        raise UsageError("set needs a profile's name and a device", hint=f"gpuprofile set default {name}")
    name, role = parse_name(name), "system" if system else "user"
    updates = read_updates(" ".join(device) if device else None, keys, env, unset)
    sources = Sources(files_here())
    old = _stored(sources.store(role), name, host)
    keys = keys_after(old, updates)
    sources.expand_keys(keys, name)
    with Machine() as machine:
        elsewhere = host is not None and not host_matches(host.strip().lower(), HOST)
        cards = [] if force or elsewhere else _checked(keys, sources, machine)
        save_profile(store_path(system), name, updates, host)
        what = keys.get("device") or keys.get("profile") or "no device"
        tell(
            f"Saved {name} = {what} in {tilde(store_path(system))}" + (f", for hosts {host}" if host else "")
        )
        if name != "default":
            word = shlex.quote(name)
            tell(f"Choose it with: gpuprofile use {word}, or gpuprofile run {word} -- COMMAND")
        if not elsewhere:
            _warn_of_host_section(role, name, host)
        _refresh_login(machine)
        _report(machine, role if name == "default" and not elsewhere else None, cards)


@takes(NAME, HOST_PATTERN, SYSTEM)
def remove(name: str, host: str | None, system: bool) -> None:
    """Remove a stored profile."""
    name = " ".join(name.lower().split())
    sources = Sources(files_here())
    store = sources.store("system" if system else "user")
    if _stored(store, name, host) is None:
        places = [
            _place_options(other.role, entry.host)
            for other in sources.working_stores()
            for known, entry in other.all_entries
            if known == name
        ]
        meant = f"{name}{places[0]}" if places else nearest(name, sources.names())
        raise FileError(
            f"there is no profile {quoted(name)} in {tilde(store_path(system))}"
            + (f" for {host}" if host else ""),
            hint=f"gpuprofile remove {meant}" if meant else "gpuprofile list",
        )
    remove_profile(store_path(system), name, host)
    tell(f"Removed {name} from {tilde(store_path(system))}")
    with Machine() as machine:
        _refresh_login(machine)
        _report(machine, None, [])


@takes(
    DEVICE_WORDS,
    flag("--env", "Pin and hook the active conda or virtual environment."),
    CLEAR,
    *key_options(),
    UNSET,
    FORCE,
)
def use(
    device: list[str], env: bool, clear: bool, keys: dict[str, Any], unset: list[str], force: bool
) -> None:
    """Choose a device for this folder and those below it."""
    updates = read_updates(" ".join(device) if device else None, keys, [], unset)
    if clear == bool(updates):
        raise UsageError("use needs either a device or --clear", hint="gpuprofile use cpu")
    prefix = pins.active_environment() if env else None
    path = os.path.join(prefix, PIN_FILE) if prefix else os.path.join(_working_folder(), PROJECT_FILE)
    with Machine() as machine:
        if clear:
            _clear(path, prefix)
            _report(machine, None, [])
            return
        content = read_file(path, False)
        keys = keys_after(None if content is None else read_choice_file(path, content), updates)
        if keys and not {"device", "profile"} & set(keys):  # it would shadow the default, and show every card
            raise UsageError(
                "use needs a device too", hint="gpuprofile use default, or gpu:0, with these options"
            )
        sources = Sources(files_here())
        sources.expand_keys(keys)
        cards = [] if force else _checked(keys, sources, machine)
        save_choice(path, updates)
        tell(f"Saved {keys.get('device') or keys.get('profile') or 'no device'} in {tilde(path)}")
        if os.path.realpath(os.path.dirname(path)) == os.path.realpath(os.path.expanduser("~")):
            warn(
                "that shadows the default in every folder of your home (try: gpuprofile use --clear, to undo)"
            )
        for problem in pins.hook_environment(prefix) if prefix else ():
            warn(str(problem))
        _report(machine, "environment" if env else "project", cards)


@takes(DEVICE_WORDS, CLEAR)
def shell(device: list[str], clear: bool) -> None:
    """Choose a device for this shell only."""
    if clear == bool(device):
        raise UsageError("shell needs either a device or --clear", hint="gpuprofile shell cpu")
    with Machine() as machine:
        spelling = checked_spelling(" ".join(device), machine) if device else ""
        live_shell.send_choice(spelling)
        os.environ["GPUPROFILE"] = spelling
        _report(machine, None if clear else "variable", [])


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        raise FileError("the working folder no longer exists", hint="cd to one that does") from None


def _stored(store: Store | None, name: str, host: str | None) -> WrittenProfile | None:
    pattern = host and " ".join(host.lower().split())
    entries = store.all_entries if store else []
    return next((entry for known, entry in entries if known == name and entry.host == pattern), None)


def _place_options(role: str, host: str | None) -> str:
    return (f" --host {shlex.quote(host)}" if host else "") + (" --system" if role == "system" else "")


def _warn_of_host_section(role: str, name: str, host: str | None) -> None:
    store = Sources(files_here()).store(role)
    winner = store.profiles.get(name) if store else None
    if winner and winner.host and winner is not _stored(store, name, host):
        option = _place_options(role, winner.host)
        warn(f"that is shadowed on this host by its section {winner.host} (try: the same with{option})")


def _checked(keys: dict[str, str], sources: Sources, machine: Machine) -> list[Card]:
    cards, warnings = check_keys(keys, sources, machine)
    for warning in warnings:
        warn(warning)
    return cards


def _clear(path: str, prefix: str | None) -> None:
    if not os.path.lexists(path):
        above = None if prefix else Sources(files_here()).files.get("project")
        tell(f"There is no {tilde(path)} to clear" + (f"; {tilde(above[0])} applies here" if above else ""))
        return
    pins.clear(path, prefix)
    tell(f"Removed {tilde(path)}")


def _refresh_login(machine: Machine) -> None:
    for message in login.refresh(machine):
        tell(message)


def _report(machine: Machine, changed: str | None, cards: list[Card]) -> None:
    """Say what is now in force, and what keeps the change to the source `changed` from counting."""
    live_shell.nudge()
    situation = Situation(os.environ, machine)
    if changed != "variable":  # the shell's hook is about to say them
        report_problems(situation)
    device, lines = headline(situation, situation.selection())
    tell("Now in force: ", (device, "bold green"), f"   {'; '.join(lines)}")
    source = situation.choice.source
    if changed and (situation.held_by or outranks(source, changed)) and source != changed:
        warn(f"that is shadowed here by {situation.chosen_by()}{_how_to_lift(situation)}")
    if situation.outcome.changes and live_shell.unattended_variables():
        warn('native programs in this shell keep the old choice (try: eval "$(gpuprofile env)")')
    python = discovery.python_on_path()
    for warning in too_old_warnings(cards, python.sites if python else ()):
        warn(warning)
    if changed not in (None, "variable") and python and not python.is_hooked:
        warn(f"{tilde(python.executable)}, the Python on PATH, has no hook (try: gpuprofile setup)")


def _how_to_lift(situation: Situation) -> str:
    if situation.held_by:
        return f", which process {situation.held_by} holds until it ends"
    is_from_hook = situation.choice.source == "variable" and live_shell.hooked_shell()
    command = "gpuprofile shell --clear" if is_from_hook else situation.how_to_clear()
    return f" (try: {command})" if command else ""
