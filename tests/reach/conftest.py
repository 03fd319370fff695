import pytest

from support.shells import SHELLS, Shell


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.rigs] * (name != "bash")) for name in SHELLS])
def shell(request, world):
    """Each shell in turn, not yet opened, for a user whose default is gpu:0."""
    world.default("gpu:0")
    made = Shell(world, request.param)
    yield made
    made.close()
