"""A script's mask is read inside the choice. A mask that the user gives wins."""

import json
import os

import pytest

from support import stand_ins
from support.rigs import program, rig
from support.world import MASK, ORDER, RTX_4090, eventually

SHOW = "import show, torch; print(show.gpus(torch))"
TRAIN = "python train.py"
SETS = f"import os; os.environ['{MASK}'] = {{!r}}\n"

SCRIPTS = {
    "an export": ("bash train.sh", f"export {MASK}=0\n{TRAIN}\n"),
    "before a command": ("sh train.sh", f"{MASK}=0 {TRAIN}\n"),
    "with options": ("bash -euo pipefail train.sh", f"({MASK}=0 {TRAIN} | cat) &\nwait\n"),
    "with no first line": ("./train.sh", f"{MASK}=0 {TRAIN}\ntrue\n"),
    "behind a wrapper": ("bash train.sh", f"timeout 99 env {MASK}=0 {TRAIN}\n"),
    "in two scripts": ("bash train.sh", f"[ $1 ] || {{ {MASK}=1 bash $0 x; exit; }}\n{MASK}=0 {TRAIN}\n"),
    "a line that it wrote": ("bash train.sh", f"echo 0 | xargs -I@ sh -c '{MASK}=@ {TRAIN}; true'\n"),
    "read from its input": ("bash train.sh", f"echo '{MASK}=0 {TRAIN}' >lines; bash -s one <lines\n"),
    "a here-document": ("bash train.sh", f"export {MASK}=0\nbash <<END\n{TRAIN}\nEND\n"),
    "lines that it pipes": ("bash train.sh", f"echo '{MASK}=0 {TRAIN}' | sh\n"),
    "an argument for make": ("bash train.sh", f"echo 'all:;{TRAIN}' >Makefile; make -s {MASK}=0\n"),
    "a recipe": ("make -sf train.sh", f"all:\n\t{MASK}=0 {TRAIN}; true\n"),
    "make's export": ("make -sf train.sh", f"export {MASK} = 0\nall:\n\t{TRAIN}\n"),
}
USERS = {
    "typed": (f"{MASK}=3 {TRAIN}", ""),
    "exported": (f"export {MASK}=3; bash train.sh", f"{TRAIN}\n"),
    "a script's default": (f"{MASK}=3 bash train.sh", f"export {MASK}=${{{MASK}:-0}}\n{TRAIN}\n"),
    "make's argument": (f"make -sf train.sh {MASK}=3", f"all:\n\t{TRAIN}\n"),
    "a line that was typed": (f"echo 3 | xargs -I@ sh -c '{MASK}=@ {TRAIN}; true'", ""),
    "a loop over a file": (f"echo 'while read n; do {MASK}=$n {TRAIN}; done <train.sh' | bash", "3\n"),
    "a line that was piped": (f"echo '{MASK}=3 {TRAIN}' | bash", ""),
    "at a script's prompt": ("bash train.sh", f"echo '{MASK}=3 {TRAIN}' | bash -si 2>/dev/null\n"),
    "in a session of its own": ("bash train.sh", f"HOME=$HOME/. bash -c '{MASK}=3 {TRAIN}; true'\n"),
    "at a prompt": (f"echo '{MASK}=3 {TRAIN}' | bash --rcfile train.sh -i 2>/dev/null", ""),
    "in an rc file": (f"echo '{TRAIN}' | bash --rcfile train.sh -i 2>/dev/null", f"export {MASK}=3"),
    "a launcher's": (
        "python train.sh",
        f"import os, subprocess; subprocess.run({TRAIN.split()}, env={{**os.environ, '{MASK}': '3'}})",
    ),
}


@pytest.fixture
def server(world):
    world.machine("server-8x-m2050")
    stand_ins.install(world)
    world.write("train.py", SHOW)
    for name in ("make", "timeout", "env", "xargs"):
        (world.bin / name).symlink_to(program(name))
    return world


def typed(world, line, script="", **options):
    world.write("train.sh", script.encode()).chmod(0o755)
    return world.run("bash", "-c", f"{line}; exit $?", start_new_session=True, **options)


@pytest.mark.parametrize(("line", "script"), SCRIPTS.values(), ids=SCRIPTS)
def test_a_shell_scripts_or_a_makefiles_mask_is_read_inside_the_choice(server, line, script):
    server.default("gpu:7")
    done = typed(server, line, script)
    assert (done.stdout, done.stderr.count("\n"), "'0' became '7'" in done.stderr) == ("7\n", 1, True)
    server.project("cpu")
    assert typed(server, line, script).stdout == "none\n"


@pytest.mark.parametrize(("line", "script"), USERS.values(), ids=USERS)
def test_a_mask_that_the_user_gives_wins(server, line, script):
    server.default("gpu:7")
    done = typed(server, line, script)
    assert (done.stdout, done.stderr) == ("3\n", "")


def test_the_same_mask_is_judged_anew_at_each_start(server):
    server.default("gpu:0,1")
    for _ in ("cold", "warm"):
        for line, cards in (("bash train.sh", "1\n"), (f"{MASK}=1 python old.py", "5\n")):
            server.write("old.py", SETS.format("5") + SHOW)
            assert typed(server, line, f"{MASK}=1 python old.py\n").stdout == cards


def test_under_the_users_own_mask_nothing_is_read_inside_anything(server):
    server.default("gpu:7")
    done = typed(server, f"{MASK}=3 bash train.sh", f"{MASK}=0 {TRAIN}\n")
    assert (done.stdout, done.stderr) == ("0\n", "")


@pytest.mark.parametrize("hold", ["", "import ray; "])
def test_a_scripts_children_stay_inside_too_and_are_not_told_again(server, hold):
    server.default("gpu:5,7")
    server.framework("ray")
    server.write("child.py", "import os; print(os.environ['" + MASK + "'])\n" + SETS.format("0") + SHOW)
    done = server.python(hold + SETS.format("1") + "os.system('python child.py')")
    assert (done.stdout, done.stderr.count("\n")) == ("7\n5\n", 2)
    done = typed(
        server, "bash train.sh", f"{MASK}=1 python -c \"{hold}import os; os.system('python child.py')\""
    )
    assert (done.stdout, done.stderr.count("\n")) == ("7\n5\n", 2)


@pytest.mark.parametrize("pool", ["", 'pool = "gpu:1-7"'])
@pytest.mark.parametrize("line", ["python old.py", "bash train.sh"])
def test_under_a_stored_auto_a_scripts_mask_gets_a_free_card(server, line, pool):
    server.default("auto", pool)
    server.write("old.py", SETS.format("2") + SHOW)
    assert server.indices(server.job("gpu:2")) == "2"
    done = typed(server, line, f"{MASK}=2 {TRAIN}\n")
    assert (done.stdout.strip() in set("0134567"), "auto took" in done.stderr) == (True, True)
    server.write("old.py", SETS.format("") + SHOW)
    assert typed(server, line, f"{MASK}= {TRAIN}\n").stdout == "none\n"


@pytest.mark.parametrize("choice", [None, "unmanaged"])
def test_with_no_choice_a_script_is_left_alone(server, choice):
    if choice:
        server.default(choice)
    done = typed(server, "bash train.sh", f'{MASK}=4 {TRAIN}\npython -c "{SETS.format("6")}{SHOW}"')
    assert (done.stdout, done.stderr) == ("4\n6\n", "")


def test_a_schedulers_job_is_left_alone(server):
    server.default("gpu:7")
    job = {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "node", "SLURM_GPUS_ON_NODE": "2", MASK: "2,3"}
    assert typed(server, "bash train.sh", f"{MASK}=3 {TRAIN}\n", env=job).stdout == "3\n"


def test_choosing_the_card_that_an_old_script_had_leaves_it_there(world):
    old = SETS.format("0")
    assert world.sees(old) == [RTX_4090]
    world.default("gpu:1")
    assert world.sees(old) == world.sees(f"{old}os.environ['{ORDER}'] = 'FASTEST_FIRST'") == [RTX_4090]


def test_inside_use_every_later_mask_is_read_inside_the_request(server):
    child = f"os.system('{MASK}=0 {TRAIN}')"
    done = server.python(f"import gpuprofile; gpuprofile.use('gpu:6')\n{SETS.format('1')}{child}\n{SHOW}")
    assert done.stdout == "6\n6\n"


FRESH = """
    import os, subprocess, sys
    fresh = {name: value for name, value in os.environ.items() if not name.startswith(("CUDA", "GPUPROFILE_S"))}
    subprocess.run(["python", "train.py"], env={**fresh, **dict(word.split("=") for word in sys.argv[1:])})
"""


@pytest.mark.parametrize("stored", [None, "gpu:7"])
@pytest.mark.parametrize(("device", "cards"), [("cpu", "none"), ("gpu:5", "5"), ("auto", "1")])
def test_a_child_with_a_fresh_environment_stays_inside_the_request(server, stored, device, cards):
    if stored:
        server.default(stored)
    server.write("fresh.py", FRESH)
    for variables in ([], [f"{MASK}=3"]):
        assert server.gp("run", device, "--", "python", "fresh.py", *variables).stdout == f"{cards}\n"


def test_also_behind_a_shell_that_reads_a_pipe(server):
    server.write("fresh.py", FRESH.replace('["python", "train.py"]', f'"bash", input=b"{TRAIN}; true"'))
    assert server.gp("run", "cpu", "--", "python", "fresh.py").stdout == "none\n"


def test_but_not_one_that_chooses_again_or_has_another_home(server):
    server.write("fresh.py", FRESH)
    for variables in (["GPUPROFILE=gpu:3"], [f"HOME={server.cwd}", f"{MASK}=3"]):
        assert server.gp("run", "cpu", "--", "python", "fresh.py", *variables).stdout == "3\n"


@pytest.mark.parametrize("mask", ["\udcff,é", "0," * 30_000, "GPU-", "9" * 5000, "$(reboot)\n\x1b[2J"])
def test_no_text_in_a_mask_breaks_a_program(server, mask):
    server.default("gpu:5,7")
    server.write("mask", os.fsencode(mask))
    server.write("old.py", f"import os; os.environb[b'{MASK}'] = open('mask', 'rb').read()\n{SHOW}")
    done = typed(server, "bash train.sh", f"{MASK}=$(cat mask) {TRAIN}\npython old.py\n")
    assert set(done.stdout.split()) <= {"5", "7", "none"}
    assert (len(done.stdout.split()), "\x1b" in done.stderr, len(done.stderr) < 600) == (2, False, True)


def test_a_mask_whose_setter_has_gone_is_the_users(server):
    server.default("gpu:7")
    late = f"while kill -0 $$ 2>/dev/null; do sleep 0.05; done; {MASK}=3 exec {TRAIN}"
    typed(server, "bash train.sh", f"({late}) >out 2>&1 &\n")
    assert eventually((server.cwd / "out").read_text) == "3\n"


def test_a_containers_first_script_is_not_taken_for_the_setter_of_an_orphans_mask(server):
    if os.geteuid():
        pytest.skip("only root can make a process the first")
    server.default("gpu:7")
    server.write("sweep.sh", f"while kill -0 $1 2>/dev/null; do sleep 0.05; done; {TRAIN}\n".encode())
    login = f"{program('setsid')} bash -c '{MASK}=3 bash sweep.sh $$ &'"
    first = f"{program('unshare')} -pf --mount-proc bash train.sh"
    assert typed(server, first, f"{login} | cat\n{MASK}=3 {TRAIN}\n").stdout == "3\n7\n"


def test_no_thread_gets_a_mask_past_the_choice_while_another_is_checked(server):
    server.default("gpu:7")
    job = f"lambda n: os.environ.update({MASK}=str(n % 4)) or os.environ['{MASK}']"
    pool = "import concurrent.futures as f, os, sys; sys.setswitchinterval(1e-5)"
    assert (
        server.python(f"{pool}; print(*set(f.ThreadPoolExecutor(4).map({job}, range(400))))").stdout == "7\n"
    )


def test_with_no_proc_a_mask_is_the_users(server):
    if os.geteuid():
        pytest.skip("only root can hide /proc")
    server.default("gpu:7")
    hidden = f"{program('unshare')} -m sh -c '{program('mount')} -t tmpfs none /proc && bash train.sh'"
    assert typed(server, hidden, f"{MASK}=3 {TRAIN}\n").stdout == "3\n"


def test_the_users_mask_claims_its_card_at_first_use_and_hears_of_reservations(server):
    server.gp("reserve", "gpu:0", "--reason", "fan failing")
    waiting = (
        f"import sys, torch; print('imported', flush=True); input(); {SHOW}; sys.stdout.flush(); input()"
    )
    job = server.start("python", "-c", waiting, env={MASK: "0,1"})
    eventually(job.out)
    assert not any(card["claims"] for card in server.json("devices")["cards"])
    print(file=job.stdin, flush=True)
    eventually(lambda: "0,1" in job.out())
    assert (server.indices(server.job("auto")), "fan failing" in job.err()) == ("2", True)


@pytest.mark.parametrize("tool", ["-m cProfile -o /dev/null", "-m pdb -c continue -c quit"])
def test_a_script_keeps_its_project_under_a_debugger(server, tool):
    server.default("gpu:7")
    server.project("cpu", "p")
    server.write("p/x.py", SHOW)
    assert typed(server, f"python {tool} p/x.py").stdout.startswith("none\n")


@pytest.mark.parametrize("through", ['profile = "own"\ndevice = "gpu:7"', 'device = "own or cpu"'])
@pytest.mark.parametrize(
    ("strict", "line", "cards"), [("true", f"{MASK}=3 {TRAIN}", "3"), ("false", "sh train.sh", "7")]
)
def test_a_project_file_cannot_borrow_strict_from_a_profile(server, through, strict, line, cards):
    server.write(server.store, f'[profiles.own]\ndevice = "gpu:7"\nstrict = {strict}')
    server.write(".gpuprofile.toml", through)
    assert typed(server, line, f"{MASK}=0 {TRAIN}\n").stdout == f"{cards}\n"


@pytest.mark.frameworks
@pytest.mark.parametrize(("choice", "card"), [("gpu:7", 7), ("cpu", None)])
def test_real_pytorch_gets_the_chosen_card_from_every_kind_of_old_script(world, choice, card):
    world.machine("server-8x-h100")
    python = world.with_runtime().hooked(rig("torch"))
    world.default(choice)
    cards = "map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))"
    show = f"print(json.dumps([str(card.uuid) for card in {cards}]))"
    world.write("train.py", f"import json, torch\n{show}")
    world.write("literal.py", f"{SETS.format('0')}import json, torch\n{show}")
    options = "p = argparse.ArgumentParser(); p.add_argument('--gpu', default='1')"
    world.write(
        "late.py",
        f"import argparse, json, os, torch\n{options}\nos.environ['{MASK}'] = p.parse_args().gpu\n{show}",
    )
    world.write("Makefile", f"all:\n\t{MASK}=2 {python} train.py\n".encode())
    line = f"{python} literal.py; {python} late.py; bash train.sh; {program('make')} -s; {MASK}=5 {python} train.py"
    seen = list(
        map(json.loads, typed(world, line, f"export {MASK}=0,1\n{python} train.py\n").stdout.splitlines())
    )
    assert seen == [[world.uuid(n).removeprefix("GPU-")] if n else [] for n in [card] * 4 + [5]]
