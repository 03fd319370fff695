"""Compose's services get the chosen cards. Compose is real, and its engine a stand-in."""

import json

import pytest

from gpuprofile.jobs.containers.allotment import GIVEN
from support.queueing import claimed
from support.rigs import rig
from support.sysfs import add_amd
from support.world import MASK, eventually

pytestmark = pytest.mark.rigs

EVERY_WAY = """
    services:
      count:
        image: i
        deploy: {resources: {reservations: {devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]}}}
      ids: {image: i, deploy: {resources: {reservations: {devices: [{device_ids: ["0"], capabilities: [gpu]}]}}}}
      bare: {image: i, deploy: {resources: {reservations: {devices: [{driver: nvidia, capabilities: [compute]}]}}}}
      cdi_request:
        image: i
        deploy:
          resources: {reservations: {devices: [{driver: cdi, device_ids: [nvidia.com/gpu=all], capabilities: [gpu]}]}}
      gpus: {image: i, gpus: all}
      gpus_list: {image: i, gpus: [{driver: nvidia, count: 2}], environment: ["CUDA_VISIBLE_DEVICES=2,3"]}
      runtime: {image: i, runtime: nvidia}
      variable: {image: i, environment: {NVIDIA_VISIBLE_DEVICES: all}}
      cdi: {image: i, devices: [nvidia.com/gpu=0, /dev/fuse]}
      files: {image: i, devices: [/dev/nvidia0, /dev/nvidiactl]}
      privileged: {image: i, gpus: all, privileged: true}
      one_of_ours: {image: i, gpus: [{device_ids: ["5"]}]}
      database: {image: i, environment: {PRICE: "$$5 ${WHO}"}, volumes: ["./data:/data"], command: [echo, "$$HOME"]}
"""
TRAINER = "services:\n  train: {image: i, gpus: all, network_mode: none}\n"


@pytest.fixture
def compose(server, engine):
    """Compose is there both as `docker-compose` and as Docker's plug-in."""
    real = rig("docker-compose") / "bin/docker-compose"
    server.link(real)
    plugins = server.home / ".docker/cli-plugins"
    plugins.mkdir(parents=True)
    (plugins / real.name).symlink_to(real)
    return server


def model(world, selector, line="docker compose", **options):
    command = [*line.split(), "config", "--format", "json"]
    return json.loads(world.gp("run", selector, "--", *command, **options).stdout)


def requested(service):
    reserved = service.get("deploy", {}).get("resources", {}).get("reservations", {}).get("devices", [])
    requests = [*reserved, *service.get("gpus", [])]
    assert not any(request.get("count") for request in requests)
    names = [name for request in requests for name in request["device_ids"]]
    names += [device["source"] for device in service.get("devices", []) if "=" in device["source"]]
    return [name.removeprefix("nvidia.com/gpu=") for name in names]


@pytest.mark.parametrize("line", ["docker compose", "docker-compose"])
def test_each_way_to_ask_for_a_gpu_gets_the_chosen_cards_and_all_else_stays(compose, line):
    file = compose.write("compose.yaml", EVERY_WAY)
    compose.write(".env", "WHO=me\n")
    before, uuids = file.read_bytes(), [compose.uuid(2), compose.uuid(5)]
    ours, theirs = model(compose, "gpu:2,5", line), model(compose, "unmanaged", line)
    services = ours["services"]
    for name in ("count", "ids", "bare", "cdi_request", "gpus", "gpus_list", "cdi", "privileged"):
        assert requested(services[name]) == uuids, name
    for name, variable in (("runtime", GIVEN), ("variable", GIVEN), ("files", MASK), ("privileged", MASK)):
        assert services[name]["environment"][variable] == ",".join(uuids), name
    assert (requested(services["one_of_ours"]), services["gpus_list"]["environment"]) == (
        uuids[1:],
        {MASK: "0,1"},
    )
    assert (ours["name"], services["database"]) == (theirs["name"], theirs["services"]["database"])
    assert (file.read_bytes(), list((compose.root / "tmp").iterdir())) == (before, [])


def test_under_cpu_no_service_gets_a_card(compose):
    compose.write("compose.yaml", EVERY_WAY)
    services = model(compose, "cpu")["services"]
    del services["database"]
    assert {(*requested(one), one["environment"][GIVEN]) for one in services.values()} == {("void",)}
    assert services["files"]["environment"][MASK] == services["privileged"]["environment"][MASK] == "-1"


def test_files_are_found_as_compose_finds_them(compose):
    compose.write("app/compose.yaml", "services:\n  train: {image: i, profiles: [gpu]}\n")
    compose.write("app/compose.override.yaml", TRAINER)
    compose.write("app/.env", "COMPOSE_PROFILES=gpu\n")
    compose.write("app/below/.keep", "")
    compose.default("gpu:7", 'env = { NOTE = "$5" }')
    found = [
        model(compose, "default", cwd="app/below"),
        model(compose, "default", "docker compose -f app/compose.yaml --file=app/compose.override.yaml"),
        model(compose, "default", "docker-compose -p app -f -", input=TRAINER),
    ]
    trainers = [
        (one["name"], requested(train := one["services"]["train"]), train["environment"]) for one in found
    ]
    assert trainers == [("app", [compose.uuid(7)], {"NOTE": "$$5"})] * 3


def test_a_file_that_cannot_be_read_gets_composes_own_error_and_nothing_starts(compose, engine):
    compose.write("compose.yaml", TRAINER + "  broken: [\n")
    own = compose.run("docker", "compose", "up", status=None)
    done = compose.gp("run", "auto", "--", "docker", "compose", "up", status=own.returncode)
    assert (done.stderr, bool(own.returncode), engine.created) == (own.stderr, True, [])


def test_a_compose_that_is_too_old_starts_no_service_that_asks_for_a_gpu(server):
    old = "#!/bin/sh\ncase $* in config) cat compose.yaml ;; up) echo started ;; *) exit 1 ;; esac\n"
    server.write(server.bin / "docker-compose", old).chmod(0o755)
    server.write("compose.yaml", TRAINER)
    done = server.gp("run", "auto", "--", "docker-compose", "up", status=125)
    assert (done.stdout, "try: Docker Compose 2" in done.stderr) == ("", True)
    server.write("compose.yaml", "services: {database: {image: i}}")
    assert server.gp("run", "auto", "--", "docker-compose", "up").stdout == "started\n"


def test_up_in_a_script_asks_the_engine_for_the_card_and_keeps_the_claim_until_the_service_ends(
    compose, engine
):
    compose.write("compose.yaml", TRAINER.replace("gpus", "profiles: [gpu], gpus"))
    compose.write("start.sh", "docker compose up -d train")
    engine.may_end.clear()
    compose.gp("run", "auto", "--", "sh", "start.sh")
    assert (engine.device_ids(), claimed(compose)) == ([[compose.uuid(2)]], [2])
    engine.may_end.set()
    eventually(lambda: claimed(compose) == [])


def test_a_service_that_cannot_be_handed_its_card_starts_only_if_there_is_no_other(compose, engine):
    compose.machine("no-cards")
    compose.write("compose.yaml", "services:\n  train: {image: i, devices: [/dev/kfd], network_mode: none}\n")
    add_amd(compose, 1, 3)
    assert model(compose, "gpu:0") == model(compose, "unmanaged")
    add_amd(compose, 2, 4)
    done = compose.gp("run", "gpu:0", "--", "docker", "compose", "up", "-d", status=125)
    assert ("only NVIDIA cards" in done.stderr, engine.created) == (True, [])


@pytest.mark.parametrize(("device", "cards"), [("gpu:0,1", [0, 1]), ("gpu:2,5", [2, 5])])
def test_services_with_different_masks_keep_apart(compose, device, cards):
    services = (f"  s{n}: {{image: i, gpus: all, environment: [{MASK}={n}]}}\n" for n in (0, 1))
    compose.write("compose.yaml", "services:\n" + "".join(services))
    found = [(requested(one), one["environment"]) for one in model(compose, device)["services"].values()]
    assert found == [([compose.uuid(card)], {MASK: "0"}) for card in cards]


def test_a_mask_after_run_does_not_beat_the_choice(compose, engine):
    compose.write("compose.yaml", TRAINER.replace("gpus: all", "runtime: nvidia"))
    for device in ("cpu", "gpu:5"):
        line = f"docker compose run -d -e {GIVEN}=0 -e A=b --env={MASK}=3 train python -e {MASK}=9"
        compose.gp("run", device, "--", *line.split())
    assert [set(one["Env"]) for one in engine.created] == [
        {"A=b", f"{GIVEN}=void", f"{MASK}=-1"},
        {"A=b", f"{GIVEN}={compose.uuid(5)}", f"{MASK}=0"},
    ]
    assert engine.created[0]["Cmd"] == ["python", "-e", f"{MASK}=9"]


@pytest.mark.parametrize(
    "options",
    ["-f <(cat app.yaml) --env-file=<(echo TAG=2)", "--env-file <(echo TAG=2) -f /dev/stdin <app.yaml"],
)
def test_files_may_come_through_pipes(compose, options):
    compose.write("app.yaml", TRAINER.replace("image: i", 'image: "i:${TAG}"'))
    compose.write("start.sh", f"docker compose {options} config --format json")
    train = json.loads(compose.gp("run", "gpu:5", "--", "bash", "start.sh").stdout)["services"]["train"]
    assert (train["image"], requested(train)) == ("i:2", [compose.uuid(5)])


def test_the_copy_keeps_limits_of_zero_and_the_env_file_of_a_folder_above(compose, engine):
    limits = "ulimits: {core: 0, memlock: {soft: 0, hard: -1}, nofile: 99}"
    compose.write("compose.yaml", TRAINER.replace("gpus", f"{limits}, gpus"))
    compose.write(".env", "COMPOSE_PROJECT_NAME=app\n")
    compose.write("below/.keep", "")
    compose.gp("run", "gpu:5", "--", "docker", "compose", "run", "-d", "train", cwd="below")
    [made] = engine.created
    limits = {one["Name"]: (one["Soft"], one["Hard"]) for one in made["HostConfig"]["Ulimits"]}
    assert limits == {"core": (0, 0), "memlock": (0, -1), "nofile": (99, 99)}
    assert made["Labels"]["com.docker.compose.project.working_dir"] == str(compose.cwd)
