"""What a shell hook or a conda script runs when it has noticed a change. It prints code to evaluate.

A prompt waits for this, so it runs without `site`, from the same cache as the Python hook.
"""

import os
import sys

from gpuprofile import startup
from gpuprofile.integrations.dialects import DIALECTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuprofile.startup.shapes import Changes

ACTIVE = "GPUPROFILE_ACTIVE"
SHELL = "GPUPROFILE_SHELL"  # `bash:PID`, exported by the hook
WATCHED = (
    *startup.MASKS,
    *(startup.ORDER, startup.STATE, "GPUPROFILE", "GPUPROFILE_DISABLE", "VIRTUAL_ENV", "CONDA_PREFIX"),
    *("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"),
)


def mailbox(folder: str, pid: str) -> str:
    """Where `gpuprofile shell` leaves its choice for the shell with this pid."""
    return os.path.join(folder, f"shell-{startup.checksum(os.fsencode(startup.host_name())).hex()}-{pid}")


def _is_alive(pid: str) -> bool:
    from gpuprofile.startup.system import is_alive

    return pid.isdigit() and len(pid) < 10 and is_alive(int(pid))


def _collect_mail(path: str, event: str) -> "Changes":
    letter = startup.read_file(path, True)
    if not isinstance(letter, bytes):
        return {}
    os.unlink(path)
    # What is there when a shell starts was meant for an earlier one with its pid.
    return {} if event == "start" else {"GPUPROFILE": os.fsdecode(letter) or None}


def _mail_folder(places: list[str]) -> str:
    if os.access(places[2], os.W_OK) and os.stat(places[2]).st_uid == startup.USER:
        return places[2]
    from gpuprofile.startup.cache import cache_folder

    return cache_folder() or places[2]


def sync(shell: str, event: str) -> str:
    """`event` is start or prompt from a hook; activate, deactivate or withdraw from a conda script."""
    dialect = DIALECTS[shell]
    places = startup.folders(os.environ)
    before = dict(os.environ)
    from_hook = event in ("start", "prompt")
    letterbox = mailbox(_mail_folder(places), before.get(SHELL, "").partition(":")[2]) if from_hook else ""
    changes = _collect_mail(letterbox, event) if from_hook else {}
    environ = {name: value for name, value in {**before, **changes}.items() if value is not None}
    if event == "deactivate":  # conda names the environment until its scripts have run
        os.environ.pop("CONDA_PREFIX", None)
    hook = startup.Hook(("", startup.__file__))
    nothing = event == "withdraw" or environ.get("GPUPROFILE_DISABLE")
    outcome = startup.decide(
        environ,
        lambda question: {"plans": []} if nothing and question[0] != "request" else hook.ask(question),
        holder=os.getppid() if not from_hook else int(before.get(SHELL, "").partition(":")[2] or 0),
        alive=_is_alive,
    )
    for note in outcome["notes"]:
        startup.say(note)
    changes.update(outcome["changes"])
    if not from_hook:
        return dialect.script(changes)
    choice = outcome["choice"]
    changes[ACTIVE] = choice.get("device") or (
        choice["source"] if choice["source"] in ("mask", "scheduler") else None
    )
    record = startup.read_record(changes.get(startup.STATE, environ.get(startup.STATE)))
    ours = {name: value for name, value in startup.recorded(record).items() if name.isidentifier()}
    files = [letterbox, *(os.path.join(place, "config.toml") for place in places[:2])]
    files += [
        os.path.join(environ[n], startup.PIN_FILE) for n in ("VIRTUAL_ENV", "CONDA_PREFIX") if environ.get(n)
    ]
    if "hold" in record:
        files.append(f"/proc/{record['hold']}/comm")  # goes when the holder does
    if choice.get("pending") == "name":
        from gpuprofile.startup.cache import hardware_file

        files.append(hardware_file(os.path.dirname(letterbox)))  # comes when the driver answers
    if shell == "pwsh":  # it cannot walk up from where a symlink leads
        files += startup.project_files("")
    # The hook takes these back by itself if gpuprofile is uninstalled under it.
    undo = [] if "hold" in record else [f"{name}={value}" for name, value in ours.items()]
    return (
        dialect.script(changes)
        + dialect.keep("_gpuprofile_names", dict.fromkeys([*WATCHED, *ours]))
        + dialect.keep("_gpuprofile_files", files)
        + dialect.keep("_gpuprofile_undo", undo)
        + "\n"
    )


def main() -> None:
    """Takes the shell and the event as its last two arguments."""
    os.write(1, os.fsencode(sync(*sys.argv[-2:])))
    os._exit(0)  # the shell is waiting, and there is nothing to tidy
