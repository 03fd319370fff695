"""Steps that tests of claims and of the queue share."""

import contextlib
import os
import signal

import psutil

from support.world import MASK, eventually

PRINT_MASK = ("printenv", MASK)


def hold(world, *selector, **options):
    """A job that has its cards. `cards` has their numbers."""
    job = world.job(*selector, **options)
    job.cards = world.indices(job)
    return job


def waits(child):
    """The child, once it has said that it is in the queue."""
    eventually(lambda: "waiting for a free" in child.err() or " free cards" in child.err() or child.out())
    assert not child.out(), "it did not wait"
    return child


def finish(job):
    job.stdin.close()
    assert job.wait(60) == 0, job.err()


def kill(job):
    os.killpg(job.pid, signal.SIGKILL)
    job.wait()


def at_once(world, selector="auto", **options):
    """The mask that a request gets without waiting, or None if it would have to wait."""
    done = world.gp("run", selector, "--timeout", "0", "--", *PRINT_MASK, status=None, **options)
    if done.returncode == 125 and "gave up" in done.stderr:
        return None
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def claimed(world):
    """The numbers of the cards that `devices` shows as claimed."""
    return [card["index"] for card in world.json("devices")["cards"] if card["claims"]]


def gated(name):
    """A line of shell that says that it has started, and ends once the file `name`.go exists."""
    return f"echo $$ > {name}.pid; mv {name}.pid {name}.on; until test -e {name}.go; do sleep 0.05; done"


def stall_driver(sweep):
    """Stop the child through which a sweep asks the driver, if it has one. Jobs have sessions of their own."""
    with contextlib.suppress(psutil.Error, ProcessLookupError):
        for child in psutil.Process(sweep.pid).children():
            if os.getsid(child.pid) == os.getsid(sweep.pid) and "GPUPROFILE_JOB_ID" not in child.environ():
                child.suspend()
                return True
    return False


def has_started(world, *names):
    """The pids of these gated lines, once they run."""
    eventually(lambda: all((world.cwd / f"{name}.on").exists() for name in names))
    return [int((world.cwd / f"{name}.on").read_text()) for name in names]
