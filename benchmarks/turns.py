"""Takes turns, since times on a shared machine swing by more than the differences being measured."""

import os
import random
import select
import signal
import statistics
import time
from typing import NamedTuple

SLICE = 0.05  # seconds
QUIET = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in (0, 1, 2)]


class Row(NamedTuple):
    work: str
    figure: float
    limit: float | None = None
    goal: float | None = None
    detail: str = ""


def at_most(rounds):
    return min(rounds, int(os.environ.get("ROUNDS", rounds)))


def in_turns(contenders, rounds):
    """Each contender is a function that returns its seconds. The order is shuffled for each round."""
    shuffle, names = random.Random(0).shuffle, list(contenders)
    times = {name: [] for name in names}
    for number in range(-2, at_most(rounds)):  # two rounds warm up
        shuffle(names)
        for name in names:
            seconds = contenders[name]()
            if number >= 0:
                times[name].append(seconds)
    return times


def ratio(work, ours, theirs, limit=None, goal=None):
    figure = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
    detail = f"{statistics.median(ours) * 1000:.2f} ms against {statistics.median(theirs) * 1000:.2f} ms"
    return Row(work, figure, limit, goal, detail)


def timed(command, env, cwd):
    """A contender that runs a command, which must succeed, away from this terminal."""
    words = [str(word) for word in command]

    def once():
        os.chdir(cwd)
        began = time.perf_counter()
        _, status = os.waitpid(os.posix_spawn(words[0], words, env, file_actions=QUIET, setsid=True), 0)
        seconds = time.perf_counter() - began
        os.chdir("/")
        assert status == 0, words
        return seconds

    return once


def in_slices(commands, cwd):
    """The seconds of commands that take some: one run of those differs from the next by a tenth.

    Each is a pair of words and an environment. All are started, but only one runs at a time, with its children and
    for a SLICE, so that all meet the same swings. A command's seconds are the sum of its slices.
    """
    running = {name: _slices(words, env, cwd) for name, (words, env) in commands.items()}
    seconds, shuffled = dict.fromkeys(commands, 0.0), random.Random(0).sample
    while running:
        for name in shuffled(list(running), len(running)):
            spent, has_ended = next(running[name])
            seconds[name] += spent
            if has_ended:
                del running[name]
    return seconds


def _slices(command, env, cwd):
    words = [str(word) for word in command]
    os.chdir(cwd)
    began = time.perf_counter()
    pid = os.posix_spawn(words[0], words, env, file_actions=QUIET, setsid=True)
    os.chdir("/")
    ending = os.pidfd_open(pid)
    while not select.select([ending], [], [], SLICE)[0]:
        os.killpg(pid, signal.SIGSTOP)
        yield time.perf_counter() - began, False
        began = time.perf_counter()
        os.killpg(pid, signal.SIGCONT)
    seconds = time.perf_counter() - began
    os.close(ending)
    assert os.waitpid(pid, 0)[1] == 0, words
    yield seconds, True
