"""`setup`: shows what it will change, asks once, and does it."""

import os
import sys

from gpuprofile.cli.output import show, show_table, tell, warn
from gpuprofile.cli.parameters import flag, repeated, takes
from gpuprofile.errors import GpuProfileError, UsageError
from gpuprofile.hardware.machine import Machine
from gpuprofile.integrations import live_shell
from gpuprofile.integrations import login as desktop
from gpuprofile.integrations import setup as steps
from gpuprofile.integrations.manifest import Entry, Manifest
from gpuprofile.integrations.undo import SCRIPT
from gpuprofile.textfile import tilde


@takes(
    flag("--yes -y", "Do not ask."),
    flag("--dry-run", "Only show what would change."),
    repeated("--python", "PATH", "Hook this Python too."),
    flag("--login", "Also reach programs that the desktop starts."),
    flag("--system", "For all users. Needs root."),
    flag("--remove", "Take back all that setup changed."),
    flag("--purge", "Remove, and drop stores and caches too."),
)
def setup(
    yes: bool, dry_run: bool, python: list[str], login: bool, system: bool, remove: bool, purge: bool
) -> None:
    """Hook your shells and your other Pythons, so that the choice reaches every program."""
    if system:
        os.umask(0o022)
    manifest = Manifest(system)
    if remove or purge:
        if python or login:
            raise UsageError(
                "--remove takes back everything, and has no parts", hint="gpuprofile setup --remove"
            )
        whole = _remove(manifest, purge, system, yes, dry_run)
    else:
        whole = _install(manifest, python, login, system, yes, dry_run)
    if not whole:
        sys.exit(1)


def _install(
    manifest: Manifest, pythons: list[str], login: bool, system: bool, yes: bool, dry_run: bool
) -> bool:
    if system:
        steps.check_owned_by_root()
    changes, refused = steps.named_pythons(pythons, system)
    changes = steps.everything(system) + changes
    notes: list[str] = []
    if login or system:
        with Machine() as machine:
            change, notes = desktop.login_change(system, machine)
        changes.append(change)
    changes, problems = steps.needed(changes, manifest)
    problems = refused + problems
    for problem in problems:
        warn(str(problem))
    for note in notes:
        tell(note)
    if not changes:
        show("Nothing to change." if problems else "Everything is set up already.")
        return not problems
    show_table(
        ["to reach", "setup will write to"], ([change.subject, tilde(change.place)] for change in changes)
    )
    if dry_run:
        return True
    _confirm(yes)
    failures = steps.carry_out(changes, manifest)
    for failure in failures:
        warn(str(failure))
    if len(failures) < len(changes):
        tell(
            "Done. Open a new shell to get its hook"
            + (", and log in again for the desktop." if login else ".")
        )
        tell(
            "To undo: gpuprofile setup --remove"
            + " --system" * system
            + f", or run {tilde(manifest.folder / SCRIPT)}"
        )
    return not (problems or failures)


def _remove(manifest: Manifest, purge: bool, system: bool, yes: bool, dry_run: bool) -> bool:
    entries = [entry for entry in steps.to_remove(manifest, purge) if entry["kind"] != "folder"]
    rows = [[_verb(entry), tilde(entry["path"])] for entry in entries]
    rows += [["delete", tilde(path)] for path in (steps.to_purge(system) if purge else ())]
    if not rows:
        show("Nothing to remove.")
        return True
    show_table(["setup will", ""], rows)
    if dry_run:
        return True
    _confirm(yes)
    whole = steps.remove(manifest, purge, system, warn)
    tell(
        "Done. Shells that are open keep their hook until they end."
        if whole
        else "Mend that, then run this again."
    )
    if names := live_shell.unattended_variables():
        warn(f"this shell still has our variables (try: a new shell, or unset {' '.join(names)})")
    return whole


def _verb(entry: Entry) -> str:
    return "restore" if entry["kind"] in ("block", "registry") and not entry.get("created") else "delete"


def _confirm(yes: bool) -> None:
    if yes:
        return
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if answer.strip().lower() not in ("y", "yes"):
        print(file=sys.stderr, end="" if answer else "\n")
        raise GpuProfileError(
            "nothing was changed", hint=None if answer else "--yes, where no one can answer"
        )
