"""`require`, and the warning of `set` and `status`, which use doctor's checks."""

from support import doctor_installs as install
from support.world import MASK

TRAIN = "import torch; print('trained')"


def test_a_cpu_build_is_stopped_with_the_cause_and_the_fix(clinic):
    clinic.world.default("gpu:0", "require = true")
    install.torch(clinic.site, "2.8.0+cpu")
    done = clinic.world.python(TRAIN, status=1)
    assert (done.stdout, "without GPU support [cpu-build]" in done.stderr, "cu128" in done.stderr) == (
        "",
        True,
        True,
    )
    assert clinic.world.python(TRAIN, env={MASK: "-1"}).stdout == "trained\n"


def test_a_mistyped_mask_is_not_taken_for_a_cpu_worker(world):
    world.default("gpu:0", "require = true")
    world.framework("torch")
    assert "[mask-missing-card]" in world.python(TRAIN, env={MASK: "7"}, status=1).stderr


def test_a_slurm_job_without_a_gpu_is_stopped(world):
    world.default("gpu:0", "require = true")
    world.framework("torch")
    job = {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "node"}
    assert "required: this Slurm job was given no GPU" in world.python(TRAIN, env=job, status=1).stderr


def test_another_cards_loss_stops_nothing(world):
    world.machine("server-lost-card")
    world.default("gpu:2", "require = true")
    world.framework("torch")
    assert world.python(TRAIN).stdout == "trained\n"


def test_a_full_card_stops_a_stranger_but_not_the_holders_own_workers(world):
    world.default("gpu:0", "require = true")
    world.framework("torch")
    holder = world.start("sh", "-c", f'read go; python -c "{TRAIN}"; echo status $?')
    world.edit_machine("gpu 0", compute_processes=f"{holder.pid}:11800")
    assert "[gpu-busy]" in world.python(TRAIN, status=1).stderr
    holder.communicate("go\n")
    assert holder.out() == "trained\nstatus 0\n"


def test_run_starts_nothing_on_a_card_that_nothing_can_use(world):
    world.machine("laptop-820m")
    world.default("gpu:0", "require = true")
    done = world.gp("run", "default", "--", "echo", "trained", status=125)
    assert (done.stdout, "a GPU is required" in done.stderr, "[gpu-too-old]" in done.stderr) == (
        "",
        True,
        True,
    )


def test_set_and_status_warn_of_a_card_that_is_too_old_for_the_framework(clinic):
    clinic.world.machine("laptop-gtx960m")
    install.torch(clinic.site, "2.14.1+cu130", "13.0", "75 80 86")
    for command in (["set", "default", "gpu:0"], ["status"]):
        assert "GTX 960M) is too old for PyTorch 2.14.1+cu130" in clinic.world.gp(*command).stderr
    install.torch(clinic.site, "2.14.1+cu126", "12.6", "50 60 70")
    assert "too old" not in clinic.world.gp("status").stderr
