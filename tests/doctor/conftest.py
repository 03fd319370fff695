import pytest

from gpuprofile.doctor.scripts.reading import read_script
from support.doctor_machines import Clinic, card, facts_of, judged
from support.doctor_scripts import FRAMEWORKS
from support.world import MASK

from .sites import Site


@pytest.fixture
def clinic(world):
    return Clinic(world)


@pytest.fixture
def examine(tmp_path):
    """Judges a script, in which `@` is the mask's name and `§` a real @, on two cards with every framework."""

    def run(name, text, cards=None, system="linux", **more):
        path = tmp_path / name
        path.write_bytes(
            text if isinstance(text, bytes) else text.replace("@", MASK).replace("§", "@").encode()
        )
        more = {"builds": FRAMEWORKS, "script": read_script(str(path), system), **more}
        return judged(facts_of(*(cards or (card(0), card(1))), **more))

    return run


@pytest.fixture
def site(clinic, monkeypatch):
    monkeypatch.setenv("GPUPROFILE_SYSROOT", str(clinic.world.sysroot))
    return Site(clinic)
