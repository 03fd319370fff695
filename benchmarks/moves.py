"""What moving a program's requests costs it."""

import itertools
import shutil
import statistics
import subprocess
from functools import partial

from benchmarks.turns import Row, at_most, in_slices, in_turns, ratio
from support.install import site_of
from support.rigs import rig
from support.world import MASK

PROCESSES, GENERATIONS = 4, 16  # a side's at one time, and how often they are replaced
ON_CPU, ON_CARD, HIDDEN, SHOWN = {"GPUPROFILE": "cpu"}, {"GPUPROFILE": "gpu:0"}, {MASK: "-1"}, {MASK: "0"}
# A full garbage collection costs 6% of the import. It follows this many young ones, and moves with each object made.
YOUNG_IN_MIDDLE, YOUNG_IN_FULL, PHASES = 12, 132, 44
IMPORT_IN_PHASE = "import gc; [gc.collect(age) for age in [1] * {} + [0] * {}]; import torch"
# For each line that it reads, it prints the seconds that a step takes.
TRAINING = """
import sys, time, torch

device = sys.argv[1]
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in sys.stdin:
    began = time.perf_counter()
    for _ in range(100):
        inputs, targets = torch.randn(8, 16).to(device), torch.zeros(8, 1, device=device)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    print((time.perf_counter() - began) / 100, flush=True)
"""


def _trainer(world, python, device, env):
    """Several take turns, since its random addresses can make one process 1% faster than its like."""
    start = partial(world.start, python, "-c", TRAINING, device, env=env, stdout=subprocess.PIPE)
    children = itertools.cycle([start() for _ in range(PROCESSES)])

    def step():
        child = next(children)
        child.stdin.write("\n")
        child.stdin.flush()
        return float(child.stdout.readline())

    return step


def _pythons(world):
    """A hooked one, and its like with no hook."""
    world.with_runtime().env["PYTHONPYCACHEPREFIX"] = str(world.root / "bytecode")  # the rig has none
    package = site_of(world.installation.venv) / "gpuprofile"
    original = package.resolve()
    package.unlink()  # no real install has the tests' link, which PyTorch would follow for each module
    shutil.copytree(original, package)
    return world.hooked(rig("torch")), world.unhooked(rig("torch"), "bare")


def _steps(world, hooked, bare):
    trainers = {
        "moved": _trainer(world, hooked, "cuda", ON_CPU),
        "unmoved": _trainer(world, hooked, "cpu", ON_CPU),
        "twin": _trainer(world, bare, "cpu", HIDDEN),
        "card": _trainer(world, hooked, "cpu", ON_CARD),
        "card's twin": _trainer(world, bare, "cpu", SHOWN),
    }
    for step in [*trainers.values()] * PROCESSES:  # until all have started
        step()
    times = in_turns(trainers, 100)
    while world.children:
        child = world.children.pop()
        child.kill()  # PyTorch takes a second to leave
        child.communicate()
    return times


def beside_its_twin(world):
    pythons = _pythons(world)
    generations = [_steps(world, *pythons) for _ in range(at_most(GENERATIONS))]
    times = {name: [seconds for one in generations for seconds in one[name]] for name in generations[0]}
    yield ratio("a tiny step on cuda, under cpu / its edited twin", times["moved"], times["twin"], 1.10, 1.02)
    yield ratio("  with nothing to move", times["unmoved"], times["twin"], 1.02)
    yield ratio("  with nothing to move, under a card", times["card"], times["card's twin"], 1.02)


def importing(world):
    """A mean over the collector's phases, so that a collection counts as often as the hook brings it on."""
    hooked, bare = _pythons(world)
    pythons = {"under cpu": (hooked, ON_CPU), "under a card": (hooked, ON_CARD), "bare": (bare, HIDDEN)}

    def seconds(code):
        commands = {name: ([python, "-c", code], world.env | env) for name, (python, env) in pythons.items()}
        return in_slices(commands, world.cwd)

    seconds("import torch")  # which writes the bytecode
    phases = [divmod(at * YOUNG_IN_FULL // PHASES, YOUNG_IN_MIDDLE) for at in range(at_most(PHASES))]
    for work, limit, rounds in [
        ("import torch", 1.03, [seconds(IMPORT_IN_PHASE.format(*phase)) for phase in phases]),
        ("  as a program's first line", None, [seconds("import torch") for _ in range(at_most(4))]),
    ]:
        mean = {name: statistics.mean(one[name] for one in rounds) for name in pythons}
        for name in ("under cpu", "under a card"):
            detail = f"{mean[name]:.2f} s against {mean['bare']:.2f} s"
            yield Row(f"{work}, {name} / with no hook", mean[name] / mean["bare"], limit, detail=detail)
