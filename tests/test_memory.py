"""What `memory` exports and reports. test_frameworks.py shows what the real frameworks make of it."""

import pytest

from support.install import make_venv, site_of

GROWTH = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
CUPY = "CUPY_GPU_MEMORY_LIMIT"


def exported(world, **options):
    environ = world.environ(**options)
    return {
        name: environ[name]
        for name in environ
        if name.startswith(("TF_", "XLA_", "CUPY_", "PYTORCH_", "JAX_"))
    }


@pytest.mark.parametrize(
    ("memory", "cupy"), [("growth", None), ("0.8", "80%"), ("4g", str(4 << 30)), ("4096MiB", str(4 << 30))]
)
def test_only_what_is_safe_in_every_version_is_exported(world, memory, cupy):
    world.gp("set", "default", "gpu:0", "--memory", memory)
    assert exported(world) == GROWTH | ({CUPY: cupy} if cupy else {})


def test_the_users_own_settings_win(world):
    world.default("gpu:0", 'memory = "50%"')
    theirs = {"TF_FORCE_GPU_ALLOW_GROWTH": "false", CUPY: "10%", "XLA_CLIENT_MEM_FRACTION": "0.2"}
    assert exported(world, env=theirs) == GROWTH | theirs


@pytest.mark.parametrize(
    ("memory", "words"),
    [("120%", "at most 100%"), ("0", "above 0"), ("4G B", "4GiB"), ("13GiB", "12 GiB of gpu:0")],
)
def test_an_amount_that_cannot_work_is_refused(world, memory, words):
    done = world.gp("set", "default", "gpu:0", "--memory", memory, status=None)
    assert (done.returncode != 0, words in done.stderr, world.store.exists()) == (True, True, False)


def test_status_says_what_each_installed_framework_gets(world):
    venv = make_venv(world.root / "venv")
    for name in ("torch", "jax"):
        (site_of(venv) / name).mkdir()
    world.put_on_path(venv, world.installation.venv)
    world.default("gpu:0", 'memory = "50%"')
    assert world.json("status", env={"XLA_CLIENT_MEM_FRACTION": "0.2"})["memory"] == {
        "PyTorch": "grows as needed, up to 50% of a card (6 GiB)",
        "JAX": "grows as needed, up to the limit in your own variable",
    }


@pytest.mark.parametrize("name", ["tensorflow", "torch", "jax"])
def test_a_version_that_cannot_be_capped_falls_back_on_growth_and_says_so_once(world, name):
    world.framework(name)
    world.default("gpu:0", 'memory = "4GiB"')
    noise = world.python(f"import {name}, importlib; importlib.reload({name})").stderr
    assert (noise.count("\n"), "grows as needed" in noise) == (1, True)
    world.default("gpu:0", 'memory = "growth"')
    assert world.python(f"import {name}").stderr == ""


def test_jax_is_told_of_the_cpu_only_while_it_is_imported(world):
    world.framework("jax", "import os; platforms = os.environ.get('JAX_PLATFORMS')")
    world.default("cpu")
    assert exported(world, before="import jax; assert jax.platforms == 'cpu'") == {}
