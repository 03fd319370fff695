"""The published wheels, on the simulated driver."""

import json

import pytest

from support.rigs import rig

pytestmark = pytest.mark.frameworks
each_framework = pytest.mark.parametrize("name", ["tensorflow", "torch", "jax"])


@each_framework
def test_a_healthy_workstation_has_no_finding(clinic, name):
    assert clinic.doctor("--python", rig(name)).findings == []


@each_framework
@pytest.mark.parametrize(
    ("machine", "code"),
    [
        ("laptop-820m", "gpu-too-old"),
        ("broken-mismatch", "driver-mismatch"),
        ("broken-not-loaded", "driver-not-loaded"),
    ],
)
def test_the_cause_lies_in_the_machine(clinic, name, machine, code):
    clinic.world.machine(machine)
    clinic.doctor("--python", rig(name)).only(code)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("tensorflow", "tensorflow[and-cuda]==2.16.*"),
        ("torch", "/whl/cu126"),
        ("jax", "nvidia-cudnn-cu12<9.11"),
    ],
)
def test_a_maxwell_card_is_given_the_last_build_for_it(clinic, name, advice):
    clinic.world.machine("laptop-gtx960m")
    clinic.doctor("--python", rig(name)).only("gpu-too-old", advice)


@each_framework
def test_the_probe_computes_on_the_cpu_when_that_is_the_choice(world, name):
    world.default("cpu")
    assert "ran on the CPU" in world.gp("doctor", "--probe", "--python", rig(name)).stdout


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("tensorflow", "it lists NVIDIA GeForce RTX 4090"),
        ("torch", "ran on the CPU"),
        ("jax", "ran on the CPU"),
    ],
)
def test_the_probe_finds_out_that_the_simulated_driver_cannot_compute(clinic, name, phrase):
    clinic.doctor("--probe", "--python", rig(name)).only("probe-failed", phrase)


def test_require_stops_tensorflow_on_a_card_that_it_would_list(world):
    world.machine("laptop-gtx960m")
    world.default("gpu:0", "require = true")
    done = world.python("import tensorflow", python=world.hooked(rig("tensorflow")), status=1)
    assert "[gpu-too-old]" in done.stderr


@each_framework
def test_require_lets_a_whole_install_through(world, name):
    world.default("gpu:1", "require = true")
    assert world.python(f"import {name}; print('in')", python=world.hooked(rig(name))).stdout == "in\n"


@pytest.mark.parametrize(
    ("name", "packages"),
    [
        ("cuda12-packages", ["cupy", "ctranslate2", "xgboost"]),
        ("cuda13-packages", ["onnxruntime", "bitsandbytes"]),
    ],
)
def test_healthy_installs_of_the_other_packages_get_no_error_and_no_warning(clinic, name, packages):
    assert clinic.doctor("--python", rig(name), "--save", "facts.json").codes == []
    builds = {
        each["framework"]: each
        for each in json.loads((clinic.world.cwd / "facts.json").read_text())["builds"]
    }
    assert [builds[package]["backend"] for package in packages] == ["cuda"] * len(packages)
    assert "sm_80" in builds[packages[-1]]["architectures"]


def test_the_probes_of_onnxruntime_and_bitsandbytes_run_as_far_as_a_cpu_takes_them(world):
    world.default("cpu")
    said = world.gp("doctor", "--probe", "--python", rig("cuda13-packages")).stdout
    assert said.count("ran on the CPU") == 3
