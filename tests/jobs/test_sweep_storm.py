"""Two users' sweeps and jobs, through random kills, driver stalls, a full disk and a cleaned claims folder."""

import contextlib
import random
import shutil
import subprocess
import time
from collections import Counter

import psutil
import pytest

from support.install import call
from support.queueing import stall_driver
from support.rigs import missing, program
from support.world import eventually

pytestmark = pytest.mark.rigs

LINES, ROUNDS, SEED = 14, 4, 15
JOB = """
    exec 8<"$0.locks/$1" 9<"$0.locks/$CUDA_VISIBLE_DEVICES"
    flock -n 8 || echo "twice $1 $$" >>"$0.events"
    flock -n 9 || echo "crowded $1 $$" >>"$0.events"
    echo "start $1 $$" >>"$0.events"
    sleep 0.7 8<&- 9<&-
    echo "end $1 $$" >>"$0.events"
"""


@pytest.fixture
def disk(server, users):
    """A small disk for the logs."""
    folder = server.root / "disk"
    folder.mkdir()
    if subprocess.run(
        [program("mount"), "-t", "tmpfs", "-o", "size=1m,mode=1777", "tmpfs", folder]
    ).returncode:
        missing("a tmpfs cannot be mounted")
    yield folder
    call(program("umount"), "--lazy", folder)


class Storm:
    def __init__(self, server, users, disk):
        self.server, self.users, self.disk = server, users, disk
        self.random = random.Random(SEED)
        self.names = {user: [f"{user.name}-{n}" for n in range(LINES)] for user in users}
        self.singles, self.killed, self.stalls = [], set(), 0
        server.link(program("flock"))
        self.job = server.write(server.root / "job", JOB)
        server.write(f"{self.job}.events", "").chmod(0o666)
        for name in [*map(str, range(8)), *(name for names in self.names.values() for name in names)]:
            server.write(f"{self.job}.locks/{name}", "")
        for user, names in self.names.items():
            user.env["GPUPROFILE_DRIVER_TIMEOUT"] = "3"
            user.write("jobs.txt", "".join(f"sh {self.job} {name}\n" for name in names))
        self.sweeps = {user: self.resume(user) for user in users}

    def resume(self, user):
        return user.start(
            "gpuprofile", "batch", "auto", "jobs.txt", "--resume", "--logs", self.disk / user.name
        )

    def events(self):
        return [line.split() for line in self.job.with_suffix(".events").read_text().splitlines()]

    def kill_a_sweep(self, user):
        self.sweeps[user].kill(), self.sweeps[user].wait()
        self.sweeps[user] = self.resume(user)

    def kill_a_job(self, user):
        counts = Counter(pid for _, name, pid in self.events() if name in self.names[user])
        for pid in [pid for pid, count in counts.items() if count == 1 and pid not in self.killed][:1]:
            self.killed.add(pid)
            with contextlib.suppress(psutil.Error):
                psutil.Process(int(pid)).kill()

    def stall_the_driver(self, user):
        self.stalls += stall_driver(self.sweeps[user])

    def fill_the_disk(self, user):
        with contextlib.suppress(OSError):
            (self.disk / "filler").write_bytes(bytes(1 << 20))
        time.sleep(1)
        (self.disk / "filler").unlink()

    def clean_the_claims(self, user):
        shutil.rmtree(self.server.claims, ignore_errors=True)

    def run_one_job(self, user):
        name = f"single-{len(self.singles)}"
        self.server.write(f"{self.job}.locks/{name}", "")
        patient = {"GPUPROFILE_DRIVER_TIMEOUT": None}
        self.singles.append(user.start("gpuprofile", "run", "auto", "--", "sh", self.job, name, env=patient))

    def blow(self):
        blows = [self.kill_a_sweep, self.kill_a_job, self.stall_the_driver, self.fill_the_disk]
        blows += [self.clean_the_claims, self.run_one_job]
        eventually(self.events, 60)
        eventually(lambda: self.stall_the_driver(self.users[0]) or self.stalls)
        for blow in self.random.sample(blows * ROUNDS, len(blows) * ROUNDS):
            blow(self.random.choice(self.users))
            time.sleep(self.random.uniform(0, 0.4))


def test_no_job_is_lost_run_twice_at_once_or_killed_by_us(server, users, disk):
    storm = Storm(server, users, disk)
    storm.blow()
    assert [(single.wait(120), single.err()) for single in storm.singles if single.wait(120)] == []
    for user, sweep in storm.sweeps.items():
        sweep.wait(120)
        last = storm.resume(user)  # for the jobs that the storm has killed
        assert last.wait(120) == 0, last.err()
    events = storm.events()
    assert [event for event in events if event[0] in ("twice", "crowded")] == []
    ended = {pid: name for kind, name, pid in events if kind == "end"}
    assert {pid for _, _, pid in events} - set(ended) <= storm.killed
    assert set(ended.values()) >= {name for names in storm.names.values() for name in names}
