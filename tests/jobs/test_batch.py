"""Sweeps from a file."""

import codecs
import json
import signal

import pexpect
import pytest

from support.queueing import at_once, claimed, finish, gated, has_started, hold, waits
from support.world import MASK, eventually, is_gone

LOGS = "gpuprofile-logs/jobs"


def sweep(world, lines, *options, device="auto"):
    world.write("jobs.txt", "\n".join(lines))
    return world.start("gpuprofile", "batch", device, "jobs.txt", *options)


def logs(world, folder=LOGS):
    return [path.read_text() for path in sorted((world.cwd / folder).glob("*.log"))]


def journal(world):
    return [json.loads(line) for line in (world.cwd / LOGS / "journal.jsonl").read_text().splitlines()]


def test_jobs_spread_over_the_free_cards_and_the_next_takes_the_first_to_come_free(server):
    running = sweep(server, [f"printenv {MASK}; {gated(n)}" for n in range(4)])
    pids = has_started(server, 0, 1, 2)
    eventually(lambda: server.json("devices")["queue"])
    assert [c["pid"] for card in server.json("devices")["cards"] for c in card["claims"]] == pids
    server.write("1.go", "")
    has_started(server, 3)
    assert logs(server) == ["2\n", "5\n", "7\n", "5\n"]
    for number in range(4):
        server.write(f"{number}.go", "")
    assert running.wait(60) == 0
    assert running.out().startswith("4 succeeded, 0 failed")
    assert [line.split()[0] for line in running.err().splitlines()].count("done") == 4
    assert "\x1b" not in running.err()


def test_a_sweep_goes_on_after_failures_and_resume_runs_only_what_has_not_succeeded(server):
    lines = ["echo a >> ran", "echo b >> ran; echo why >&2; test -e mended", "kill -9 $$", "echo a >> ran"]
    first = sweep(server, lines)
    assert first.wait(60) == 1
    assert first.out().startswith("2 succeeded, 2 failed")
    assert "status 137" in first.out()
    assert "--resume" in first.err()
    assert logs(server)[1] == "why\n"
    server.write("mended", ""), server.write("ran", "")
    second = sweep(server, ["echo new >> ran", lines[3], lines[1], lines[0]], "--resume")
    assert second.wait(60) == 0
    assert sorted((server.cwd / "ran").read_text().split()) == ["b", "new"]
    assert "2 done earlier" in second.out()


def test_a_journal_cut_short_still_resumes_and_a_forgotten_resume_keeps_the_old_one(server):
    lines = ["echo a >> ran", "echo b >> ran"]
    assert sweep(server, lines, "--max-gpus", "1").wait(60) == 0
    path = server.cwd / LOGS / "journal.jsonl"
    path.write_bytes(path.read_bytes()[:-9])
    for _ in range(2):
        assert sweep(server, lines, "--resume").wait(60) == 0
    assert (server.cwd / "ran").read_text().split() == ["a", "b", "b"]
    before = path.read_text()
    assert sweep(server, lines).wait(60) == 0
    assert (len(journal(server)), path.with_name("journal.previous.jsonl").read_text()) == (2, before)


CLEAN = "echo 'é 1'\necho 2 3\n"


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + "# a sweep\r\n\r\n  echo 'é 1'  \r\n\t# more\r\necho 2 3".encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r").encode(),
        "#!/bin/bash\r\necho 'é 1' &\r\necho 2 \\\r\n    3 # three\r\n\x1a".encode(),
        "\x1b[32m# it's pasted\x1b[0m\necho\xa0'é 1'\u200b\n\ufeff\x1b[1mecho\x1b[0m 2\xa03\n".encode(),
    ],
    ids=["notepad", "powershell", "old mac", "a script", "pasted"],
)
def test_a_job_file_as_people_save_it_reads_like_a_clean_one(server, data):
    server.write("jobs.txt", data)
    server.gp("batch", "auto", "jobs.txt")
    assert logs(server) == ["é 1\n", "2 3\n"]


def test_quoted_text_and_bytes_of_another_encoding_reach_the_job_unchanged(server):
    server.write("jobs.txt", b"printf '\xc2\xa0\x1b[1m' >> out; printf caf\xe9 >> out")
    server.gp("batch", "auto", "jobs.txt")
    assert (server.cwd / "out").read_bytes() == b"\xc2\xa0\x1b[1mcaf\xe9"


def test_a_line_that_ends_in_an_ampersand_is_waited_for_and_its_failure_counts(server):
    assert "0 succeeded, 1 failed" in server.gp("batch", "auto", input="false &\n", status=1).stdout


def test_jobs_come_from_standard_input_and_cannot_read_it(server):
    server.gp("batch", "auto:2", "--logs", "out", input=f"cat\nprintenv {MASK}\n")
    assert logs(server, "out") == ["", "2,5\n"]


@pytest.mark.parametrize(
    ("arguments", "status", "reason"),
    [
        (["auto", "absent.txt"], 1, "cannot read absent.txt"),
        (["auto", "comments.txt"], 1, "has no command"),
        (["auto", "weights.pt"], 1, "not plain text"),
        (["auto:9", "jobs.txt"], 1, "can never be met"),
        (["auto:2", "jobs.txt", "--max-gpus", "1"], 1, "more than --max-gpus"),
        (["gpu:12", "jobs.txt"], 1, "there is no gpu:12"),
        (["auto", "jobs.txt", "--logs", "jobs.txt"], 1, "cannot write jobs.txt"),
        (["auto", "jobs.txt", "--slurm"], 1, "not on PATH"),
        (["atuo", "jobs.txt"], 2, "try: auto"),
        (["auto", "jobs.txt", "--", "true"], 2, "either a file"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused_before_anything_is_written(server, arguments, status, reason):
    files = {"jobs.txt": "touch ran", "comments.txt": "# none\n", "weights.pt": b"PK\3\4\0\0"}
    for name, content in files.items():
        server.write(name, content)
    assert reason in server.gp("batch", *arguments, status=status).stderr
    assert {path.name for path in server.cwd.iterdir()} == set(files)


def test_a_line_that_sets_its_own_mask_is_pointed_out(server):
    said = server.gp("batch", "auto", input=f"echo {MASK}=${MASK}\n{MASK}=0 true\n").stderr
    assert said.startswith("warning: job 0002-")


def test_a_line_too_long_to_run_fails_alone(server):
    done = server.gp("batch", "auto", "--logs", "out", input=f"echo {'x' * 3_000_000}\ntrue\n", status=1)
    assert done.stdout.startswith("1 succeeded, 1 failed")
    assert "a shorter command" in logs(server, "out")[0]
    assert len(done.stdout + done.stderr) < 5000


def test_max_gpus_leaves_the_other_cards_and_the_queue_to_others(server):
    sweep(server, [gated(n) for n in range(4)], "--max-gpus", "2")
    has_started(server, 0, 1)
    assert (at_once(server), claimed(server)) == ("7", [2, 5])


def test_max_gpus_counts_cards_and_not_jobs(server):
    server.default("auto", "jobs_per_gpu = 2")
    sweep(server, [gated(n) for n in range(3)], "--max-gpus", "1", device="default")
    has_started(server, 0, 1)
    assert (at_once(server), claimed(server), len(logs(server))) == ("5", [2], 2)


def test_named_cards_are_a_pool_with_one_card_a_job(server):
    sweep(server, [f"printenv {MASK}; {gated(n)}" for n in range(3)], device="gpu:5,7")
    has_started(server, 0, 1)
    assert (at_once(server), logs(server)) == ("2", ["5\n", "7\n"])


def test_on_the_cpu_jobs_run_one_after_another_with_no_driver(world):
    line = f"mkdir alone && sleep 0.1 && rm -r alone && printenv {MASK}"
    assert sweep(world, [line] * 3, device="cpu").wait(60) == 0
    assert (logs(world), world.driver_calls()) == (["-1\n"] * 3, [])


def test_a_profiles_other_keys_reach_each_job_and_its_python_keeps_the_card(server):
    server.framework("torch")
    server.default("auto", 'env = { A = "b" }')
    line = f"""python -c "import os, torch; print(os.environ['A'], os.environ['{MASK}'])" """
    assert sweep(server, [line], device="default").wait(60) == 0
    assert logs(server) == ["b 2\n"]


def test_a_sweep_under_run_shares_its_cards(server):
    server.write("jobs.txt", f"printenv {MASK}\n" * 8)
    server.gp("run", "auto:2", "--", "gpuprofile", "batch", "auto", "jobs.txt")
    assert set(logs(server)) <= {"2\n", "5\n"}
    assert len(journal(server)) == 8


def test_a_sweep_says_who_it_waits_for_and_its_timeout_ends_the_wait(server):
    holder = hold(server, "auto:3")
    impatient = sweep(server, ["true"], "--timeout", "0.2s")
    assert impatient.wait(60) == 1
    assert "1 not finished" in impatient.out()
    patient = waits(sweep(server, ["true"]))
    assert f"pid {holder.pid}" in patient.err()
    finish(holder)
    assert patient.wait(60) == 0


def test_a_sweep_says_when_the_users_limit_holds_it_back(server):
    server.write(server.system_store, "max_gpus_per_user = 1")
    running = sweep(server, [gated(0), gated(1)])
    eventually(lambda: "the limit is 1 a user" in running.err())
    assert claimed(server) == [2]


def test_a_sweep_goes_on_when_the_reader_of_its_progress_has_gone(server):
    server.write("jobs.txt", f"{gated(0)}\ntrue\ntrue\n")
    line = "gpuprofile batch gpu:2 jobs.txt 2>&1 | { head -1; exec <&-; touch 0.go; }"
    server.run("bash", "-c", line)
    assert [entry["status"] for entry in journal(server)] == [0, 0, 0]


def test_two_sweeps_cannot_use_one_folder(server):
    sweep(server, [gated(0)])
    has_started(server, 0)
    assert "another sweep is using" in server.gp("batch", "auto", "jobs.txt", status=1).stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_ctrl_c_stops_every_job_and_its_children_and_leaves_no_claim(server, ending):
    lines = [
        "true",
        f"trap 'touch saved; exit' TERM; {gated(0)}",
        f"setsid sh -c '{gated(1)}' & wait",
        f"(sh -c '{gated(2)}' &); sleep 600",
        "touch ran",
    ]
    running = sweep(server, lines)
    pids = has_started(server, 0, 1, 2)
    running.send_signal(ending)
    assert running.wait(60) == 128 + ending
    eventually(lambda: all(map(is_gone, pids)))
    assert running.out().startswith("1 succeeded, 0 failed, 4 not finished")
    assert [(server.cwd / name).exists() for name in ("saved", "ran")] == [True, False]
    eventually(lambda: at_once(server, "auto:3") == "2,5,7")
    assert [entry["command"] for entry in journal(server)] == ["true"]


def test_a_second_ctrl_c_kills_a_job_that_ignores_the_first(server):
    running = sweep(server, [f"trap 'touch asked' TERM; {gated(0)}"])
    [pid] = has_started(server, 0)
    running.send_signal(signal.SIGINT)
    eventually((server.cwd / "asked").exists)
    running.send_signal(signal.SIGINT)
    assert running.wait(60) == 130
    eventually(lambda: is_gone(pid))


def test_the_jobs_of_a_killed_sweep_keep_their_claims_until_they_end(server):
    running = sweep(server, [gated(0)])
    has_started(server, 0)
    running.kill()
    running.wait()
    assert claimed(server) == [2]
    server.write("0.go", "")
    eventually(lambda: not claimed(server))


@pytest.mark.filterwarnings("ignore:.*forkpty")  # xdist's workers have threads
def test_a_terminal_gets_a_live_view_and_its_ctrl_c_stops_the_sweep(server):
    server.write("jobs.txt", f"false\ntrue '[red]\x1b[5m'; {gated(0)}\n{gated(1)}\n")
    command = [str(server.installation.venv / "bin/gpuprofile"), "batch", "auto", "jobs.txt"]
    env = server.env | {"TERM": "xterm"}
    with pexpect.spawn(command[0], command[1:], env=env, cwd=server.cwd, encoding="utf-8", timeout=60) as tty:
        tty.expect("FAILED")
        tty.expect("1/3 ended, 1 failed, 2 running")
        tty.expect_exact("true '[red]\\x1b[5m'")
        pids = has_started(server, 0, 1)
        server.write("0.go", "")
        tty.expect("2/3 ended, 1 failed, 1 running")
        tty.sendintr()
        tty.expect_exact("\x1b[?25h")  # the cursor is back
        tty.expect("1 succeeded, 1 failed, 1 not finished")
        tty.expect(pexpect.EOF)
        assert tty.wait() == 130
    eventually(lambda: all(map(is_gone, pids)))
