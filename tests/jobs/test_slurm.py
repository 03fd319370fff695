"""Against a real Slurm: what a job sees with the hooks on, and `--slurm`."""

import json
import signal

import pytest

from support.queueing import gated, has_started
from support.world import MASK, eventually

pytestmark = pytest.mark.rigs

REPORT = f"""
    import os, subprocess, torch
    listed = subprocess.run("cuda-devices", capture_output=True, text=True).stdout
    print(os.environ.get("{MASK}"), os.environ.get("SLURM_GPUS_ON_NODE", 0), len(listed.splitlines()))
"""


def in_hooked_shell(slurm, line):
    """What a line prints in an interactive bash that has both hooks, as `setup` leaves them."""
    slurm.framework("torch")
    slurm.write("report.py", REPORT)
    slurm.write(slurm.home / ".bashrc", 'eval "$(gpuprofile init bash)"\n')
    return slurm.run("bash", "-i", input=f"{line}\n")


def logs(slurm):
    return [path.read_text() for path in sorted((slurm.cwd / "out").glob("*.log"))]


@pytest.mark.parametrize(
    ("stored", "exported"), [("gpu:0", "0"), ("gpu:6", "6"), ("cpu", "-1"), ("auto", "")]
)
def test_a_job_sees_exactly_its_allocation_whatever_is_stored(slurm, stored, exported):
    slurm.default(stored)
    slurm.project("gpu:5", "project")
    slurm.write("steps", f"cd project\nprintenv {MASK}\npython ../report.py\n")
    slurm.write("job.sh", "#!/bin/bash\npython report.py\nsrun --gres=gpu:1 python report.py\n")
    lines = [
        f'echo "<${MASK}>"',
        "srun --gres=gpu:1 python report.py",
        "srun --gres=gpu:3 python report.py",
        "srun --gres=gpu:1 bash -i < steps",
        "srun python report.py < /dev/null",
        "sbatch --gres=gpu:2 --output=batch.out job.sh > /dev/null",
    ]
    done = in_hooked_shell(slurm, "\n".join(line if "<" in line else f"{line} < /dev/null" for line in lines))
    assert done.stdout.splitlines() == [f"<{exported}>", "0 1 1", "0,1,2 3 3", "0", "0 1 1", "-1 0 0"], (
        done.stderr
    )
    assert ("was given no GPU" in done.stderr) == (stored != "cpu")
    eventually(lambda: not slurm.queued())
    assert (slurm.cwd / "batch.out").read_text() == "0,1 2 2\n0 1 1\n"
    assert not slurm.claims.exists()


def test_a_shell_in_a_job_with_no_gpu_hides_the_cards_from_native_programs(slurm):
    slurm.default("gpu:1")
    slurm.write("steps", f"printenv {MASK}\n")
    assert in_hooked_shell(slurm, "srun bash -i < steps").stdout == "-1\n"


def test_sallocs_own_shell_keeps_the_stored_choice_and_its_steps_get_their_cards(slurm):
    slurm.default("gpu:6")
    line = "salloc --gres=gpu:1 sh -c 'python report.py; srun python report.py' < /dev/null"
    assert in_hooked_shell(slurm, line).stdout == "6 0 1\n0 1 1\n"


def test_requests_inside_a_job_stay_within_its_allocation(slurm):
    slurm.start("srun", "--gres=gpu:2", "sh", "-c", gated("other"))
    has_started(slurm, "other")
    show = f"-- printenv {MASK}"
    slurm.write("jobs.txt", f"printenv {MASK}\n" * 4)
    script = (
        f"gpuprofile run gpu:1 {show}; gpuprofile run auto:2 {show}; gpuprofile run gpu:2 {show};"
        f" gpuprofile run auto:3 {show}; gpuprofile batch auto jobs.txt --logs out >&2"
    )
    done = slurm.run("gpuprofile", "run", "gpu:7", "--", "srun", "--gres=gpu:2", "sh", "-c", script)
    assert done.stdout == "3\n2,3\n"
    assert "there is no gpu:2 in this job" in done.stderr
    assert "can never be met" in done.stderr
    assert set(logs(slurm)) <= {"2\n", "3\n"}


def test_run_turns_a_profile_into_a_request_and_passes_slurms_options_on(slurm):
    slurm.write(slurm.store, '[profiles.train]\ndevice = "auto:2"\nenv = { A = "b" }')
    script = f"printenv {MASK} A SLURM_JOB_NAME; exit 7"
    options = ["--slurm", "-J", "mine", "--exclusive", "train", "--partition=main"]
    assert slurm.gp("run", *options, "--", "sh", "-c", script, status=7).stdout == "0,1\nb\nmine\n"
    assert slurm.driver_calls() == []


@pytest.mark.parametrize(
    ("words", "mask"),
    [
        ("cpu", "-1"),
        ("gpu:5,6,7", "0,1,2"),
        ("auto --gres gpu:4", "0,1,2,3"),
        ("auto:2 --gres-flags=disable-binding", "0,1"),
    ],
)
def test_run_asks_for_as_many_cards_as_the_selector_means_unless_the_user_asks(slurm, words, mask):
    assert slurm.gp("run", "--slurm", *words.split(), "--", "printenv", MASK).stdout == f"{mask}\n"


def test_profile_keys_before_slurm_reach_the_job(slurm):
    words = ["run", "auto:2", "--memory", "2GiB", "--pool", "gpu:7", "--slurm", "--"]
    done = slurm.gp(*words, "printenv", MASK, "GPUPROFILE_STATE")
    assert (done.stdout.splitlines()[0], f"memory={2 << 30}" in done.stdout) == ("0,1", True)
    assert "--pool does not apply" in done.stderr


def test_a_model_that_the_cluster_does_not_name_is_refused(slurm):
    assert "names no GPU types" in slurm.gp("run", "gpu:A100", "--slurm", "--", "true", status=125).stderr


def test_batch_finishes_a_sweep_longer_than_one_array_and_resumes_it(slurm):
    slurm.write("out/slurm/mine.sh", "kept")
    slurm.write("queue.py", "raise SystemExit('the working folder was imported')")
    lines = [f"echo {n} $SLURM_GPUS_ON_NODE $SLURM_JOB_NAME" for n in range(5)] + ["test -e mended"]
    command = ["batch", "auto", "--slurm", "-J", "sweep", "--logs", "out"]
    done = slurm.gp(*command, input="\n".join(lines), status=1)
    assert done.stdout.startswith("5 succeeded, 1 failed")
    assert logs(slurm) == [f"{n} 1 sweep\n" for n in range(5)] + [""]
    slurm.write("mended", "")
    assert (
        "1 succeeded, 0 failed, 5 done earlier"
        in slurm.gp(*command, "--resume", input="\n".join(lines)).stdout
    )
    assert (slurm.cwd / "out/slurm/mine.sh").exists()


def test_a_grid_runs_through_slurm_with_its_values_intact_and_named_cards_as_a_pool(slurm):
    command = ["sh", "-c", 'echo "$0" $SLURM_GPUS_ON_NODE', "{v}"]
    slurm.gp("batch", "gpu:0,1", "--grid", "v=a b,$(id)", "--slurm", "--logs", "out", "--", *command)
    assert sorted(logs(slurm)) == ["$(id) 1\n", "a b 1\n"]


def test_max_gpus_throttles_the_array_and_ctrl_c_cancels_it(slurm):
    slurm.write("jobs.txt", "\n".join(gated(n) for n in range(3)))
    sweep = slurm.start("gpuprofile", "batch", "auto:2", "jobs.txt", "--slurm", "--max-gpus", "3")
    has_started(slurm, 0)
    assert "ArrayTaskThrottle=1" in slurm.run("scontrol", "show", "job").stdout
    sweep.send_signal(signal.SIGINT)
    assert sweep.wait(60) == 130
    eventually(lambda: not slurm.queued(), 90)
    assert not (slurm.cwd / "1.on").exists()


def test_a_detached_array_retries_and_has_one_task_cancelled(slurm):
    lines = f"{gated(0)}\ntest -e tried || {{ touch tried; false; }}"
    options = ["--slurm", "--detach", "--retries", "1", "--logs", "out"]
    sweep = slurm.gp("batch", "auto", *options, input=lines).stdout.strip()
    has_started(slurm, 0)
    slurm.gp("cancel", f"{sweep}.1")
    assert "1 succeeded, 0 failed, 1 cancelled" in slurm.gp("logs", sweep, "-f").stdout
    eventually(lambda: not slurm.queued(), 90)


def test_a_task_that_slurm_ends_counts_as_failed(slurm):
    slurm.write("jobs.txt", gated(0))
    sweep = slurm.start("gpuprofile", "batch", "auto", "jobs.txt", "--slurm", "--logs", "out")
    has_started(slurm, 0)
    slurm.run("scancel", *slurm.queued())
    assert sweep.wait(120) == 1
    assert "0 succeeded, 1 failed" in sweep.out()
    assert ("status 125" in sweep.out(), "Slurm ended this task" in logs(slurm)[0]) == (True, True)


def test_a_task_records_a_missing_program_and_a_signal_in_a_folder_with_an_odd_name(slurm):
    folder = "it's 100% {a} $b"
    grid = ["--grid", "program=absent,sh", "--", "{program}", "-c", "kill -9 $$"]
    slurm.gp("batch", "auto", "--slurm", "--logs", folder, *grid, status=1)
    journal = (slurm.cwd / folder / "journal.jsonl").read_text().splitlines()
    assert sorted(json.loads(line)["status"] for line in journal) == [127, 137]
    assert "not found" in (slurm.cwd / folder / "program=absent.log").read_text()


def test_resume_takes_in_what_ran_after_the_submitter_was_killed(slurm):
    slurm.write("jobs.txt", f"echo x >> ran; {gated(0)}")
    command = ["batch", "auto", "jobs.txt", "--slurm", "--logs", "out", "--resume"]
    sweep = slurm.start("gpuprofile", *command)
    has_started(slurm, 0)
    eventually(lambda: "start" in sweep.err())
    sweep.kill()
    sweep.wait()
    assert "is still running this sweep" in slurm.gp(*command, status=1).stderr
    slurm.write("0.go", "")
    eventually(lambda: not slurm.queued())
    assert "1 done earlier" in slurm.gp(*command).stdout
    assert (slurm.cwd / "ran").read_text() == "x\n"
    assert json.loads((slurm.cwd / "out/journal.jsonl").read_text())["cards"] == "node gpu:0"
    assert [job["state"] for job in slurm.json("jobs")["jobs"][:2]] == ["succeeded"] * 2


def test_slurms_refusal_is_passed_on(slurm):
    said = slurm.gp("batch", "auto", "--slurm", "-p", "absent", input="true", status=1).stderr
    assert "invalid partition" in said


def test_a_container_gets_the_cards_that_slurm_gave_its_job(slurm):
    slurm.write(slurm.bin / "docker", '#!/bin/sh\necho "$@"\n').chmod(0o755)
    slurm.start("srun", "--gres=gpu:2", "sh", "-c", gated("other"))
    has_started(slurm, "other")
    line, given = "docker run --gpus all image", f'run --gpus "device={slurm.uuid(2)}" image\n'
    slurm.write("start.sh", line)
    for command in (line, "sh start.sh"):
        done = slurm.gp("run", "auto", "--slurm", "--", *command.split())
        assert (done.stdout, "gpuprofile" in done.stderr) == (given, False)
    assert "--gpus" not in slurm.gp("run", "cpu", "--slurm", "--", *line.split()).stdout
    slurm.gp("batch", "auto", "start.sh", "--logs", "out", "--slurm")
    assert logs(slurm) == [given]
