"""`use`: the choice of a project, of one user in a project, or of an environment."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Context

from gpuprofile.cli import options
from gpuprofile.cli.commands.choose.changing import checked, report_change, tell_kept
from gpuprofile.cli.options import PLACE_PANEL, flag
from gpuprofile.cli.output import tell, warn
from gpuprofile.errors import FileError, UsageError
from gpuprofile.hardware.machine import Machine
from gpuprofile.hook import PIN_FILE, PROJECT_FILE, read_file
from gpuprofile.profiles.authorship import is_shared
from gpuprofile.profiles.editing import keys_after, read_updates, save_keys, save_override
from gpuprofile.profiles.keys import PROFILE_KEYS
from gpuprofile.profiles.quantities import show_memory
from gpuprofile.profiles.store import Profile, WrittenProfile, read_choice_file
from gpuprofile.selection.situation import Situation
from gpuprofile.selection.sources import Sources, files_here, project_folder, store_path
from gpuprofile.setup import pins
from gpuprofile.setup.pythons import adopting
from gpuprofile.setup.pythons.discovery import python_on_path
from gpuprofile.setup.pythons.projects import project_pythons
from gpuprofile.system.files import tilde

LOCAL_HELP = "For you alone, with no file in the project. The default where git tracks that file."
# Release 0.2 stored this as the project file beside an override. It would hide the project files above it.
OLD_MARKER = b"# Marks this folder for `gpuprofile use --local`. The choice itself is in your own store.\n"


def command(
    ctx: Context,
    device: options.Device,
    unset: options.Unset,
    local: Annotated[bool, flag("--local", LOCAL_HELP, PLACE_PANEL)] = False,
    shared: Annotated[
        bool, flag("--shared", "In the project file, though git tracks it.", PLACE_PANEL)
    ] = False,
    env: Annotated[bool, flag("--env", "In the active conda environment or venv.", PLACE_PANEL)] = False,
    clear: options.Clear = False,
    force: options.Force = False,
) -> None:
    """Choose a device for this folder and those below it."""
    sources = Sources(files_here())
    updates = read_updates(sources.entries(" ".join(device)) if device else [], ctx.obj.keys, [], unset)
    if clear == bool(updates):
        raise UsageError("use needs either a device or --clear", hint="gpuprofile use cpu")
    if local + shared + env > 1:
        raise UsageError("--local, --shared and --env are three places for a choice", hint="one of them")
    prefix = pins.active_environment() if env else None
    path = os.path.join(prefix, PIN_FILE) if prefix else os.path.join(_working_folder(), PROJECT_FILE)
    if local or (not prefix and list(updates) == ["strict"]):
        nearest = _nearest_project(sources)
        path, local = nearest or path, local or bool(nearest)
    is_teams = not (local or shared or env) and is_shared(path)
    is_own = not (shared or env or os.path.lexists(path)) and bool(_override_of(path, sources))
    local = local or is_teams or is_own
    with Machine() as machine:
        if clear:
            if not local:
                _clear(path, prefix, sources)
            if local or (not (env or shared) and _override_of(path, sources)):
                _clear_override(path, sources)
            if is_teams:
                tell(f"{tilde(path)} is shared, so it stays. To clear it for everyone, add: --shared")
            report_change(machine, None, [])
            return
        old = _override_of(path, sources) if local else _written_in(path)
        updates = _without_old_choice(old, updates, sources)
        new = keys_after(old, updates)
        chooses = bool({"device", "profile"} & set(new))
        if new and not chooses and not (local and os.path.lexists(path)):
            # It would shadow the default, and show every card.
            raise UsageError("use needs a device too", hint="gpuprofile use default, with these options")
        sources.expand(Profile(new, {}))
        cards = [] if force else checked(new, sources, machine)
        what = new.get("device") or new.get("profile")
        if local:
            _save_override(path, updates, what or ", ".join(updates))
        else:
            _save(path, prefix, updates, what or "no device")
        if is_teams:
            tell(f"{tilde(path)} is shared, so it stays as it is. To change it for everyone, add: --shared")
        tell_kept(old, updates)
        _tell_of_memory_left_behind(Situation(os.environ, machine))
        if project_folder(path) == os.path.realpath(os.path.expanduser("~")):
            warn(
                "that shadows the default in every folder of your home (try: gpuprofile use --clear, to undo)"
            )
        if not env:
            _reach_project()
        report_change(machine, "environment" if env else "local" if local and chooses else "project", cards)


def _nearest_project(sources: Sources) -> str | None:
    """The path of its project file. One that the user has chosen for need not have any."""
    if override := sources.override():
        return os.path.join(override[0], PROJECT_FILE)
    return sources.files["project"][0] if "project" in sources.files else None


def _tell_of_memory_left_behind(situation: Situation) -> None:
    """A choice applies whole, so a cap that it shadows ends here."""
    choice = situation.choice
    capped = next((source for source in situation.shadowed() if "memory" in source.profile.keys), None)
    if capped and not choice.memory and choice.device != "cpu":
        whose = capped.name if capped.name in ("project", "environment") else "default"
        memory = show_memory(capped.profile.keys["memory"])
        tell(f"The {whose}'s memory={memory} does not apply here now. To keep it, add: --memory {memory}")


def _reach_project() -> None:
    for note in adopting.adopt(_working_folder()):
        tell(note)
    on_path = python_on_path(exact=False)  # which report_change speaks of
    for python in project_pythons(Path.cwd())[:1]:
        if not python.is_hooked and not (on_path and on_path.prefix == python.prefix):
            warn(f"{python.label}, this project's environment, has no hook (try: gpuprofile setup)")


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        raise FileError("the working folder no longer exists", hint="cd to one that does") from None


def _override_of(path: str, sources: Sources) -> WrittenProfile | None:
    with contextlib.suppress(FileError):  # saving an override would say what is wrong with the store
        return store.overrides.get(project_folder(path)) if (store := sources.store("user")) else None
    return None


def _written_in(path: str) -> WrittenProfile | None:
    content = read_file(path, False) if os.path.exists(path) else None  # a link may lead nowhere
    return None if content is None else read_choice_file(path, content)


def _without_old_choice(
    old: WrittenProfile | None, updates: dict[str, Any], sources: Sources
) -> dict[str, Any]:
    """After `use train`, `use cpu` leaves nothing of train. A profile that only lent its keys stays."""
    fields = old.fields() if old else {}
    if not updates.get("device") or "device" in fields or "profile" not in fields:
        return updates
    named = sources.spelled("run", str(fields["profile"]))
    return {"profile": None, **updates} if named.error or named.device else updates


def _save(path: str, prefix: str | None, updates: dict[str, Any], what: str) -> None:
    own = {"strict": updates["strict"]} if "strict" in updates and not prefix else {}
    save_keys(path, {**updates, **dict.fromkeys(own)}, is_store=False)
    tell(f"Saved {what} in {tilde(path)}")
    if own:  # a cloned repository must not override a user's mask
        _save_override(path, own, "strict")
    for problem in pins.hook_environment(prefix) if prefix else ():
        warn(str(problem))


def _save_override(path: str, updates: Mapping[str, Any], what: str) -> None:
    save_override(store_path(), project_folder(path), updates)
    tell(f"Saved {what} for {tilde(os.path.dirname(path))}, for you alone, in {tilde(store_path())}")


def _clear_override(path: str, sources: Sources) -> None:
    if _override_of(path, sources):
        save_override(store_path(), project_folder(path), None)
        tell(f"Removed your override of {tilde(os.path.dirname(path))} from {tilde(store_path())}")
    else:
        tell("There is no local override to clear here")
    if read_file(path, False) == OLD_MARKER:
        os.unlink(path)


def _clear(path: str, prefix: str | None, sources: Sources) -> None:
    if not os.path.lexists(path):
        above = None if prefix else sources.files.get("project")
        tell(f"There is no {tilde(path)} to clear" + (f"; {tilde(above[0])} applies here" if above else ""))
        return
    if prefix:
        pins.clear(prefix)
    else:  # comments, and keys that are not ours, are somebody's words
        save_keys(path, dict.fromkeys([*PROFILE_KEYS, "version"]), is_store=False)
    tell(f"Removed the choice from {tilde(path)}" if os.path.lexists(path) else f"Removed {tilde(path)}")
