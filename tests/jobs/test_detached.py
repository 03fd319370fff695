"""Jobs that are left, and found again from another terminal."""

import contextlib
import json
import os
import shutil
import signal
from pathlib import Path

import pexpect
import psutil
import pytest

from gpuprofile.jobs.records import store as records
from gpuprofile.jobs.records.receipts import Ending
from support.queueing import claimed, finish, gated, has_started, hold
from support.rigs import program
from support.world import MASK, eventually, is_gone


def listed(world):
    return {job["id"]: job for job in world.json("jobs")["jobs"]}


def reaches(world, job_id, state):
    return eventually(lambda: (job := listed(world)[job_id])["state"] == state and job, 60)


def detach(world, line, device="auto", *options):
    return world.gp("run", device, "--detach", *options, "--", "sh", "-c", line).stdout.removesuffix("\n")


def kill_all_of(world):
    """As a power cut would: no process has the time to write anything."""
    ours = [
        p
        for p in psutil.process_iter(["environ"])
        if (p.info["environ"] or {}).get("HOME") == str(world.home)
    ]
    for ending in (signal.SIGSTOP, signal.SIGKILL):
        for process in ours:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(ending)
    eventually(lambda: all(is_gone(process.pid) for process in ours))


@pytest.mark.filterwarnings("ignore:.*forkpty")  # xdist's workers have threads
def test_a_detached_sweep_outlives_its_terminal_and_is_followed_cancelled_and_added_to(server):
    wait = "while not os.path.exists('0.go'): time.sleep(0.05)"
    server.write("slow.py", f"import os, time\nprint('epoch 1')\n{wait}\nprint('end')")
    lines = ["python slow.py", f"setsid sh -c '{gated('child')}' & {gated(1)}; wait", gated(2)]
    lines += [f"echo {n} >> ran" for n in range(37)]
    server.write("jobs.txt", "\n".join(lines))
    with pexpect.spawn(program("bash"), ["--norc"], env=server.env, cwd=server.cwd, timeout=60) as terminal:
        terminal.sendline("gpuprofile batch auto jobs.txt --detach > id; echo status $?")
        terminal.expect("status 0")
    sweep = (server.cwd / "id").read_text().removesuffix("\n")
    *doomed, spared = has_started(server, "child", 1, 2)

    follower = server.start("gpuprofile", "logs", f"{sweep}.1", "-f")
    eventually(lambda: follower.out() == "epoch 1\n")
    now = listed(server)
    assert [now[f"{sweep}.{n}"]["cards"] for n in (1, 2, 3, 4)] == [["gpu:2"], ["gpu:5"], ["gpu:7"], []]
    assert (now[sweep]["state"], now[sweep]["progress"]["waiting"]) == ("running", 37)
    assert "0/40 done" in server.gp("jobs").stdout

    assert "--resume to hand it" in server.gp("batch", "auto", "jobs.txt", status=1).stderr
    server.write("jobs.txt", "\n".join(["echo new >> ran", *lines]))
    handed = server.gp("batch", "auto", "jobs.txt", "--resume")
    assert (handed.stdout, "taken 1 new job." in handed.stderr) == (f"{sweep}\n", True)
    server.gp("cancel", f"{sweep}.40", f"{sweep}.2")
    assert [is_gone(pid) for pid in (*doomed, spared)] == [True, True, False]

    server.write("0.go", ""), server.write("2.go", "")
    assert (follower.wait(60), follower.out()) == (0, "epoch 1\nend\n")
    assert "39 succeeded, 0 failed, 2 cancelled" in server.gp("logs", sweep, "-f").stdout
    assert sorted((server.cwd / "ran").read_text().split()) == sorted(["new", *map(str, range(36))])
    assert listed(server)[f"{sweep}.2"]["state"] == "cancelled"


def test_a_detached_run_waits_runs_and_keeps_its_status(server):
    holder = hold(server, "auto:3")
    job = detach(server, f"printenv {MASK}; {gated(0)}; exit 7")
    assert "waiting for a free card" in eventually(lambda: server.gp("logs", job).stdout)
    unwanted, impatient = detach(server, "touch ran"), detach(server, "touch ran", "auto", "--timeout", "0")
    assert listed(server)[job]["state"] == "waiting"
    server.gp("cancel", unwanted)
    assert reaches(server, impatient, "failed")["status"] == 125
    finish(holder)
    [pid] = has_started(server, 0)
    assert reaches(server, job, "running")["cards"] == ["gpu:2"]
    assert [claim["pid"] for card in server.json("devices")["cards"] for claim in card["claims"]] == [pid]
    server.write("0.go", "")
    ended = reaches(server, job, "failed")
    assert (ended["status"], Path(ended["log"]).read_text().splitlines()[-1]) == (7, "2")
    assert (listed(server)[unwanted]["state"], (server.cwd / "ran").exists()) == ("cancelled", False)
    assert "is not running" in server.gp("cancel", job).stderr


def test_cancel_stops_all_that_a_job_started_or_a_whole_sweep_and_nothing_else(server):
    daemon, bare = (
        f"(setsid sh -c '{gated('daemon')}' &)",
        f"(env -u GPUPROFILE_JOB_ID sh -c '{gated('bare')}' &)",
    )
    hidden = f"(env -u GPUPROFILE_JOB_ID setsid sh -c '{gated('hidden')}' &)"
    job = detach(server, f"{daemon}; {bare}; {hidden}; trap 'touch saved; exit' TERM; {gated(0)}")
    detach(server, gated("other"))
    lines = f"{gated(1)}\ntouch ran"
    sweep = server.gp("batch", "auto", "--detach", "--max-gpus", "1", input=lines).stdout.strip()
    *doomed, other = has_started(server, 0, "daemon", "bare", "hidden", 1, "other")
    server.gp("cancel", job, sweep)
    assert (all(map(is_gone, doomed)), is_gone(other), len(claimed(server))) == (True, False, 1)
    assert [(server.cwd / name).exists() for name in ("saved", "ran")] == [True, False]
    assert [entry["state"] for entry in listed(server).values()] == [
        "cancelled",
        "running",
        *["cancelled"] * 3,
    ]


def test_cancel_reaches_what_a_finished_job_has_left_and_a_job_may_cancel_itself(server):
    job = detach(server, f"sh -c '{gated('worker')}' &")
    [worker] = has_started(server, "worker")
    reaches(server, job, "succeeded")
    assert "had left running" in server.gp("cancel", job).stderr
    assert (is_gone(worker), len(claimed(server))) == (True, 0)
    job = detach(server, f"gpuprofile cancel $GPUPROFILE_JOB_ID; {gated(0)}")
    eventually(lambda: server.gp("logs", job).stdout == f"Cancelled {job}.\n", 60)
    assert listed(server)[job]["state"] == "cancelled"


def test_a_sweep_whose_logs_were_removed_is_still_resumed_and_cancelled(server):
    sweep = server.gp("batch", "auto", "--detach", input=gated(0)).stdout.strip()
    [pid] = has_started(server, 0)
    shutil.rmtree(server.cwd / "gpuprofile-logs")
    assert server.gp("batch", "auto", "--detach", "--resume", input=gated(0)).stdout.strip() == sweep
    server.gp("cancel", f"{sweep}.1")
    assert (is_gone(pid), listed(server)[f"{sweep}.1"]["state"]) == (True, "cancelled")


def test_a_sweep_that_waits_before_its_alternative_takes_new_lines_and_is_cancelled(server):
    hold(server, "auto:3")
    batch = ["batch", "auto or cpu", "--timeout", "1h", "--detach", "--resume"]
    sweep = server.gp(*batch, input="true").stdout.strip()
    assert "taken 1 new job." in server.gp(*batch, input="true\nfalse").stderr
    server.gp("cancel", sweep)
    assert [listed(server)[job]["state"] for job in (sweep, f"{sweep}.2")] == ["cancelled"] * 2


def test_after_a_crash_nothing_is_shown_as_running(server):
    job = detach(server, gated(0))
    server.gp("batch", "gpu:5", "--detach", input=f"{gated(1)}\ntrue")
    has_started(server, 0, 1)
    eventually(lambda: [entry["state"] for entry in listed(server).values()].count("running") == 3)
    kill_all_of(server)
    assert [entry["state"] for entry in listed(server).values()] == ["lost"] * 4
    assert "its state is lost" in server.gp("cancel", job).stderr


def test_what_cannot_work_is_refused_in_the_terminal_and_bad_ids_and_records_are_named(server):
    assert "can never be met" in server.gp("run", "auto:9", "--detach", "--", "true", status=125).stderr
    assert server.gp("run", "auto", "--detach", "--", "absent", status=127).stdout == ""
    good, damaged = (detach(server, "echo '\x1b[5m'", "cpu") for _ in range(2))
    for unknown in ("abcdef", f"{good}.1", "../..", ""):
        assert "you have no job" in server.gp("cancel", unknown, status=1).stderr
    events = Path(reaches(server, damaged, "succeeded")["log"]).with_name("events.jsonl")
    sound = events.read_text()
    for damage in ('"status": "x"', '"started": NaN', '"log": "\\u0000"'):
        events.write_text(f'{sound}{{"job": 0, {damage}}}\n')
        assert "it is damaged" in server.gp("logs", damaged, status=1).stderr
    shown = server.gp("jobs")
    assert (good in shown.stdout, "\x1b" in shown.stdout, damaged in shown.stderr) == (True, False, True)


def test_old_records_are_shelved_by_their_end_and_keep_their_output(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "records_folder", lambda: tmp_path)
    monkeypatch.setattr(records, "RECENT", 2)
    made = [records.JobRecord() for _ in range(7)]
    for age, record in enumerate(made):
        record.begin("true", None)
        record.output.write_text("accuracy")
        if age:  # the first is still attended, and the second ends last
            record.tell_ending(0, Ending(0, at=99 if age == 1 else age))
            (record.folder / "lock").unlink(), (record.folder / "lock").touch()
        os.utime(record.folder / "lock", (age, age))
    assert [record.id for record in records.all_records()] == [made[n].id for n in (0, 1, 4, 5, 6)]
    assert {records.find(record.id)[0].output.read_text() for record in made} == {"accuracy"}
    assert json.loads(made[0].events.path.read_text().splitlines()[0])["version"] == 1


@pytest.mark.rigs
def test_run_starts_nothing_in_a_tmux_server_that_has_other_cards(server):
    server.link(program("tmux"))
    tmux = ["tmux", "-S", "socket"]
    new = ["run", "auto", "--", *tmux, "new-session", "-d", "sleep 600"]
    try:
        assert server.gp(*new).stderr == ""
        assert "on that server's cards" in server.gp(*new, status=125).stderr
        server.write("start.sh", "for n in 1 2; do tmux -S socket new -d 'sleep 600'; done")
        for line in (["sh", "start.sh"], ["sh", "-c", "tmux -S socket new -d true"]):
            server.gp("run", "auto", "--", *line, status=125)
        server.gp("run", "auto", "--", "sh", "-c", "echo tmux new; tmux -S socket ls")
        assert len(server.run(*tmux, "list-sessions").stdout.splitlines()) == 1
        server.gp("run", "unmanaged", *new[2:])
    finally:
        server.run(*tmux, "kill-server", status=None)
