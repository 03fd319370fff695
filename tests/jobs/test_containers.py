"""Docker, Podman and Apptainer get exactly the chosen cards. No real engine takes part."""

import json

import pytest

from gpuprofile.hardware.cards import Card
from gpuprofile.jobs.containers.allotment import GIVEN, Allotment
from gpuprofile.jobs.containers.calls import read_call
from gpuprofile.jobs.containers.docker import ContainerRun
from support.queueing import claimed, hold
from support.rigs import program
from support.sysfs import add_amd, add_intel, become_wsl
from support.world import MASK, RTX_3060, RTX_4090, eventually, names_in


@pytest.fixture
def echoing(server):
    """The server, with clients that only print their arguments."""
    for name in ("docker", "podman"):
        server.write(server.bin / name, '#!/bin/sh\nprintf "%s\\n" "$@"\n').chmod(0o755)
    return server


def handed(world, selector, line, **options):
    return world.gp("run", selector, "--", *line.split(), **options).stdout.split()


def test_the_real_client_asks_for_the_claimed_cards_and_holds_them_while_it_runs(server, engine):
    hold(server, "auto")
    engine.may_end.clear()
    client = server.start(
        "gpuprofile", "run", "auto:2", "--", "docker", "run", "--gpus", "all", "image", "train"
    )
    eventually(lambda: engine.created)
    assert engine.device_ids() == [[server.uuid(5), server.uuid(7)]]
    assert (engine.created[0]["Image"], engine.created[0]["Cmd"]) == ("image", ["train"])
    assert MASK not in str(engine.created[0]["Env"])
    assert claimed(server) == [2, 5, 7]
    engine.may_end.set()
    assert (client.wait(60), claimed(server)) == (0, [2])


def test_under_cpu_the_real_client_asks_for_no_card(server, engine):
    handed(server, "cpu", "docker container run --gpus=all image")
    assert engine.device_ids() == [[]]
    assert engine.created[0]["Env"] == ["NVIDIA_VISIBLE_DEVICES=void"]


def test_a_profiles_variables_reach_the_container(server, engine):
    server.default("gpu:7", 'memory = "growth"\nenv = { NOTE = "a b,c" }')
    handed(server, "default", "docker run image")
    assert engine.device_ids() == [[server.uuid(7)]]
    assert {"NOTE=a b,c", "TF_FORCE_GPU_ALLOW_GROWTH=true"} <= set(engine.created[0]["Env"])


def test_a_sweeps_containers_each_get_their_jobs_cards(server, engine):
    engine.may_end.clear()
    server.write("jobs.txt", 'docker run -v "$PWD:/w" --gpus all image\ncd / && docker run image\n')
    sweeps = [
        server.start("gpuprofile", "batch", "gpu:2,5", "jobs.txt"),
        server.start("gpuprofile", "batch", "gpu:7", "--grid", "n=1", "--", "docker", "run", "image", "{n}"),
    ]
    eventually(lambda: len(engine.created) == 3)
    assert sorted(engine.device_ids()) == sorted([server.uuid(index)] for index in (2, 5, 7))
    engine.may_end.set()
    assert [sweep.wait(60) for sweep in sweeps] == [0, 0]


def test_podman_gets_one_device_for_each_card(echoing):
    devices = [f"--device=nvidia.com/gpu={echoing.uuid(index)}" for index in (2, 5)]
    line = "podman --remote run --device nvidia.com/gpu=all --device /dev/fuse image"
    assert handed(echoing, "auto:2", line) == ["--remote", "run", *devices, "--device", "/dev/fuse", "image"]


def test_a_mig_instance_is_handed_over_by_its_own_uuid(echoing):
    echoing.machine("server-mig")
    uuid = echoing.machine_facts()["mig 0.2"]["uuid"]
    assert handed(echoing, "mig:0.2", "docker run image") == ["run", "--gpus", f'"device={uuid}"', "image"]


def test_only_the_engines_own_options_are_read(echoing):
    line = "-it --name --gpus -w /run image python --gpus 2 --privileged -d"
    done = echoing.gp("run", "gpu:2", "--", "env", "A=1", "docker", "--context", "run", "run", *line.split())
    gpus = ["--gpus", f'"device={echoing.uuid(2)}"']
    assert (done.stdout.split(), done.stderr) == (["--context", "run", "run", *gpus, *line.split()], "")


@pytest.mark.parametrize(
    "option",
    [
        "--gpus 2",
        "--gpus=device=0",
        "--device /dev/nvidia0",
        "--device=nvidia.com/gpu=1",
        "-e NVIDIA_VISIBLE_DEVICES=all",
        f"-ite{MASK}",
        "--privileged",
        "--env-host",
    ],
)
def test_any_other_way_to_pick_cards_is_refused_with_the_reason_before_any_wait(echoing, option):
    hold(echoing, "auto:3")
    done = echoing.gp("run", "auto", "--", "podman", "run", *option.split(), "image", status=125)
    assert (done.stdout, "container" in done.stderr, "try: leave it out" in done.stderr) == ("", True, True)


@pytest.mark.parametrize("line", ["docker run -itd image", "sh start.sh", "sh in_two_steps.sh"])
def test_a_detached_container_keeps_its_claim_until_it_ends(server, engine, line):
    server.write("start.sh", "id=$(docker run --detach --gpus all image) && echo $id")
    server.write("in_two_steps.sh", "docker start $(docker create --gpus all image)")
    engine.may_end.clear()
    done = server.gp("run", "auto", "--", *line.split())
    assert (done.stdout.strip(), done.stderr, claimed(server)) == (engine.describe(0)["Id"], "", [2])
    eventually(lambda: "container 0c0c0c0c0c0c" in server.gp("devices", "--json").stdout)
    engine.may_end.set()
    eventually(lambda: claimed(server) == [])


def test_starting_a_container_that_has_no_card_keeps_no_claim(server, engine):
    server.write("start.sh", "docker start $(docker create database)")
    engine.may_end.clear()
    server.gp("run", "auto", "--", "sh", "start.sh")
    assert (len(engine.created), claimed(server)) == (1, [])


def test_a_script_is_no_typed_line_because_that_line_names_docker_too(server, engine):
    server.write("start.sh", "docker run database\ndocker run --gpus device=0 image\n")
    server.gp("run", "gpu:5", "--", "sh", "-c", "docker run typed; sh start.sh; docker run typed")
    assert engine.device_ids() == [[server.uuid(5)], [], [server.uuid(5)], [server.uuid(5)]]


@pytest.mark.parametrize("option", ["--env {}", "--env={}", "--env A=1,{},B=2"])
def test_a_mask_for_apptainers_own_env_is_read_inside_the_choice(server, option):
    server.write(server.bin / "apptainer", '#!/bin/sh\necho "$@"').chmod(0o755)
    given, kept = (f"exec {option.format(f'{MASK}={mask}')} image.sif" for mask in ("0,1", "5,7"))
    assert handed(server, "gpu:5,7", f"apptainer {given}") == kept.split()


def test_a_sweep_does_not_give_a_detached_containers_card_to_its_next_job(server, engine):
    engine.may_end.clear()
    sweep = server.start(
        "gpuprofile", "batch", "auto", "--grid", "n=1,2,3,4", "--", "docker", "run", "-d", "image{n}"
    )
    eventually(lambda: len(engine.created) >= 3 and "container 2c2c" in server.gp("devices", "--json").stdout)
    assert sorted(engine.device_ids()) == sorted([server.uuid(index)] for index in (2, 5, 7))
    engine.may_end.set()
    assert (sweep.wait(60), len(engine.created)) == (0, 4)


@pytest.mark.parametrize(
    ("line", "numbers", "inside"),
    [
        ("docker run --gpus all image", [2, 5], {}),
        ("docker create --gpus 1 image", [2, 5], {}),
        ("docker run --gpus device=0 image", [2, 5], {}),
        ("docker run --gpus device=5 image", [5], {}),
        ('docker run --gpus "\\"device=$CUDA_VISIBLE_DEVICES\\"" image', [2, 5], {}),
        (f"docker run --gpus all -e {MASK} image", [2, 5], {MASK: "0,1"}),
        (f"docker run --gpus all -e {MASK}=1 image", [5], {MASK: "0"}),
        (f"{MASK}=5 docker run --gpus all image", [5], {}),
        ("docker run --runtime nvidia -e NVIDIA_VISIBLE_DEVICES=0 image", [2, 5], {GIVEN: "{2},{5}"}),
        ("docker run --privileged --gpus all image", [2, 5], {MASK: "{2},{5}"}),
        (f"unset {MASK}; docker run --privileged --gpus all -e {MASK} image", [2, 5], {MASK: "{2},{5}"}),
        (f"echo ' {MASK}=3' >vars; docker run --gpus all --env-file vars image", [2], {MASK: "0"}),
        ("echo NVIDIA_VISIBLE_DEVICES=5 >vars; docker run --env-file=vars image", [5], {GIVEN: "{5}"}),
        ("docker run database", [], {GIVEN: "{2},{5}"}),
        ("gpuprofile run gpu:5 -- docker run image", [5], {}),
    ],
)
def test_a_container_that_a_script_starts_stays_inside_the_choice(server, engine, line, numbers, inside):
    server.write("start.sh", line)
    server.gp("run", "gpu:2,5", "--", "sh", "start.sh")
    uuids = [server.uuid(index) for index in range(8)]
    assert engine.device_ids() == [[uuids[number] for number in numbers]]
    variables = dict(entry.split("=", 1) for entry in engine.created[0]["Env"] or [])
    assert variables == {name: value.format(*uuids) for name, value in inside.items()}


def test_a_makefile_reaches_the_engine_and_finds_no_client_that_is_not_installed(server, engine):
    server.link(program("make"))
    server.write(
        "Makefile", b"all:\n\t! command -v podman\n\tdocker run --gpus all,capabilities=video image\n"
    )
    server.gp("run", "gpu:7", "--", "make")
    assert engine.device_ids() == [[server.uuid(7)]]
    assert "video" in engine.created[0]["HostConfig"]["DeviceRequests"][0]["Capabilities"][0]


def test_a_docker_that_is_podman_gets_podmans_spelling_and_so_does_one_that_was_given_it(echoing):
    device = f"--device=nvidia.com/gpu={echoing.uuid(2)}"
    assert handed(echoing, "gpu:2", "docker run --device nvidia.com/gpu=all image") == [
        "run",
        device,
        "image",
    ]
    echoing.write(echoing.bin / "docker", '#!/bin/sh\nexec podman "$@"\n')
    assert handed(echoing, "gpu:2", "docker run --gpus all image") == ["run", device, "image"]


@pytest.mark.parametrize("client", ["apptainer", "singularity"])
def test_apptainer_gets_the_cards_with_a_clean_environment_and_it_is_said_once_what_nvidia_smi_shows(
    world, client
):
    """Its stand-in keeps only the variables that have its prefix, as --cleanenv does."""
    passed = f'$(env | sed -n "s/^{client.upper()}ENV_//p")'
    simulated = '"LD_LIBRARY_PATH=$LD_LIBRARY_PATH" "SIMGPU_MACHINE=$SIMGPU_MACHINE" "PATH=$PATH"'
    world.write(world.bin / client, f"#!/bin/sh\nexec env -i {simulated} {passed} cuda-devices").chmod(0o755)
    line = f"{client} exec --nv --cleanenv image.sif train"
    world.write("twice.sh", f"{line}\n{line}\n")
    for command, times in ((line, 1), ("sh twice.sh", 2), (f"env A=1 {line}", 1)):
        done = world.gp("run", "gpu:0", "--", *command.split())
        assert (names_in(done.stdout), done.stderr.count("nvidia-smi")) == ([RTX_3060] * times, 1)


def test_other_commands_pass_unchanged_with_a_warning_if_they_start_a_container(echoing):
    assert handed(echoing, "unmanaged", "docker run --gpus 2 image") == ["run", "--gpus", "2", "image"]
    assert handed(echoing, "auto", "echo docker run image") == ["docker", "run", "image"]
    done = echoing.gp("run", "auto", "--", "docker", "start", "old")
    assert (done.stdout, "not handed the cards" in done.stderr) == ("start\nold\n", True)


def test_no_container_starts_when_the_driver_cannot_name_its_card(echoing):
    echoing.machine("broken-mismatch")
    assert handed(echoing, "gpu:0", "docker run image", status=125) == []


@pytest.mark.parametrize("line", ["docker run --gpus all image", "sh start.sh"])
def test_a_plain_run_hands_over_the_cards_of_the_users_own_mask(server, engine, line):
    server.default("gpu:2")
    server.write("start.sh", "docker run --gpus all image")
    for mask in (server.uuid(5), "-1"):
        server.gp("run", "--", *line.split(), env={MASK: mask})
    assert engine.device_ids() == [[server.uuid(5)], []]
    server.gp("run", "unmanaged", "--", *line.split(), env={MASK: "5"})
    assert engine.created[2]["HostConfig"]["DeviceRequests"][0]["Count"] == -1


def test_a_plain_run_leaves_a_container_alone_where_nothing_is_chosen_or_there_is_no_card(echoing):
    line = ["docker", "run", "--gpus", "all", "image"]
    assert echoing.gp("run", "--", *line).stdout.split() == line[1:]
    echoing.machine("no-cards")
    assert echoing.gp("run", "--", *line, env={MASK: "0"}).stdout.split() == line[1:]


def test_a_scripts_container_that_cannot_be_handed_its_card_starts_only_if_there_is_no_other(echoing):
    echoing.write("start.sh", "docker run database && docker run --device /dev/kfd image")
    echoing.machine("broken-mismatch")
    assert handed(echoing, "gpu:0", "sh start.sh", status=125) == ["run", "database"]
    echoing.machine("no-cards")
    add_intel(echoing)
    add_amd(echoing, 1, 3)
    assert handed(echoing, "gpu:0", "sh start.sh")[2:] == ["run", "--device", "/dev/kfd", "image"]
    add_amd(echoing, 2, 4)
    assert handed(echoing, "gpu:0", "sh start.sh", status=125) == ["run", "database"]
    assert handed(echoing, "gpu:0,1", "sh start.sh")[-1] == "image"


def test_on_wsl_a_container_that_is_shown_every_card_still_uses_the_chosen_one(world, engine):
    become_wsl(world)
    handed(world, "gpu:1", "docker run --gpus all image")
    inside = dict(entry.split("=", 1) for entry in engine.created[0]["Env"])
    assert names_in(world.run("cuda-devices", env=inside).stdout) == [RTX_4090]


def cdi(*names):
    devices = "".join(f'- containerEdits: {{}}\n  name: "{name}"\n' for name in names)
    return {"etc/cdi/nvidia.yaml": f"devices:\n{devices}kind: nvidia.com/gpu\n"}


JSON_SPEC = '{"kind":"nvidia.com/gpu","devices":[{"name":"1"},{"name":"all"}]}'
JETSON = {"etc/nv_tegra_release": "# R35 (release)"}


@pytest.mark.parametrize(
    ("files", "client", "options"),
    [
        (cdi("0", "1", "GPU-b", "all"), "podman", "--device=nvidia.com/gpu=GPU-b"),
        (cdi("0", "1", "all"), "podman", f"--device=nvidia.com/gpu=1 --env={MASK}=GPU-b"),
        ({"var/run/cdi/n.json": JSON_SPEC}, "podman", f"--device=nvidia.com/gpu=1 --env={MASK}=GPU-b"),
        (cdi("all"), "podman", f"--device=nvidia.com/gpu=all --env={MASK}=GPU-b"),
        ({"dev/dxg": ""}, "podman", f"--device=nvidia.com/gpu=all --env={MASK}=GPU-b"),
        (JETSON, "docker", "--runtime=nvidia --env=NVIDIA_VISIBLE_DEVICES=all"),
        (JETSON, "podman", "--device=nvidia.com/gpu=all"),
    ],
)
def test_the_cards_are_named_as_this_machines_engine_knows_them(
    tmp_path, monkeypatch, files, client, options
):
    monkeypatch.setenv("GPUPROFILE_SYSROOT", str(tmp_path))
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)
    container = ContainerRun(read_call([client, "run", "--gpus", "all", "image"]))
    command = container.with_cards(Allotment([Card("nvidia", 1, uuid="GPU-b")], {}), is_typed=True)
    assert command == [client, "run", *options.split(), "image"]


def test_status_lists_an_engine_as_missed_with_the_command_that_reaches_it(echoing):
    echoing.default("gpu:2")
    missed = {"name": "Docker's containers", "fix": "gpuprofile run -- docker run IMAGE"}
    assert missed in echoing.json("status")["misses"]
    assert echoing.uuid(2) in echoing.run(*missed["fix"].split()).stdout
    assert "docker" in json.loads(echoing.gp("run", "--", "gpuprofile", "status", "--json").stdout)["reaches"]
