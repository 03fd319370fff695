"""For a machine with a real NVIDIA card: `scripts/test-gpu`. Each skips elsewhere, in CI too.

The first card must be idle. A framework is taken from its rig, or else from GPUPROFILE_TEST_PYTHON.
With the simulated driver on PATH and in LD_LIBRARY_PATH, all run but those that compute.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.rigs import RIGS, rigs_folder
from support.world import MASK, ORDER, eventually, uuids_in

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="no NVIDIA driver")]
computes = pytest.mark.skipif("SIMGPU_MACHINE" in os.environ, reason="the simulated driver computes nothing")

ALLOCATE = {
    "torch": "import torch; allocate = lambda size: torch.empty(size, dtype=torch.uint8, device='cuda')",
    "jax": "import jax; allocate = lambda size: jax.numpy.ones(size // 4, 'float32').block_until_ready()",
    "cupy": "import cupy; allocate = cupy.cuda.alloc",
    "tensorflow": "import tensorflow as tf; allocate = lambda size: tf.random.uniform([size // 4])",
}


@pytest.fixture
def real(world):
    """The world, on this machine's own driver. `cards` lists nvidia-smi's UUIDs."""
    listing = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True)
    if listing.returncode or not listing.stdout.strip():
        pytest.skip("no NVIDIA card")
    world.cards = listing.stdout.decode().split()
    world.link(shutil.which("nvidia-smi"))
    for name in ("GPUPROFILE_SYSROOT", "LD_LIBRARY_PATH", "SIMGPU_MACHINE"):
        del world.env[name]
    world.env |= {
        name: os.environ[name] for name in ("LD_LIBRARY_PATH", "SIMGPU_MACHINE") if name in os.environ
    }
    return world


def python_with(world, framework):
    given = os.environ.get("GPUPROFILE_TEST_PYTHON")
    for prefix in [rigs_folder() / framework, *([Path(given).parents[1]] if given else [])]:
        if any(prefix.glob(f"lib/python*/site-packages/{framework}")):
            return world.hooked(prefix)
    return pytest.skip(f"{framework} is not installed")


def shown(world, *before, **options):
    return uuids_in(world.run(*before, "cuda-devices", status=None, **options).stdout)


def test_numbers_are_nvidia_smis_and_the_first_listed_is_cuda_0(real):
    backwards = ",".join(map(str, reversed(range(len(real.cards)))))
    assert shown(real, "gpuprofile", "run", f"gpu:{backwards}", "--") == real.cards[::-1]
    assert shown(real, "gpuprofile", "run", "cpu", "--") == []
    assert [card["uuid"] for card in real.json("devices")["cards"]] == real.cards


@pytest.mark.parametrize("order", [None, "PCI_BUS_ID", "pci_bus_id"])
def test_status_reads_a_mask_as_the_driver_does(real, order):
    first = real.cards[0]
    for mask in [
        "0",
        " 0",
        "0abc",
        "0,0",
        "0,-1",
        "-1,0",
        "",
        "1,0",
        first,
        first[:9],
        first.lower(),
        f"{first},0",
    ]:
        env = {MASK: mask, ORDER: order}
        assert [card["uuid"] for card in real.json("status", env=env)["cards"]] == shown(real, env=env), mask


def test_a_claim_keeps_the_card_until_its_job_is_killed(real):
    real.gp("set", "one", "auto", "--pool", "gpu:0")
    job = real.job("one")
    assert eventually(lambda: uuids_in(job.out())) == real.cards[:1]
    real.gp("run", "one", "--timeout", "1", "--", "true", status=125)
    job.kill()
    assert shown(real, "gpuprofile", "run", "one", "--timeout", "30", "--") == real.cards[:1]


def test_the_driver_does_what_the_simulated_one_assumes(real):
    code = f"""
        import ctypes, os, gpuprofile
        cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        print(cuda.cuDeviceGetCount(ctypes.byref(count)))
        gpuprofile.use("cpu")
        print(cuda.cuInit(0))
        gpuprofile.use("gpu:0")
        print(cuda.cuInit(0))
        os.environ["{MASK}"] = "-1"
        print(cuda.cuDeviceGetCount(ctypes.byref(count)), count.value)
        gpuprofile.use("cpu")
    """
    done = real.python(code, status=1)
    assert (done.stdout.split(), "TooLateError" in done.stderr) == (["3", "100", "0", "0", "1"], True)


def test_under_cpu_no_device_file_stays_open(real):
    real.default("cpu")
    script = (RIGS / "what_cuda_sees.py").read_text()
    printed = real.python(script + "import os; os.system(f'ls -l /proc/{os.getpid()}/fd')").stdout
    assert ("sees no card" in printed, "/dev/nvidia" in printed) == (True, False)


@computes
@pytest.mark.parametrize("framework", ALLOCATE)
def test_a_memory_cap_is_enforced(real, framework):
    python = python_with(real, framework)
    real.gp("set", "default", "gpu:0", "--memory", "1GiB")
    done = real.python(
        f"{ALLOCATE[framework]}\nallocate(256 << 20)\nprint('fits')\nallocate(2 << 30)", python, status=1
    )
    assert done.stdout == "fits\n"
    assert any(words in done.stderr for words in ("OutOfMemory", "RESOURCE_EXHAUSTED", "ResourceExhausted"))


def test_under_strict_pytorch_stays_on_the_chosen_card(real):
    python = python_with(real, "torch")
    code = f"import os, torch; os.environ['{MASK}'] = '7'; print(torch.cuda.device_count())"
    for device, count in [("gpu:0", "1\n"), ("cpu", "0\n")]:
        assert real.gp("run", device, "--strict", "--", python, "-c", code).stdout == count


def test_pytorch_claims_the_card_at_its_first_use_and_not_at_its_import(real):
    python = python_with(real, "torch")
    real.gp("set", "default", "auto", "--pool", "gpu:0")
    script = real.start(python, "-uc", "import torch; input('imported'); input(torch.cuda.device_count())")

    def claims_once_it_says(text):
        eventually(lambda: script.out() == text or script.poll() is not None, 180)
        return [claim["pid"] for claim in real.json("devices")["cards"][0]["claims"]]

    assert claims_once_it_says("imported") == []
    print(file=script.stdin, flush=True)
    assert claims_once_it_says("imported1") == [script.pid]


@computes
def test_doctor_finds_no_error_and_its_probe_computes(real):
    findings = real.json("doctor", "--probe", "--python", python_with(real, "torch"))["findings"]
    assert [finding for finding in findings if finding["severity"] == "error"] == []
