import pytest

from support.docker import engine  # noqa: F401
from support.slurm import cluster, slurm  # noqa: F401


@pytest.fixture
def server(world):
    """The world, on a server where only cards 2, 5 and 7 are free."""
    world.machine("server-8x-h100")
    return world
