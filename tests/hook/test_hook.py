"""The start-up hook is quiet, and Python starts whatever has gone wrong."""

import os
import resource
import shutil
import textwrap

import pytest

from gpuprofile.hook.cache import MAX_ENTRIES, write_entry
from support.install import make_venv
from support.rigs import need_root, rig
from support.world import MASK, RTX_4090, STATE, eventually, is_gone

PRINT_MASK = f"import os; print(os.environ.get('{MASK}'))"
PRINT_MODULES = "import sys; print(*sorted(sys.modules))"


def mask_and_noise(world, **options):
    done = world.python(PRINT_MASK, **options)
    return done.stdout.strip(), done.stderr


def entries(folder):
    return {path: path.stat().st_ino for path in folder.iterdir() if len(path.name) == 8}


def test_cold_and_warm_starts_leave_only_the_hooks_own_module(world):
    world.default("gpu:0")
    bare = set(
        world.python(PRINT_MODULES, python=make_venv(world.root / "bare") / "bin/python").stdout.split()
    )
    for _ in ("cold", "warm"):
        added = set(world.python(PRINT_MODULES).stdout.split()) - bare
        assert added - {"encodings.utf_8_sig"} == {
            "_gpuprofile_startup"
        }  # any .pth file loads that codec from 3.13


def test_a_warm_start_asks_no_one_and_nvml_never_runs_in_the_users_process(world):
    world.default("gpu:RTX 4090")
    pid = int(world.python("import os; print(os.getpid())").stdout)
    calls, cached = world.driver_calls(), entries(world.cache)
    assert calls
    assert pid not in dict(calls)
    imports = world.run("python", "-X", "importtime", "-c", "pass").stderr
    assert "_gpuprofile_startup." not in imports
    assert (world.driver_calls(), entries(world.cache)) == (calls, cached)


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_cpu_and_an_unpicked_auto_never_touch_the_driver(world, device):
    world.default(device)
    world.python("import json, multiprocessing")
    assert world.driver_calls() == []


@pytest.mark.parametrize("flags", [["-W", "error", "-X", "dev"], ["-I"], ["-E"], ["-s"], ["-OO"]])
def test_it_runs_silently_under_any_flag(world, flags):
    world.default("gpu:1")
    world.framework("torch")
    code = f"import sys; sys.path.append({str(world.modules)!r}); import torch; {PRINT_MASK}"
    done = world.run("python", *flags, "-c", code)
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_an_edit_that_keeps_the_size_and_the_time_counts(world):
    before = world.default("gpu:0").stat()
    assert mask_and_noise(world) == ("0", "")
    os.utime(world.default("gpu:1"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert mask_and_noise(world) == ("1", "")


def test_a_framework_keeps_its_own_loader(world):
    world.framework("torch", "seen = type(__spec__.loader).__name__, type(__loader__).__name__")
    assert world.python("import torch; print(*torch.seen)").stdout == "SourceFileLoader SourceFileLoader\n"


def test_code_that_looks_through_the_finders_is_not_disturbed(world):
    code = """
        import importlib, importlib.metadata, pkgutil, sys
        importlib.invalidate_caches(), list(pkgutil.iter_modules()), set(sys.meta_path)
        print(importlib.metadata.distribution("gpuprofile").name)
    """
    assert world.python(code).stdout == "gpuprofile\n"


def test_a_missing_framework_fails_as_it_would_without_us(world):
    assert world.python("import torch", status=1).stderr.endswith("No module named 'torch'\n")


def test_nothing_is_imported_from_the_working_folder(world):
    world.project("gpu:1")
    for name in ("gpuprofile", "tomllib", "tomli", "pynvml", "select", "typing"):
        world.write(f"{name}.py", "open('ran', 'w')")
    assert world.run("python", "-I", "-c", PRINT_MASK, env={"PYTHONPATH": "."}).stdout == "1\n"
    assert not (world.cwd / "ran").exists()


def test_it_can_be_switched_off(world):
    world.default("cpu")
    assert mask_and_noise(world, env={"GPUPROFILE_DISABLE": "1"}) == ("None", "")


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[:-3],
        lambda b: b[:-40] + b"\xff" * 40,
        lambda b: b + b"x",
        lambda b: b[::-1],
    ],
)
def test_a_corrupt_cache_is_made_anew(world, damage):
    world.default("gpu:1")
    world.python("pass")
    for entry in entries(world.cache):
        entry.write_bytes(damage(entry.read_bytes()))
    assert mask_and_noise(world) == ("1", "")


@pytest.mark.parametrize(
    "record", ["", "junk", "1:", "1:set.=x", "1:a=+zz", "1:set.A=+00", "2:hold=1", "1:é=1", "1:" * 9999]
)
def test_a_record_that_cannot_be_read_counts_as_absent(world, record):
    world.default("gpu:1")
    assert mask_and_noise(world, env={STATE: record}) == ("1", "")


def test_a_later_versions_fields_are_passed_over(world):
    world.default("gpu:1")
    assert mask_and_noise(world, env={STATE: f"1:set.{MASK}=0:colour=red", MASK: "0"}) == ("1", "")


def test_it_works_with_no_home(world):
    world.project("cpu")
    # The account's real home is looked up then, so the folders that could be written to are named.
    env = {"HOME": None, "XDG_CACHE_HOME": world.root / "c", "XDG_CONFIG_HOME": world.root / "d"}
    assert mask_and_noise(world, env=env) == ("-1", "")


def test_it_works_in_a_deleted_folder(world):
    world.default("gpu:1")
    done = world.run(
        "sh", "-c", f'mkdir gone; cd gone; rm -r ../gone; python -c "{PRINT_MASK}"; gpuprofile status'
    )
    assert done.stdout.startswith("1\ngpu:1")


def test_it_works_with_its_standard_streams_closed(world):
    world.default("gpu:1")
    code = f"import os; open('mask', 'w').write(os.environ['{MASK}'])"
    world.run("sh", "-c", f'python -c "{code}" <&- >&- 2>&-')
    assert (world.cwd / "mask").read_text() == "1"


@pytest.mark.parametrize(
    "make", [os.mkfifo, os.mkdir, lambda p: os.symlink(p, p), lambda p: os.symlink("/dev/zero", p)]
)
def test_a_project_file_that_is_no_file_is_skipped_aloud(world, make):
    world.default("gpu:1")
    make(world.cwd / ".gpuprofile.toml")
    mask, noise = mask_and_noise(world)
    assert (mask, noise.count("\n"), ".gpuprofile.toml" in noise) == ("1", 1, True)


@pytest.mark.parametrize("kind", ["huge", "deep", "range"])
def test_a_file_past_the_limits_is_refused_once_under_a_memory_cap(world, kind):
    world.default("cpu")
    path = world.write(
        ".gpuprofile.toml", {"deep": "a=" + "[" * 900_000}.get(kind, 'device = "gpu:0-99999999999"')
    )
    if kind == "huge":
        os.truncate(path, 1 << 36)
    capped = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (128 << 20, 128 << 20))}
    first, cached = mask_and_noise(world, **capped), entries(world.cache)
    assert (first[0], "skipping" in first[1]) == ("-1", True)
    assert (mask_and_noise(world, **capped), entries(world.cache)) == (first, cached)


def test_a_driver_that_hangs_delays_one_start_and_numbers_are_used_as_written(world):
    world.machine("driver-hangs")
    world.default("gpu:0")
    assert mask_and_noise(world) == mask_and_noise(world) == ("0", "")
    [(helper, _)] = world.driver_calls()
    eventually(lambda: is_gone(helper))


def test_a_name_that_the_driver_was_too_slow_for_is_settled_at_the_import(world):
    world.framework("torch")
    world.default("gpu:RTX 4090")
    world.edit_machine("driver", state="hangs")
    assert mask_and_noise(world) == ("None", "")
    world.edit_machine("driver", state="works")
    assert world.sees("import torch") == [RTX_4090]
    world.edit_machine("driver", state="hangs")
    assert mask_and_noise(world) == ("1", "")  # the cards are remembered until the next boot


def test_a_name_that_cannot_be_settled_falls_to_the_next_source(world):
    world.framework("torch")
    world.machine("driver-crashes")
    world.default("cpu")
    world.project("gpu:RTX 3060")
    done = world.python(f"import torch; {PRINT_MASK}")
    assert (done.stdout, "driver crashed" in done.stderr) == ("-1\n", True)


@pytest.mark.parametrize("device", ["gpu:RTX 4090", "gpu:1 or cpu"])
def test_a_process_in_which_the_driver_crashes_does_not_answer_for_the_next(world, device):
    world.default(device)
    world.edit_machine("driver", state="crashes")
    assert mask_and_noise(world)[0] != "1"
    world.edit_machine("driver", state="works")
    assert mask_and_noise(world) == ("1", "")


def test_a_command_that_sees_other_cards_drops_the_cached_answers(world):
    world.machine("server-8x-m2050")
    world.default("gpu:2")
    assert mask_and_noise(world)[0] == "2"
    world.edit_machine("gpu 1", state="lost")
    world.gp("status")
    assert mask_and_noise(world)[0] == world.uuid(2)


def test_200_cold_starts_at_once_all_get_the_card(world):
    world.default("gpu:1")
    done = world.run(
        "sh", "-c", f'for n in {" ".join(["x"] * 200)}; do python -c "{PRINT_MASK}" & done; wait'
    )
    assert (done.stdout.split(), done.stderr) == (["1"] * 200, "")


def test_an_unwritable_cache_falls_back_on_another_private_place(world):
    world.default("gpu:1")
    world.write(world.home / ".cache", "a file where the folder should be")
    assert mask_and_noise(world) == mask_and_noise(world) == ("1", "")
    assert len(world.driver_calls()) == 1
    [spare] = (world.root / "tmp").iterdir()
    assert not any(path.stat().st_mode & 0o077 for path in [spare, *spare.iterdir()])


def test_the_cache_is_bounded(tmp_path):
    for number in range(2 * MAX_ENTRIES):
        write_entry(str(tmp_path / f"{number:08x}"), b"key", {"plans": []})
    assert 0 < len(entries(tmp_path)) <= MAX_ENTRIES


def test_a_copy_says_when_its_owners_python_is_gone_and_does_nothing_once_its_owner_is(world):
    owner, other = world.installation.install(world.root / "owner"), make_venv(world.root / "other")
    world.put_on_path(owner)
    world.default("cpu")
    world.gp("setup", "--yes", "--python", other)
    assert mask_and_noise(world, python=other / "bin/python") == ("-1", "")
    for interpreter in (owner / "bin").glob("python*"):
        interpreter.unlink()
    assert mask_and_noise(world, python=other / "bin/python") == ("-1", "")
    world.default("gpu:1")
    assert "no device was chosen: cannot start" in mask_and_noise(world, python=other / "bin/python")[1]
    shutil.rmtree(owner)
    assert mask_and_noise(world, python=other / "bin/python") == ("None", "")


def test_a_start_inside_a_job_is_warm_whichever_job_left_the_outcome(world):
    world.default("gpu:0")
    start = ["run", "gpu:1", "--", "python", "-X", "importtime", "-c", PRINT_MASK]
    world.gp(*start)
    done = world.gp(*start)
    assert (done.stdout, "_gpuprofile_startup." in done.stderr) == ("1\n", False)


def test_a_prompt_and_a_python_share_one_answer(world):
    world.default("gpu:RTX 4090")
    world.run("bash", "-c", 'eval "$(gpuprofile init bash)"')
    assert (mask_and_noise(world), len(world.driver_calls())) == (("1", ""), 1)


def test_one_process_s_trouble_is_not_served_to_the_others(world):
    world.default("gpu:RTX 4090")
    few_files = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (6, 6))}
    assert "no device was chosen" in mask_and_noise(world, **few_files)[1]
    assert mask_and_noise(world, env={"LD_LIBRARY_PATH": None})[0] == "None"
    assert mask_and_noise(world) == ("1", "")


def test_a_projects_own_module_does_not_break_the_resolver(world):
    world.default("cpu")
    folder = world.write("src/typing.py", "import nothing_here").parent
    assert mask_and_noise(world, env={"PYTHONPATH": folder}) == ("-1", "")


@pytest.mark.parametrize("hold", ["", "import multiprocessing.popen_fork; "])
def test_the_cards_are_checked_again_before_a_framework_uses_them(world, hold):
    world.machine("server-8x-h100")
    world.framework("torch")
    world.default("gpu:5")
    assert mask_and_noise(world)[0] == "5"
    world.edit_machine("gpu 3", state="lost")
    assert world.environ(f"{hold}import torch")[MASK] == mask_and_noise(world)[0] == world.uuid(5)


@pytest.mark.rigs
def test_the_cards_are_checked_while_real_pytorch_is_imported(world):
    python = world.hooked(rig("torch"))
    world.machine("server-8x-h100")
    world.default("gpu:5")
    assert mask_and_noise(world, python=python)[0] == "5"

    def mask_and_calls():
        before = len(world.driver_calls())
        mask = world.environ("import torch", python=python)[MASK]
        return mask, [call for _, call in world.driver_calls()[before:]]

    assert mask_and_calls() == ("5", ["nvmlInit"])
    world.edit_machine("driver", state="hangs")
    assert mask_and_calls()[0] == "5"
    world.edit_machine("driver", state="works")
    world.edit_machine("gpu 3", state="lost")
    assert mask_and_calls()[0] == mask_and_noise(world, python=python)[0] == world.uuid(5)


def test_after_a_failed_import_of_pytorch_the_next_one_takes_the_choice_of_then(world):
    world.framework("torch", "import os\nos.stat('mended')  # it names _cuda_getDeviceCount")
    world.default("gpu:1")
    code = """
        import os, subprocess
        try:
            import torch
        except FileNotFoundError:
            subprocess.run(["gpuprofile", "set", "default", "gpu:0"], check=True)
            open("mended", "w").close()
        import torch
    """
    assert world.environ(textwrap.dedent(code))[MASK] == "0"


def test_a_message_that_cannot_be_written_changes_no_exit_status(world):
    world.project("gpu:9")
    assert world.run("sh", "-c", "python -c pass 2>/dev/full; echo $?").stdout == "0\n"


STDERRS = {
    "a pipe with no reader": "signal.signal(signal.SIGPIPE, signal.SIG_DFL); os.close(end)",
    "a full pipe": "os.write(2, bytes(fcntl.fcntl(2, fcntl.F_GETPIPE_SZ)))",
    "a stream of bytes": "sys.stderr = io.BytesIO()",
}


@pytest.mark.parametrize("spoil", STDERRS.values(), ids=STDERRS)
def test_a_message_neither_stops_nor_kills_a_program(world, spoil):
    world.default("gpu:0", "strict = true")
    pipe = "import fcntl, io, os, signal, sys; end, pipe = os.pipe(); os.dup2(pipe, 2)"
    assert world.environ(f"{pipe}; {spoil}; os.environ['{MASK}'] = '1'")[MASK] == "0"


def test_a_value_that_the_locale_cannot_spell_arrives_as_utf_8(world):
    world.default("cpu", 'env = { RUN = "模型" }')
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    show = ["python", "-c", f"import os; os.system('printenv RUN {MASK}')"]
    for command in (show, ["gpuprofile", "run", "default", "--", *show]):
        for env in ({}, ascii_only, ascii_only):
            assert world.run(*command, env=env).stdout == "模型\n-1\n"


def test_root_in_a_users_home_keeps_the_users_variables(world):
    need_root("be in another user's home")
    store = world.default("cpu")
    exported = world.environ()
    os.chown(store, 54321, 54321)
    assert mask_and_noise(world, env=exported) == ("-1", "")


def test_the_trace_says_what_was_read_and_why_it_chose(world):
    world.default("gpu:0")
    world.project("gpu:1")
    assert mask_and_noise(world) == ("1", "")
    mask, trace = mask_and_noise(world, env={"GPUPROFILE_DEBUG": "1"})
    assert mask == "1"
    for words in (str(world.store), "answer='cached'", "chose: source='project' device='gpu:1'"):
        assert words in trace


def test_a_cold_start_takes_the_remembered_cards_and_a_frameworks_import_asks_the_driver(world):
    world.framework("torch")
    world.gp("set", "default", "gpu:0")
    world.default("gpu:RTX 4090")
    calls = world.driver_calls()
    assert (mask_and_noise(world), world.driver_calls()) == (("1", ""), calls)
    world.edit_machine("gpu 0", name=RTX_4090)
    world.edit_machine("gpu 1", name="NVIDIA T4")
    assert world.environ("import torch")[MASK] == "0"


def test_a_card_that_is_not_among_the_remembered_is_looked_for_again(world):
    world.gp("set", "default", "gpu:0")
    world.machine("server-8x-h100")
    world.default("gpu:7")
    assert mask_and_noise(world) == ("7", "")
