"""Prints each speed limit's ratio to its peer: the median of paired ratios, taken in turns.

    python benchmarks/run.py [NAME...]

It uses the tests' scratch world and rigs (CONTRIBUTING.md), and exits 1 if a limit is missed or a rig is
missing. ROUNDS=5 takes fewer turns, to see that a row runs.
"""

import shutil
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

import pytest  # noqa: E402

from benchmarks import commands, doctor, jobs, moves, prompts, starts  # noqa: E402
from support.install import Installation  # noqa: E402
from support.world import World  # noqa: E402

BENCHMARKS = {
    "start": starts.warm_start,
    "cold": starts.cold_start,
    "memory": starts.memory,
    "prompt": prompts.beside_direnv,
    "open": prompts.opening_bash,
    "commands": commands.beside_typer_and_nvisel,
    "waiters": jobs.waiters,
    "batch": jobs.batch,
    "detached": jobs.detached,
    "moves": moves.beside_its_twin,
    "import": moves.importing,
    "doctor": doctor.beside_tensorflow,
}


def main(names):
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"no such benchmark: {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    missed = False
    folder = Path(tempfile.mkdtemp(prefix="gp")).resolve()
    installation = Installation(folder)
    print(f"{'work':<62}{'figure':>8}{'limit':>7}{'goal':>6}")
    for name in names or BENCHMARKS:
        world = World(installation)
        try:
            for row in BENCHMARKS[name](world):
                over = row.limit is not None and row.figure > row.limit
                missed |= over
                verdict = "  MISSED" if over else ""
                bounds = f"{row.limit or '':>7}{row.goal or '':>6}"
                print(f"{row.work:<62}{row.figure:>8.3f}{bounds}  {row.detail}{verdict}", flush=True)
        except pytest.skip.Exception as reason:
            missed = True
            print(f"{name}: not run: {reason}")
        finally:
            world.close()
    shutil.rmtree(folder)
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
