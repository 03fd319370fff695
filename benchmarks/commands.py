"""How soon a command answers."""

import itertools

from benchmarks.turns import in_turns, ratio, timed
from support.rigs import rig


def beside_nvisel(world):
    world.machine("server-8x-m2050")
    world.gp("set", "default", "gpu:0")
    world.gp("use", "gpu:1")
    world.gp("setup", "--yes")
    env = world.env | {"LOGLEVEL": "CRITICAL"}
    completing = {
        "_GPUPROFILE_COMPLETE": "complete_bash",
        "COMP_WORDS": "gpuprofile use gpu:",
        "COMP_CWORD": "2",
    }
    assert "gpu:7" in world.gp(env=completing).stdout

    def ours(*words, env=env):
        return timed([world.installation.venv / "bin/gpuprofile", *words], env, world.cwd)

    changes = itertools.cycle([ours("set", "default", "gpu:2"), ours("set", "default", "gpu:3")])
    works = {
        "status": (ours("status"), 1.0, 0.6),
        "devices": (ours("devices"), 1.0, 0.6),
        "list": (ours("list"), 1.0, 0.6),
        "set": (lambda: next(changes)(), 1.0, 0.6),
        "completing a card": (ours(env=env | completing), 1.0, 0.6),
        "run auto -- true": (ours("run", "auto", "--", "true"), 0.6, 0.35),
    }
    contenders = {work: contender for work, (contender, _, _) in works.items()}
    nvisel = timed([rig("tools") / "bin/nvisel", "-n", "1"], env, world.cwd)
    times = in_turns({**contenders, "nvisel": nvisel}, 40)
    for work, (_, limit, goal) in works.items():
        yield ratio(f"{work} / nvisel -n 1", times[work], times["nvisel"], limit, goal)
