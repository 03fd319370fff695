"""Prints each speed limit's ratio to its peer: the median of paired ratios, taken in turns.

    python benchmarks/run.py [NAME...]

It uses the tests' scratch world and rigs (docs/development.md), and exits 1 if a limit is missed.
"""

import shutil
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

import pytest  # noqa: E402

from benchmarks import doctor, jobs, prompts, starts  # noqa: E402
from support.install import Installation  # noqa: E402
from support.world import World  # noqa: E402

BENCHMARKS = {
    "start": starts.warm_start,
    "memory": starts.memory,
    "prompt": prompts.beside_direnv,
    "run": jobs.run_auto,
    "waiters": jobs.waiters,
    "batch": jobs.batch,
    "detached": jobs.detached,
    "doctor": doctor.beside_tensorflow,
}


def main(names):
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"no such benchmark: {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    missed = False
    folder = Path(tempfile.mkdtemp(prefix="gp")).resolve()
    installation = Installation(folder)
    print(f"{'work':<58}{'figure':>8}{'limit':>7}{'goal':>6}")
    for name in names or BENCHMARKS:
        world = World(installation)
        try:
            for row in BENCHMARKS[name](world):
                over = row.limit is not None and row.figure > row.limit
                missed |= over
                bounds = f"{row.limit or '':>7}{row.goal or '':>6}"
                print(
                    f"{row.work:<58}{row.figure:>8.3f}{bounds}  {row.detail}{'  MISSED' * over}", flush=True
                )
        except pytest.skip.Exception as reason:
            print(f"{name}: not run: {reason}")
        finally:
            world.close()
    shutil.rmtree(folder)
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
