"""A real Slurm with four fake GPUs, from tests/rigs/slurm."""

import os
import tempfile

import pytest

from support.install import call
from support.rigs import RIGS, need_root, program
from support.world import World, eventually

CLIENTS = ("srun", "sbatch", "salloc", "squeue", "sinfo", "scontrol", "scancel")


class Submitter(World):
    """The same world, with its commands run where they reach the cluster."""

    def __init__(self, world, folder):
        vars(self).update(vars(world))
        self.folder = folder

    def _inside(self, command):
        rig = [program("env"), f"PATH={os.environ['PATH']}", RIGS / "slurm", "run", self.folder]
        return [*rig, "env", f"PATH={self.env['PATH']}", *command]

    def run(self, *command, **options):
        return super().run(*self._inside(command), **options)

    def start(self, *command, **options):
        return super().start(*self._inside(command), **options)

    def queued(self):
        return self.run("squeue", "--noheader", "--array", "--format=%i").stdout.split()


@pytest.fixture(scope="module")
def cluster(installation):
    need_root("start Slurm")
    for name in ("slurmctld", "slurmd", "munged", "ip", "unshare", "nsenter", *CLIENTS):
        program(name)
    folder = tempfile.mkdtemp(dir=installation.root, prefix="s")
    call(RIGS / "slurm", "start", folder, cwd=folder)
    yield folder
    call(RIGS / "slurm", "stop", folder)


@pytest.fixture
def slurm(world, cluster):
    """A user of the cluster. The node has the cards of server-8x-m2050.ini, and Slurm manages 0 to 3."""
    world.machine("server-8x-m2050")
    world.link(*map(program, CLIENTS))
    submitter = Submitter(world, cluster)
    yield submitter
    submitter.run("scancel", "--partition=main")
    eventually(lambda: not submitter.queued(), 90)
