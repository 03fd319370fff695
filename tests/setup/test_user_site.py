"""The hook in the user site folder, which reaches the Pythons that `setup` has never seen."""

import sys

import pytest

from support.world import MASK

THEIRS = "print('theirs')"
SHOW = f"import os; print(os.environ.get('{MASK}'))"


@pytest.fixture
def site(world):
    world.default("gpu:1")
    return world.home / ".local/lib/python{}.{}/site-packages".format(*sys.version_info)


@pytest.mark.parametrize("file", ["usercustomize.py", "usercustomize/__init__.py"])
def test_the_users_own_usercustomize_runs_once_and_survives_removal(world, site, file):
    theirs, hooked, later = world.write(site / file, THEIRS), world.base(), world.base()
    world.gp("setup", "--yes", "--python", hooked)
    for python in (hooked, later):
        shown = world.python(f"{SHOW}; import usercustomize; print(usercustomize.__file__)", python=python)
        assert (shown.stdout, shown.stderr) == (f"theirs\n1\n{theirs}\n", "")
    world.gp("setup", "--remove", "--yes")
    assert [path for path in site.rglob("*.p*") if path.suffix != ".pyc"] == [theirs]
    assert world.python(SHOW, python=later).stdout == "theirs\nNone\n"


def test_a_sitecustomize_on_pythonpath_hides_nothing(world, site):
    base = world.base()
    world.gp("setup", "--yes", "--python", base)
    world.write("ide/sitecustomize.py", THEIRS)
    assert world.python(SHOW, python=base, env={"PYTHONPATH": "ide"}).stdout == "theirs\n1\n"


def test_a_usercustomize_on_pythonpath_is_reported_and_setup_gets_past_it(world, site):
    world.gp("setup", "--yes")
    later = world.base()
    world.put_on_path(later.parents[1], world.installation.venv)
    shadowed = {"PYTHONPATH": world.write("tool/usercustomize.py", "").parent}

    def is_missed(env):
        return any(miss["name"].startswith("python") for miss in world.json("status", env=env)["misses"])

    assert (is_missed({}), is_missed(shadowed)) == (False, True)
    world.gp("setup", "--yes", "--skip", later.parents[1], env=shadowed)
    assert (is_missed(shadowed), world.python(SHOW, python=later, env=shadowed).stdout) == (False, "1\n")
