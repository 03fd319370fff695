"""One user's choice for a project, beside the file that everyone shares."""

import shutil

import pytest

from support.rigs import program
from support.world import MASK, RTX_3060, RTX_4090

TEAMS = '# see the wiki\ndevice = "gpu:A100 or gpu:0"\nmemory = "80%"\n'


@pytest.fixture
def git(world):
    world.link(program("git"))
    world.run("git", "init", "-q")
    return lambda *words: world.run("git", "-c", "user.name=a", "-c", "user.email=a@a", *words).stdout


@pytest.fixture
def teams(world, git):
    file = world.write(".gpuprofile.toml", TEAMS)
    git("add", ".")
    git("commit", "-qm", "choose")
    return file


def test_a_local_override_wins_for_this_user_and_leaves_the_repository_clean(world, git, teams):
    world.project("gpu:A100")
    git("commit", "-qam", "narrow")
    assert "(try: gpuprofile use gpu:0 --local)" in world.python("pass").stderr
    (world.cwd / "below").mkdir()
    world.gp("use", "gpu:0", "--local", cwd="below")
    assert (world.sees(), world.python("pass").stderr, git("status", "--porcelain")) == ([RTX_3060], "", "")
    assert "_gpuprofile_startup." not in world.run("python", "-X", "importtime", "-c", "pass").stderr
    status = world.json("status")
    assert (status["source"], [one["device"] for one in status["shadowed"]]) == ("local", ["gpu:A100"])
    assert MASK not in world.environ(cwd=world.home)
    assert "(try: gpuprofile use --local --clear)" in world.gp("use", "cpu", "--shared").stderr
    world.gp("use", "--local", "--clear")
    assert (world.sees(), world.store.read_text().strip()) == ([], "version = 1")


def test_use_and_clear_leave_a_tracked_file_alone_unless_told(world, teams):
    assert "--shared" in world.gp("use", "cpu").stderr
    assert (world.sees(), teams.read_text()) == ([], TEAMS)
    for _ in ("with an override", "with none"):
        assert "--shared" in world.gp("use", "--clear").stderr
        assert (world.sees(), teams.read_text()) == ([RTX_3060], TEAMS)
    world.gp("use", "gpu:1", "--shared")
    assert (world.sees(), 'device = "gpu:1"' in teams.read_text()) == ([RTX_4090], True)
    world.gp("use", "--clear", "--shared")
    assert teams.read_text() == "# see the wiki\n"


def test_a_tracked_file_that_has_been_deleted_is_not_written_again(world, teams):
    teams.unlink()
    world.gp("use", "cpu")
    assert (world.sees(), teams.exists()) == ([], False)


def test_a_tracked_file_is_left_alone_behind_an_untracked_link(world, git):
    teams = world.write("cluster.toml", TEAMS.encode())
    git("add", "cluster.toml")
    (world.cwd / ".gpuprofile.toml").symlink_to("cluster.toml")
    for words in ("cpu", "--clear"):
        assert ("--shared" in world.gp("use", words).stderr, teams.read_text()) == (True, TEAMS)


def test_a_file_counts_as_tracked_where_git_cannot_be_asked(world, teams):
    (world.bin / "git").unlink()
    world.gp("use", "cpu")
    assert (world.sees(), teams.read_text()) == ([], TEAMS)


def test_a_file_that_use_made_is_its_own_to_change_and_delete(world, git):
    world.gp("use", "gpu:1", "--memory", "50%")
    world.gp("use", "gpu:0")
    assert git("status", "--porcelain") == "?? .gpuprofile.toml\n"
    world.gp("use", "--clear")
    assert (git("status", "--porcelain"), world.store.exists()) == ("", False)


@pytest.mark.parametrize("name", ["thesis", 'a\n[b] "é"'])
def test_an_override_needs_no_file_in_the_project(world, name):
    world.default("gpu:0")
    world.project("cpu", f"{name}/tests")
    script = world.write(f"{name}/src/show.py", f"import os; print(os.environ['{MASK}'])")
    (world.cwd / "other" / name).mkdir(parents=True)
    world.gp("use", "gpu:1", "--local", cwd=name)
    assert sorted(path.name for path in (world.cwd / name).iterdir()) == ["src", "tests"]
    masks = {name: "1", f"{name}/src": "1", f"{name}/tests": "-1", ".": "0", f"other/{name}": "0"}
    for _ in ("cold", "warm"):
        assert {folder: world.environ(cwd=folder)[MASK] for folder in masks} == masks
    assert world.run("python", script).stdout == "1\n"
    world.gp("use", "cpu", cwd=name)
    [listed] = world.json("list", cwd=name)["projects"]
    assert listed == {"folder": str(world.cwd / name), "device": "cpu", "keys": {}, "active": True}
    assert "~/work/" in world.gp("list").stdout
    world.gp("use", "--clear", cwd=name)
    assert (world.environ(cwd=name)[MASK], "projects" in world.store.read_text()) == ("0", False)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_override_counts_however_its_store_is_saved(world, encoding):
    world.write(world.store, f'[projects."{world.cwd}"]\r\ndevice = "cpu"\r\n'.encode(encoding))
    assert (world.environ()[MASK], MASK in world.environ(cwd=world.home)) == ("-1", False)


def test_a_store_serves_another_home_with_the_same_folders(world):
    world.gp("use", "cpu", "--local")
    other = shutil.copytree(world.home, world.root / "other", ignore=shutil.ignore_patterns(".cache"))
    assert world.environ(env={"HOME": other}, cwd=other / "work")[MASK] == "-1"


def test_use_says_when_it_leaves_the_defaults_memory_behind(world):
    world.default("gpu:0", 'memory = "50%"')
    assert "The default's memory=50% does not apply here now" in world.gp("use", "gpu:1").stderr
    for words in (["cpu"], ["default"], ["gpu:1", "--memory", "2GiB"]):
        assert "does not apply" not in world.gp("use", *words).stderr


def test_the_system_store_is_the_first_that_exists_in_the_search_list(world):
    first, second = world.root / "first", world.system_store.parents[1]
    env = {"XDG_CONFIG_DIRS": f"relative:{first}:{second}/"}
    world.write(world.system_store, '[profiles]\ndefault = "gpu:1"')
    assert world.sees(env=env) == [RTX_4090]
    world.gp("set", "default", "gpu:0", "--system", env=env)
    assert (world.sees(env=env), first.exists()) == ([RTX_3060], False)
    world.system_store.unlink()
    world.gp("set", "default", "cpu", "--system", env=env)
    assert (world.sees(env=env), (first / "gpuprofile/config.toml").exists()) == ([], True)


def test_the_first_hint_is_for_the_fastest_card(world):
    assert "try gpuprofile set default gpu:1" in world.gp("status").stdout


@pytest.mark.parametrize(
    "words", ["run cuda:0 -- true", "use /device:GPU:1", "set default cpu or cuda:0", "env CUDA:1,0"]
)
def test_a_frameworks_number_is_refused_where_it_names_another_card(world, words):
    said = world.gp(*words.split(), status=125 if "run" in words else 2).stderr
    assert (RTX_3060 in said, RTX_4090 in said, list(world.home.rglob("*.toml"))) == (True, True, [])
    world.machine("server-8x-h100")
    world.gp(*words.split())


def test_a_stored_frameworks_number_keeps_its_meaning(world):
    world.project("cuda:0")
    assert world.sees() == [RTX_3060]
    assert world.gp("run", "gpu:0", "--", "echo", "cuda:0").stdout == "cuda:0\n"
