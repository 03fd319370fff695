"""Takes turns, since times on a shared machine swing by more than the differences being measured."""

import os
import random
import statistics
import time
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    figure: float
    limit: float | None = None
    goal: float | None = None
    detail: str = ""


def in_turns(contenders, rounds):
    """Each contender is a function that returns its seconds. The order is shuffled for each round."""
    shuffle, names = random.Random(0).shuffle, list(contenders)
    rounds = min(rounds, int(os.environ.get("ROUNDS", rounds)))
    times = {name: [] for name in names}
    for number in range(-2, rounds):  # two rounds warm up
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
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in (0, 1, 2)]

    def once():
        os.chdir(cwd)
        began = time.perf_counter()
        _, status = os.waitpid(os.posix_spawn(words[0], words, env, file_actions=quiet, setsid=True), 0)
        seconds = time.perf_counter() - began
        os.chdir("/")
        assert status == 0, words
        return seconds

    return once
