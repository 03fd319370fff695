import pytest

from support.doctor_machines import Clinic


@pytest.fixture
def clinic(world):
    return Clinic(world)
