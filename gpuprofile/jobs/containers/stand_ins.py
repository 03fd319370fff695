"""Sends a job's calls of container engines through `_engine`: those in scripts, by stand-ins on its PATH."""

import contextlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from gpuprofile.hook import MASKS, checksum
from gpuprofile.hook.cache import cache_folder, write_private
from gpuprofile.hook.formats import read_record
from gpuprofile.jobs.containers.calls import APPTAINERS, CLIENTS, position_of
from gpuprofile.setup.launcher import launcher

FOLDER_PREFIX = "gpuprofile-engines-"
ALL_ARE_LISTED = "inside Apptainer nvidia-smi still lists every card, but programs get only the chosen ones"
NOT_REACHED = (
    "containers that this starts are not handed the cards (try: an XDG_CACHE_HOME where programs can run)"
)


def has_cards_to_hand_over(environ: Mapping[str, str]) -> bool:
    """Those of a job's own choice, or else, as under a plain `run --`, of the user's mask or the scheduler's."""
    record = read_record(environ)
    if record.hold and record.hold.choice.device:
        return record.hold.choice.device != "unmanaged"
    return any(name in environ and (record.job or environ[name] != record.ours.get(name)) for name in MASKS)


def through_engine(variables: Iterable[str], how: Literal["typed", "line", "script"]) -> list[str]:
    """What goes before a client's command line. The `variables` are passed on to the container."""
    return [launcher(), "_engine", how, "=".join(variables)]


def is_stand_ins_folder(folder: str) -> bool:
    return os.path.basename(folder).startswith(FOLDER_PREFIX)


def real_path(environ: Mapping[str, str]) -> str:
    return os.pathsep.join(folder for folder in os.get_exec_path(environ) if not is_stand_ins_folder(folder))


def reach_containers(command: Sequence[str], environ: dict[str, str], variables: Iterable[str]) -> list[str]:
    """Put stand-ins on the PATH, only for the clients that are installed: scripts test for them. Returns notes."""
    path = real_path(environ)
    installed = [client for client in CLIENTS if sys.platform != "win32" and shutil.which(client, path=path)]
    # In a line of shell, as for `sh -c` or in a sweep, the call is as good as typed, unless a script makes it.
    typed = {client for client in installed for word in command if re.search(rf"\b{client}\s", word)}
    is_apptainer = position_of(APPTAINERS, command) is not None or typed.intersection(APPTAINERS)
    notes = [ALL_ARE_LISTED] if is_apptainer else []
    if not installed:
        return notes
    engine = through_engine(variables, "line" if typed else "script")
    script = f'#!/bin/sh\nexec {shlex.join(engine)} "${{0##*/}}" "$@"\n'
    if not (folder := _write_stand_ins(installed, os.fsencode(script))):
        return [*notes, NOT_REACHED]
    environ["PATH"] = folder + os.pathsep + path
    return notes


def _write_stand_ins(clients: Sequence[str], script: bytes) -> str | None:
    """Their folder, if they can be run there."""
    name = FOLDER_PREFIX + checksum(script + " ".join(clients).encode()).hex()
    folder = os.path.join(cache_folder() or os.devnull, name)
    files = [os.path.join(folder, client) for client in clients]
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    made = (os.path.exists(file) or write_private(file, script, 0o700) for file in files)
    return folder if all(made) and os.access(files[0], os.X_OK) else None
