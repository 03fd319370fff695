"""What a shell hook or a conda script runs when it has noticed a change. It prints code to evaluate.

A prompt waits for this, so it runs without `site`, from the same cache as the Python hook.
"""

import os
import sys

from gpuprofile import startup
from gpuprofile.integrations.dialects import DIALECTS, Posix
from gpuprofile.startup.answers import asker
from gpuprofile.startup.cache import cache_folder, host_file
from gpuprofile.startup.record import read_record, recorded
from gpuprofile.startup.rules import decide

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuprofile.startup.shapes import Answer, Changes, Outcome, Question

ACTIVE = "GPUPROFILE_ACTIVE"
SHELL = "GPUPROFILE_SHELL"  # `bash:PID`, exported by the hook
WATCHED = (*startup.MASKS, startup.ORDER, startup.STATE, "GPUPROFILE", "GPUPROFILE_DISABLE")
PLACES = ("VIRTUAL_ENV", "CONDA_PREFIX", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS")


def _is_alive(pid: str) -> bool:
    from gpuprofile.startup.system import is_alive

    return pid.isdigit() and len(pid) < 10 and is_alive(int(pid))


def _decide(environ: dict[str, str], holder: int, withdraw: bool) -> "tuple[Outcome, list[Answer]]":
    from_files = asker(startup.new_hook(("", startup.__file__)))
    answers: list[Answer] = []

    def ask(question: "Question") -> "Answer":
        answers.append({"plans": []} if withdraw and question[0] != "request" else from_files(question))
        return answers[-1]

    outcome = decide(environ, ask, holder=holder, alive=_is_alive)
    for note in outcome["notes"]:
        startup.say(note)
    return outcome, answers


def for_conda(dialect: Posix, event: str) -> str:
    """`event` is activate, deactivate (to the next source) or withdraw (to what was there before)."""
    if event == "deactivate":  # conda names the environment until its scripts have run
        os.environ.pop("CONDA_PREFIX", None)
    withdraw = event == "withdraw" or bool(os.environ.get("GPUPROFILE_DISABLE"))
    return dialect.script(_decide(dict(os.environ), os.getppid(), withdraw)[0]["changes"])


def _collect_mail(path: str, event: str) -> "Changes":
    """What `gpuprofile shell` has left. At the start, it was meant for an earlier shell with this pid."""
    letter = startup.read_file(path, True)
    if not isinstance(letter, bytes):
        return {}
    os.unlink(path)
    return {} if event == "start" else {"GPUPROFILE": os.fsdecode(letter) or None}


def for_hook(dialect: Posix, event: str) -> str:
    """The changes, and what the hook is to watch. `event` is start or prompt."""
    folder, pid = cache_folder() or startup.folders()[2], os.environ.get(SHELL, "").partition(":")[2]
    letterbox = host_file(folder, f"shell-{pid}")
    mail = _collect_mail(letterbox, event)
    environ = {name: value for name, value in {**os.environ, **mail}.items() if value is not None}
    outcome, answers = _decide(
        environ, int(pid) if pid.isdigit() else 0, bool(environ.get("GPUPROFILE_DISABLE"))
    )
    source = outcome["choice"]["source"]
    outranked = source in ("mask", "scheduler")
    active = outcome["choice"].get("device") or (source if outranked else None)
    state = outcome["changes"].get(startup.STATE, environ.get(startup.STATE))
    record = read_record(state)
    ours = {name: value for name, value in recorded(record).items() if name.isidentifier()}

    files = [letterbox, host_file(folder, "stamp")]
    files += [os.path.join(place, "config.toml") for place in startup.folders()[:2]]
    files += [os.path.join(environ[name], startup.PIN_FILE) for name in PLACES[:2] if environ.get(name)]
    if "hold" in record:
        files.append(f"/proc/{record['hold']}/comm")  # goes when the holder does
    if dialect is DIALECTS["pwsh"]:  # it cannot walk up from where a symlink leads
        files += startup.project_files("")
    # With this the hook takes our variables back by itself, if gpuprofile is uninstalled under it.
    undo = [] if "hold" in record else [f"{name}={value}" for name, value in ours.items()]
    wanted = [name for a in answers for plan in a.get("plans", []) for name in plan.get("extras", {})]
    lists = dialect.keep("_gpuprofile_names", dict.fromkeys([*WATCHED, *PLACES, *ours, *wanted]))
    lists += dialect.keep("_gpuprofile_files", files) + dialect.keep("_gpuprofile_undo", undo)
    code = dialect.script({**mail, **outcome["changes"], ACTIVE: active}) + lists

    # Leaving a project mostly returns to the state before it. The bash hook may restore that one without
    # asking, if the files are the same again and no one else has touched a watched variable.
    plain = not (
        outranked or mail or outcome["notes"] or "hold" in record or any("expires" in a for a in answers)
    )
    is_whole = all({**environ, **outcome["changes"]}.get(name) == value for name, value in ours.items())
    if plain and is_whole and set(wanted) <= set(ours):
        again = dialect.script({**ours, startup.STATE: state, ACTIVE: active}) + lists
        return (
            code + dialect.keep("_gpuprofile_state", [again, *(n for n in ours if n not in WATCHED)]) + "\n"
        )
    return code + dialect.keep("_gpuprofile_state", []) + dialect.keep("_gpuprofile_back", []) + "\n"


def main() -> None:
    """Takes the shell and the event as its last two arguments."""
    shell, event = sys.argv[-2:]
    answer = for_hook if event in ("start", "prompt") else for_conda
    os.write(1, os.fsencode(answer(DIALECTS[shell], event)))
    os._exit(0)  # the shell is waiting, and there is nothing to tidy
