"""Machines adapted from public reports, with model-labelled causes, examined by the real command."""

import pytest

from support import doctor_installs as install
from support.rigs import program
from support.world import MASK

RTX_3090, GTX_1080_TI = ("RTX 3090", "8.6"), ("GTX 1080 Ti", "6.1")
FROM_MAXWELL, FROM_VOLTA = "50 60 70 75 80 86 90", "70 75 80 86 90 100 120"


def old_tensorflow(clinic, version, cuda, cudnn, name="tensorflow-gpu"):
    install.tensorflow(clinic.site, version, cuda, cudnn[0], name)
    clinic.search_first(install.toolkit(clinic.world.root / "cuda", "11" if cuda == "11.2" else cuda, cudnn))


def test_a_toolkit_is_not_a_driver(clinic):
    clinic.world.no_driver()
    clinic.file("/etc/os-release", "ID=ubuntu\nID_LIKE=debian")
    clinic.on_bus("nvidia")
    old_tensorflow(clinic, "2.3.0", "10.1", "7.6.5", "tensorflow")
    clinic.doctor().only("driver-missing", "not with the CUDA toolkit", "ubuntu-drivers install", "reboot")


def test_secure_boot_refuses_an_unsigned_module_and_leaves_the_card_to_nouveau(clinic):
    clinic.cards("470.74", "11.4", ("RTX 2060 SUPER", "7.5"), state="not-loaded")
    clinic.on_bus("nvidia", driver="nouveau")
    clinic.file("/proc/sys/kernel/osrelease", "5.14.9")
    clinic.file("/lib/modules/5.14.9/extra/nvidia/nvidia.ko.xz")
    clinic.file("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c", "\6\0\0\0\1")
    install.torch(clinic.site, "1.9.1+cu111", "11.1", "37 50 60 70 75 80 86")
    clinic.doctor().only("driver-not-loaded", "Secure Boot", "nouveau", "mokutil", "Reinstalling alone")


def test_an_upgrade_without_a_reboot(clinic):
    clinic.cards("384.111", "9.0", ("GTX 1070", "6.1"), state="mismatch")
    clinic.module("384.90")
    clinic.failing("libcuda.so.1", "cuInit", 100)
    install.put(clinic.world.root / "failing/libcuda.so.1.384.111")
    old_tensorflow(clinic, "1.4.1", "8.0", "6.0.21")
    clinic.doctor().only("driver-mismatch", "384.90", "384.111", "sudo reboot")


def test_a_driver_that_never_answers_does_not_hold_up_the_doctor(clinic):
    clinic.cards("396.44", "9.2", *[("Tesla P100", "6.0")] * 8, state="hangs")
    install.torch(clinic.site, "0.4.1", "9.0")
    report = clinic.doctor("--probe", env={"GPUPROFILE_DRIVER_TIMEOUT": "0.5"})
    report.only("driver-hangs", "no answer in 0.5 s", "sudo reboot")


def test_a_container_started_without_the_card(clinic):
    clinic.world.no_driver()
    clinic.file("/.dockerenv")
    clinic.on_bus("nvidia", driver="nvidia")
    clinic.module("535.183.01")
    install.torch(clinic.site, "2.2.2+cu121", "12.1", FROM_MAXWELL)
    clinic.doctor().only("container-no-gpu", "--gpus all", "Container Toolkit", "no driver belongs inside")


@pytest.mark.parametrize("state", ["unknown-error", "lost"])
def test_one_card_of_four_has_fallen_off_the_bus(clinic, state):
    clinic.cards(
        "535.129.03", "12.2", GTX_1080_TI, (*GTX_1080_TI, {"state": state}), GTX_1080_TI, GTX_1080_TI
    )
    for bus in range(2, 6):
        clinic.on_bus("nvidia", f"0000:0{bus}:00.0", "nvidia")
    install.torch(clinic.site, "2.1.0+cu121", "12.1", FROM_MAXWELL)
    found = clinic.doctor().only("gpu-lost", "gpu:1 has", "0000:03:00.0", "reboot", "power, cooling and slot")
    assert "0000:02:00.0" not in str(found)


def test_after_a_suspend_the_mask_is_not_blamed(clinic):
    clinic.cards("515.65.01", "11.7", ("RTX 3080", "8.6"))
    clinic.failing("libcuda.so.1", "cuInit", 999)
    install.torch(clinic.site, "1.13.0+cu117", "11.7", "37 50 60 70 75 80 86")
    clinic.doctor().only("cuda-init-failed", "modprobe -r nvidia_uvm", "the mask is not at fault")


def test_the_toolkits_stub_comes_first_and_the_command_takes_it_away(clinic):
    clinic.cards("515.65.01", "11.7", ("RTX 3080", "8.6"))
    clinic.file("/.dockerenv")
    clinic.failing("libcuda.so.1", "cuInit", 34, "cuda/lib64/stubs")
    install.torch(clinic.site, "1.12.1+cu116", "11.6", "37 50 60 70 75 80 86")
    command = clinic.doctor().only("libcuda-stub", "lib64/stubs off LD_LIBRARY_PATH")["command"]
    clinic.world.link(program("paste"))
    assert "All clear" in clinic.world.run("sh", "-c", f"{command}; gpuprofile doctor").stdout


def test_an_empty_mask_from_a_launcher(clinic):
    clinic.cards("550.54.15", "12.4", *[("A100", "8.0")] * 8)
    install.torch(clinic.site, "2.4.0+cu121", "12.1", FROM_MAXWELL)
    clinic.doctor(env={MASK: ""}).only("mask-hides-all", f"unset {MASK}", "launcher", "not the same as unset")


def test_a_repeat_hides_every_card(clinic):
    clinic.cards("570.133.07", "12.8", RTX_3090, RTX_3090)
    install.torch(clinic.site, "2.8.0+cu128", "12.8", FROM_VOLTA)
    found = clinic.doctor(env={MASK: "0,1,1"}).only("mask-invalid", "names card 1 twice", "gets no card")
    assert found["command"] == f"export {MASK}=0,1"


def test_a_mask_copied_from_a_readme(clinic):
    clinic.cards("550.120", "12.4", *[("TITAN X", "6.1")] * 2)
    install.torch(clinic.site, "2.5.1+cu124", "12.4", FROM_MAXWELL)
    clinic.doctor(env={MASK: "2"}).only("mask-missing-card", "gpu:0, gpu:1 (TITAN X)", f"unset {MASK}")


def test_a_forgotten_export_beats_the_stored_default(clinic):
    clinic.cards("570.133.07", "12.8", RTX_3090, RTX_3090)
    install.torch(clinic.site, "2.8.0+cu128", "12.8", FROM_VOLTA)
    clinic.world.default("gpu:0")
    report = clinic.doctor(env={MASK: "1"})
    report.only("mask-overridden", "a program gets gpu:1", "config.toml", f"unset {MASK}", severity="warning")


def test_cuda_counts_from_the_fastest_card(clinic):
    clinic.cards("418.74", "10.1", ("GTX 1060", "6.1"), ("RTX 2080 Ti", "7.5", {"multiprocessors": 68}))
    old_tensorflow(clinic, "1.13.1", "10.0", "7.4.2")
    report = clinic.doctor(env={MASK: "1"})
    report.only("order-mismatch", "gives gpu:0 (GTX 1060)", "=PCI_BUS_ID", "use gpu:1", severity="warning")


def test_jax_without_its_plugin(clinic):
    clinic.cards("550.144.03", "12.4", ("RTX A5000", "8.6"))
    install.jax(clinic.site, "0.5.3")
    clinic.doctor().only("cpu-build", "jax[cuda12]", "too old for CUDA 13")


def test_two_tensorflows_in_one_folder(clinic):
    clinic.cards("396.54", "9.2", ("GTX 1080", "6.1"))
    old_tensorflow(clinic, "1.10.1", "9.0", "7.1.4")
    install.tensorflow(clinic.site, "1.9.0")
    clinic.doctor().only(
        "install-broken", "uninstall -y tensorflow tensorflow-gpu", "install tensorflow-gpu==1.10.1"
    )


def test_a_driver_below_the_floor_of_the_build(clinic):
    clinic.cards("470.182.03", "11.4", ("Tesla T4", "7.5"))
    install.torch(clinic.site, "2.1.0+cu121", "12.1", FROM_MAXWELL)
    clinic.doctor().only("driver-too-old", "driver to 525.60.13 or later", "/whl/cu118")


def test_the_cudnn_that_is_found_first_is_too_early(clinic):
    clinic.cards("515.86.01", "11.7", ("A30", "8.0"))
    install.jax(clinic.site, "0.4.7", "0.4.7+cuda11.cudnn86")
    clinic.search_first(install.toolkit(clinic.world.root / "cuda", "11", "8.5.0"))
    clinic.doctor().only("library-version", "cuda/lib/libcudnn.so.8", "8.5.0", "cuDNN 8.6, or a later 8.x")


def test_a_card_that_is_listed_but_has_no_code(clinic):
    clinic.cards("550.163.01", "12.4", GTX_1080_TI)
    install.torch(clinic.site, "2.8.0+cu128", "12.8", FROM_VOLTA)
    clinic.doctor().only("gpu-too-old", "sm_70", "/whl/cu126")


def test_a_card_that_is_newer_than_the_build(clinic):
    clinic.cards("570.133.07", "12.8", ("RTX 5090", "12.0"))
    install.torch(clinic.site, "2.5.1+cu124", "12.4", FROM_MAXWELL)
    clinic.doctor().only("gpu-too-new", "PyTorch 2.7 for CUDA 12.8", "/whl/cu128")


def test_ones_own_idle_kernel_holds_the_memory(clinic):
    install.put(clinic.site / "ipykernel_launcher.py", "input()")
    pid = clinic.world.start("python", "-m", "ipykernel_launcher", "-f", "/private/kernel.json").pid
    clinic.cards("470.182.03", "11.4", (*GTX_1080_TI, {"compute_processes": f"{pid}:11020"}))
    old_tensorflow(clinic, "2.10.1", "11.2", "8.1.1", "tensorflow")
    found = clinic.doctor().only("gpu-busy", "python ipykernel_launcher", f"kill {pid}", 'memory = "growth"')
    assert "private" not in str(found)


def test_the_three_cuda_numbers_need_not_agree(clinic):
    clinic.cards("440.59", "10.2", ("GTX 1080", "6.1"))
    install.put(clinic.world.bin / "nvcc", "#!/bin/sh\necho release 9.1").chmod(0o755)
    install.torch(clinic.site, "1.4.0", "10.1", "37 50 60 61 70 75")
    assert clinic.doctor().findings == []


def test_wsl_has_no_device_files_and_needs_no_linux_driver(clinic):
    clinic.cards("546.17", "12.3", ("RTX 4080 Laptop", "8.9"))
    clinic.file("/dev/dxg")
    clinic.file("/proc/sys/kernel/osrelease", "5.15.133.1-microsoft-standard-WSL2")
    clinic.file("/sys/bus/pci/devices/1a2b:00:00.0/vendor", "0x1414")
    install.tensorflow(clinic.site, "2.15.0", "12.2", "8")
    install.pip_libraries(clinic.site, "8.9.4")
    assert clinic.doctor().findings == []


def test_no_cudnn_can_help_a_fermi_card(clinic):
    clinic.world.machine("laptop-820m")
    install.tensorflow(clinic.site, "0.10.0", name="tensorflow-gpu")
    clinic.doctor().only("gpu-too-old", "cuDNN ever ran below 3.0", "gpuprofile set default cpu")
    clinic.world.gp("set", "default", "cpu")
    assert clinic.doctor().codes == []
