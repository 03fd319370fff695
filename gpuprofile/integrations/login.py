"""Gives the default to programs that the desktop starts. A state record goes with it, so projects still win."""

import contextlib
import os
import sys
from collections.abc import Mapping

from gpuprofile.errors import FileError
from gpuprofile.hardware.machine import Machine
from gpuprofile.integrations.changes import Change
from gpuprofile.integrations.manifest import Manifest
from gpuprofile.selection.resolver import Resolver
from gpuprofile.selection.sources import Sources, files_here
from gpuprofile.selection.variables import NONE
from gpuprofile.startup import flow
from gpuprofile.startup.rules import decide
from gpuprofile.startup.values import Answer, Masks, Plan, Question

if sys.platform == "win32":
    from gpuprofile.integrations.login_windows import change_for, existing, place
elif sys.platform == "darwin":
    from gpuprofile.integrations.login_macos import change_for, existing, place
else:
    from gpuprofile.integrations.login_linux import change_for, existing, place

NEVER_CPU = "The desktop is not given cpu: a fixed -1 would outlive an uninstall. Hooked Pythons and shells still obey."


def default_variables(
    theirs: Mapping[str, str], system: bool, machine: Machine
) -> tuple[dict[str, str], list[str]]:
    """The variables of the profile `default`, and what the user should be told."""
    stores = [file for file in files_here() if file[0] in (("system",) if system else ("user", "system"))]
    resolver = Resolver(Sources(stores), machine)
    found = flow.read(theirs, resolver)
    answer = resolver.ask(Question("keys" if found.foreign else "choose"))
    outcome = decide(found, Answer([_for_good(plan) for plan in answer.plans]), os.getpid())
    notes = [NEVER_CPU] if outcome.choice.device == "cpu" else []
    if outcome.choice.source == "mask":
        notes.append("The desktop keeps the mask that is already in its environment.")
    return {name: value for name, value in outcome.changes.items() if value}, notes


def _for_good(plan: Plan) -> Plan:
    """Without the masks that hide every card, and without empty values, which no desktop takes."""
    usual, by_uuid = (
        {name: mask for name, mask in masks.items() if mask != NONE}
        for masks in (plan.masks.usual, plan.masks.by_uuid)
    )
    extras = {name: value for name, value in plan.extras.items() if value}
    return plan.replace(masks=Masks(usual, by_uuid), extras=extras)


def login_change(system: bool, machine: Machine) -> tuple[Change, list[str]]:
    variables, notes = default_variables(existing(system), system, machine)
    return change_for(variables, system), notes


def _manifests() -> list[Manifest]:
    """Those of the user and of the system in which the desktop is set up."""
    found = []
    for system in (False, True):
        with contextlib.suppress(FileError):
            found.append(Manifest(system))
    return [manifest for manifest in found if manifest.find(place(manifest.system))]


def is_current(machine: Machine) -> bool | None:
    """Whether the desktop has the default as it is now. None if it is not set up."""
    for manifest in _manifests():  # the user's file replaces the system's
        try:
            return not login_change(manifest.system, machine)[0].is_needed(manifest)
        except (FileError, OSError):
            return False
    return None


def refresh(machine: Machine) -> list[str]:
    """Follow a change to the stores. Returns what to tell the user."""
    messages = []
    for manifest in _manifests():
        if manifest.system and not os.access(manifest.path, os.W_OK):
            continue
        try:
            change, notes = login_change(manifest.system, machine)
            if change.is_needed(manifest):
                with manifest.editing():
                    change.make(manifest)
                messages += notes or ["Programs that the desktop starts will follow after your next login."]
        except (FileError, OSError) as error:
            messages.append(f"The desktop keeps the old default: {error}")
    return messages
