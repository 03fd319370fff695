"""Keeps a claim for as long as containers run that have outlived their client."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence

from gpuprofile.hook.formats import read_record
from gpuprofile.hook.queue.claims import rejoin
from gpuprofile.hook.text import say
from gpuprofile.jobs.containers.calls import AS_ROOT, EngineCall, program_name
from gpuprofile.jobs.records.receipts import JOB_ID
from gpuprofile.setup.launcher import launcher

PAUSE = 1.0  # seconds


def ids_in(output: bytes) -> set[str]:
    return set(re.findall(r"(?m)^([0-9a-f]{12})[0-9a-f]*\s*$", output.decode(errors="replace")))


def listed_by(listing: Sequence[str]) -> set[str]:
    return ids_in(subprocess.run(listing, input=b"", capture_output=True).stdout)


def on_claimed_cards(call: EngineCall) -> set[str]:
    """The ids of those containers among the call's words that were made with a card of this job's claim."""
    claimed, names = read_record(os.environ).claim, call.words[call.verb_at + 1 :]
    if not claimed:
        return set()
    question = [*call.engine, "container", "inspect", "--format={{.Id}} {{json .HostConfig}}"]
    answer = subprocess.run(
        [*question, *(name for name in names if name[:1] != "-")], input=b"", capture_output=True
    )
    lines = os.fsdecode(answer.stdout).splitlines()
    return {line[:12] for line in lines if any(slot.partition(".")[0] in line for slot in claimed.slots)}


def keep_claim(call: EngineCall, ids: set[str], listing: Sequence[str]) -> None:
    """Leaves a process behind for that. `listing` is a command that prints those that still run."""
    if not ids or not read_record(os.environ).claim:
        return
    if (
        sys.platform != "linux" or program_name(call.words[0]) in AS_ROOT
    ):  # no password can be asked for later
        say("a detached container outlives its claim, so others may be given its cards (try: no -d)")
        return
    environ = {name: value for name, value in os.environ.items() if name != JOB_ID}  # it outlives the job
    watcher = subprocess.Popen(
        [launcher(), "_containers", json.dumps([sorted(ids), call.engine, listing])],
        env=environ,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert watcher.stdout
    watcher.stdout.readline()  # it has joined the claim


def main() -> None:
    ids, engine, listing = json.loads(sys.argv[2])
    claimed = read_record(os.environ).claim
    assert claimed
    claim = rejoin(claimed, f"container {' '.join(ids)}")
    print(flush=True)
    unlocked = dict(zip(claim.names, claim.keys, strict=True))
    while ids and claim.keys:
        with contextlib.suppress(OSError):  # Compose works without the engine's own client
            waiting = subprocess.Popen([*engine, "wait", *ids], stdout=subprocess.DEVNULL)
            while waiting.poll() is None:  # once the job has let go of its files, they name the containers
                unlocked = {slot: key for slot, key in unlocked.items() if not claim.take(key, slot)}
                time.sleep(PAUSE)
        time.sleep(PAUSE)
        ids = sorted(listed_by(listing).intersection(ids))  # a restart policy starts it again
