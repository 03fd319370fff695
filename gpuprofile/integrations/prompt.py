"""What a shell hook or a conda script runs when it has noticed a change. It prints code to evaluate.

A prompt waits for this, so it runs without `site`, from the same cache as the Python hook.
"""

import os
import sys

from gpuprofile import startup
from gpuprofile.integrations.dialects import DIALECTS, Posix
from gpuprofile.startup import flow
from gpuprofile.startup.asking import CachedResolver
from gpuprofile.startup.cache import cache_folder, host_file
from gpuprofile.startup.formats import read_record
from gpuprofile.startup.text import say
from gpuprofile.startup.values import Record, changed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuprofile.startup.values import Changes

ACTIVE = "GPUPROFILE_ACTIVE"
SHELL = "GPUPROFILE_SHELL"  # `bash:PID`, exported by the hook
WATCHED = (*startup.MASKS, startup.ORDER, startup.STATE, "GPUPROFILE", "GPUPROFILE_DISABLE")
PLACES = ("VIRTUAL_ENV", "CONDA_PREFIX", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS")


def _without_dead_hold(record: Record) -> Record:
    if record.hold:
        from gpuprofile.startup.system import is_alive

        return record if record.hold.pid and is_alive(record.hold.pid) else record.replace(hold=None)
    return record


class _Decision:
    """The rules, applied as a shell applies them. `changes` leads from `environ` to the outcome."""

    def __init__(
        self, environ: dict[str, str], holder: int, withdraw: bool, cached_only: bool = False
    ) -> None:
        resolver = CachedResolver()
        resolver.may_start_helper = not cached_only
        resolver.withdraws = withdraw or bool(environ.get("GPUPROFILE_DISABLE"))
        outcome = flow.choose(environ, resolver, holder, _without_dead_hold(read_record(environ)))
        self.changes, self.notes, answers = outcome.changes, outcome.notes, resolver.answers
        outranked = outcome.choice.source in ("mask", "scheduler")
        self.active = outcome.choice.device or (outcome.choice.source if outranked else None)
        self.environ = changed(environ, self.changes)
        record = read_record(self.environ)
        self.holder = record.hold.pid if record.hold else None
        self.ours = {
            name: value for name, value in record.ours.items() if name.isascii() and name.isidentifier()
        }
        self.wanted = [name for answer in answers for plan in answer.plans for name in plan.extras]
        # Whether it follows from the files alone, and so holds whenever they are the same again.
        self.is_plain = (
            not (
                outranked
                or self.notes
                or self.holder
                or any(answer.expires is not None for answer in answers)
            )
            and all(self.environ.get(name) == value for name, value in self.ours.items())
            and set(self.wanted) <= set(self.ours)
        )

    def say_notes(self) -> None:
        for note in self.notes:
            say(note)


def for_conda(dialect: Posix, event: str) -> str:
    """`event` is activate, deactivate (to the next source) or withdraw (to what was there before)."""
    if event == "deactivate":  # conda names the environment until its scripts have run
        os.environ.pop("CONDA_PREFIX", None)
    decision = _Decision(dict(os.environ), os.getppid(), event == "withdraw")
    decision.say_notes()
    return dialect.script(decision.changes)


def _collect_mail(path: str, event: str) -> "Changes":
    """What `gpuprofile shell` has left. At the start, it was meant for an earlier shell with this pid."""
    letter = startup.read_file(path, True)
    if not isinstance(letter, bytes):
        return {}
    os.unlink(path)
    return {} if event == "start" else {"GPUPROFILE": os.fsdecode(letter) or None}


def _project_files() -> list[str]:
    try:
        parts = os.getcwd().rstrip(os.sep).split(os.sep)
    except OSError:
        return []
    top = 3 if parts[:2] == ["", ""] else 0  # a Windows share
    return [os.sep.join([*parts[:depth], startup.PROJECT_FILE]) for depth in range(len(parts), top, -1)]


def _watching(dialect: Posix, decision: _Decision, own_files: list[str]) -> str:
    """The lists that tell the hook what to watch, and what to take back if gpuprofile is uninstalled."""
    environ, ours = decision.environ, decision.ours
    files = own_files + [os.path.join(place, "config.toml") for place in startup.folders()[:2]]
    files += [os.path.join(environ[name], startup.PIN_FILE) for name in PLACES[:2] if environ.get(name)]
    if decision.holder:
        files.append(f"/proc/{decision.holder}/comm")  # goes when the holder does
    if dialect is DIALECTS["pwsh"]:  # it cannot walk up from where a symlink leads
        files += _project_files()
    undo = [] if decision.holder else [f"{name}={value}" for name, value in ours.items()]
    names = dict.fromkeys([*WATCHED, *PLACES, *ours, *decision.wanted])
    lists = {"_gpuprofile_names": list(names), "_gpuprofile_files": files, "_gpuprofile_undo": undo}
    return "".join(dialect.keep(name, items) for name, items in lists.items())


def _memories(dialect: Posix, here: _Decision, own_files: list[str]) -> str:
    """For bash: this state and the one outside any project, so that it can return to them without asking."""

    def memory(decision: _Decision) -> list[str]:
        """Code that sets all of it, and the variables that must be free for that."""
        whole = {**decision.ours, startup.STATE: decision.environ.get(startup.STATE), ACTIVE: decision.active}
        code = dialect.script(whole) + _watching(dialect, decision, own_files)
        return [code, *(name for name in decision.ours if name not in WATCHED)] if decision.is_plain else []

    if not here.is_plain:
        return "_gpuprofile_forget"
    os.chdir("/")
    outside = _Decision(here.environ, 0, False, cached_only=True)
    return dialect.keep("_gpuprofile_state", memory(here)) + dialect.keep(
        "_gpuprofile_outside", ["", *memory(outside)]
    )


def for_hook(dialect: Posix, event: str) -> str:
    """The changes, and what the hook is to watch. `event` is start or prompt."""
    folder, pid = cache_folder() or startup.folders()[2], os.environ.get(SHELL, "").partition(":")[2]
    own_files = [host_file(folder, f"shell-{pid}"), host_file(folder, "stamp")]
    mail = _collect_mail(own_files[0], event)
    environ = changed(os.environ, mail)
    decision = _Decision(environ, int(pid) if pid.isdigit() else 0, False)
    decision.say_notes()
    decision.is_plain &= not mail
    code = dialect.script({**mail, **decision.changes, ACTIVE: decision.active})
    code += _watching(dialect, decision, own_files)
    return code + (_memories(dialect, decision, own_files) if dialect is DIALECTS["bash"] else "") + "\n"


def main() -> None:
    """Takes the shell and the event as its last two arguments."""
    shell, event = sys.argv[-2:]
    answer = for_hook if event in ("start", "prompt") else for_conda
    os.write(1, os.fsencode(answer(DIALECTS[shell], event)))
    os._exit(0)  # the shell is waiting, and there is nothing to tidy
