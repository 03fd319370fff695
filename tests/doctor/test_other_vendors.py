"""AMD and Intel cards, alone and beside NVIDIA's, as sysfs shows them."""

import pytest

from gpuprofile.doctor.facts import BusCard, DeviceFile, Facts, Host, Setting
from gpuprofile.hardware.cards import Card, Driver
from support import doctor_installs as install
from support.doctor_machines import build, judged
from support.sysfs import GIB, add_amd, add_intel

HIP, ROCR = "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
RADEONS = (Card("amd", 0, "Radeon"), Card("amd", 1, "Radeon"))


def machine(*cards, host=None, variables=None, builds=()):
    return Facts(
        host or Host(), Driver("missing"), cards, setting=Setting(variables=variables or {}), builds=builds
    )


def test_an_amd_card_wants_a_rocm_build_and_no_nvidia_driver(clinic):
    clinic.world.no_driver()
    add_amd(clinic.world, 1, 0x0A)
    install.torch(clinic.site, "2.8.0", "12.8")
    clinic.doctor().only("cpu-build", "built for NVIDIA cards only", "amd:0", "ROCm build")
    install.torch(clinic.site, "2.8.0", hip="6.4")
    report = clinic.doctor()
    assert (report.codes, "gfx1100" in report.notes[0]) == ([], True)


def test_a_discrete_intel_card_is_preferred_to_the_integrated_one(clinic):
    clinic.world.no_driver()
    add_intel(clinic.world)
    install.torch(clinic.site, "2.8.0+cpu")
    clinic.doctor().only("no-gpu", "Intel")
    add_intel(clinic.world, "0000:20:00.0", "Arc B580", tiles=1)
    clinic.doctor().only("cpu-build", "intel:0", "/whl/xpu")


def test_on_a_mixed_machine_the_build_and_the_choice_say_whose_driver_matters(clinic):
    add_amd(clinic.world, 1, 0x0A)
    install.torch(clinic.site, "2.8.0", hip="6.4")
    clinic.world.default("gpu:0")
    clinic.doctor().only("cpu-build", "built for AMD cards only", "gpuprofile set default amd:0")
    clinic.world.default("amd:0")
    clinic.world.machine("broken-mismatch")
    assert clinic.doctor().codes == []


@pytest.mark.parametrize(
    ("variables", "codes"),
    [
        ({HIP: "1"}, []),
        ({HIP: "0", "CUDA_VISIBLE_DEVICES": "-1"}, []),
        ({"CUDA_VISIBLE_DEVICES": ""}, ["mask-hides-all"]),
        ({ROCR: "-1"}, ["mask-hides-all"]),
        ({HIP: "2"}, ["mask-missing-card"]),
        ({HIP: "1", ROCR: "1"}, ["mask-missing-card"]),
        ({HIP: "all"}, ["mask-invalid"]),
    ],
)
def test_amds_two_layers_of_masks(variables, codes):
    assert judged(machine(*RADEONS, variables=variables)).codes == codes


@pytest.mark.parametrize(("mask", "codes"), [("", []), ("0.0", []), ("-1", ["mask-hides-all"])])
def test_to_intel_an_empty_mask_means_every_card(mask, codes):
    xpu = build("torch", "2.8.0+xpu", backend="xpu")
    assert (
        judged(machine(Card("intel", 0), variables={"ZE_AFFINITY_MASK": mask}, builds=(xpu,))).codes == codes
    )


@pytest.mark.parametrize(
    ("driver", "container", "code", "phrase"),
    [
        (None, None, "driver-missing", "modprobe amdgpu"),
        ("amdgpu", None, "driver-not-loaded", "kfd"),
        ("amdgpu", "docker", "container-no-gpu", "--device /dev/kfd"),
        ("radeon", None, "gpu-too-old", "set default cpu"),
    ],
)
def test_an_amd_card_on_the_bus_that_rocm_does_not_list(driver, container, code, phrase):
    host = Host(container=container, bus=(BusCard("amd", "0000:0a:00.0", driver),))
    judged(machine(host=host)).only(code, phrase)


def test_an_amd_card_that_is_closed_or_full():
    host = Host(device_files=(DeviceFile("/dev/kfd", 0o660, "render", opens=False),))
    judged(machine(Card("amd", 0, denied=True), host=host)).only("device-permission", "usermod -aG render")
    judged(machine(Card("amd", 0, memory_total=8 * GIB, memory_used=8 * GIB))).only("gpu-busy", "amd:0")


def test_apples_gpu_is_not_known_rather_than_absent():
    report = judged(machine(host=Host("macos", "arm64"), builds=(build("torch", "2.8.0"),)))
    assert (report.codes, "Apple" in report.notes[0]) == ([], True)
