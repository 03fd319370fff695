"""setup reaches everything, changes nothing twice, and can be taken back byte for byte."""

import json
import shutil
import sys

import pytest

from support.install import make_venv, site_of
from support.rigs import program, rig
from support.shells import prepare
from support.snapshots import snapshot
from support.world import MASK, ORDER, RTX_3060, STATE, environ_in

GENERATOR = "/usr/lib/systemd/user-environment-generators/30-systemd-environment-d-generator"


def shell_mask(world):
    return world.run("bash", "-ic", f"printenv {MASK}", status=None, start_new_session=True).stdout.strip()


@pytest.fixture
def pythons(world):
    """One environment in each kind of place that setup looks in."""
    places = ["active", "work/.venv", "miniforge3/envs/tf", "listed", ".pyenv/versions/3.x", "kernel"]
    made = [make_venv(world.home / place) for place in [*places, ".local/share/uv/python/cpython-3.x"]]
    world.env["VIRTUAL_ENV"] = str(made[0])
    world.write(world.home / ".conda/environments.txt", f"{made[3]}\n/gone\n")
    kernel = json.dumps({"argv": [str(made[5] / "bin/python"), "-m", "ipykernel_launcher"]})
    world.write(world.home / ".local/share/jupyter/kernels/mine/kernel.json", kernel)
    world.default("gpu:0")
    return made


def test_setup_hooks_every_python_that_it_finds_and_a_second_run_changes_nothing(world, pythons):
    assert len(world.json("status")["misses"]) == len(pythons) + 1
    world.gp("setup", "--yes")
    for prefix in pythons:
        assert world.sees(python=prefix / "bin/python") == [RTX_3060], prefix
    assert world.json("status")["misses"] == []
    before = snapshot(world.home)
    assert "already" in world.gp("setup").stdout
    assert snapshot(world.home) == before


def test_it_shows_what_it_will_change_and_asks_once(world, pythons):
    before = snapshot(world.home)
    plan = world.gp("setup", "--dry-run").stdout
    assert all(words in plan for words in ("~/.bashrc", "conda env tf", "kernel mine", "pyenv 3.x"))
    assert "nothing was changed" in world.gp("setup", input="n\n", status=1).stderr
    assert "--yes" in world.gp("setup", status=1).stderr
    assert snapshot(world.home) == before
    done = world.gp("setup", input="y\n")
    assert (done.stdout, done.stderr.count("?")) == (plan, 1)
    assert shell_mask(world) == "0"


def test_remove_restores_every_byte_and_purge_drops_the_stores_too(world, pythons):
    world.link(program("zsh"), program("fish"))
    world.write(world.home / ".bashrc", "alias l=ls\n").chmod(0o640)
    world.store.unlink()
    shutil.rmtree(world.home / ".config")
    empty = snapshot(world.home, caches=True)
    world.gp("set", "default", "cpu")
    before = snapshot(world.home)
    world.gp("setup", "--yes", "--login")
    assert world.sees(python=pythons[0] / "bin/python") == []
    world.gp("setup", "--remove", "--yes")
    assert snapshot(world.home) == before
    assert len(world.sees(python=pythons[0] / "bin/python")) == 2
    world.gp("use", "cpu", "--env")
    world.gp("setup", "--purge", "--yes")
    assert set(snapshot(world.home, caches=True)) - set(empty) <= {
        world.home / ".config",
        world.home / ".cache",
    }


@pytest.mark.parametrize(
    "content",
    [b"", b"alias l=ls", b"# caf\xe9\n", b"\xef\xbb\xbf# marked\n", b"# one\r\n# two\r\n"],
    ids=["empty", "no last newline", "latin-1", "BOM", "CRLF"],
)
def test_an_rc_file_as_people_save_it_is_hooked_and_restored(world, content):
    world.default("gpu:1")
    rc = world.write(world.home / ".bashrc", content)
    world.gp("setup", "--yes")
    assert (rc.read_bytes().startswith(content), shell_mask(world)) == (True, "1")
    world.gp("setup", "--remove", "--yes")
    assert rc.read_bytes() == content


@pytest.mark.parametrize(
    ("line", "changed"), [("# not ~/.bashrc here", True), ('[ -f ~/.bashrc ] && . "$HOME/.bashrc"', False)]
)
def test_a_login_shell_is_hooked_unless_it_reads_bashrc(world, line, changed):
    profile = world.write(world.home / ".bash_profile", line)
    world.gp("setup", "--yes")
    assert (profile.read_text() != line) == changed


def test_edits_made_since_are_kept_and_a_symlink_stays_one(world):
    real = world.write(world.home / "dotfiles/bashrc", "# first\n")
    (world.home / ".bashrc").symlink_to(real)
    world.gp("setup", "--yes")
    real.write_text(f"# above\n{real.read_text()}# below\n")
    world.gp("setup", "--remove", "--yes")
    assert ((world.home / ".bashrc").is_symlink(), real.read_text()) == (True, "# above\n# first\n# below\n")


def test_lines_typed_inside_the_block_are_kept_and_a_hard_link_stays_one(world):
    real, end = world.write(world.home / "dotfiles/bashrc", "# first\n"), "# <<< gpuprofile <<<\n"
    (world.home / ".bashrc").hardlink_to(real)
    for line, options in (("", []), ("alias gp=gpuprofile\n", []), ("export A=1\n", ["--remove"])):
        real.write_text(real.read_text().replace(end, line + end))
        world.gp("setup", "--yes", *options)
        assert real.samefile(world.home / ".bashrc")
    assert real.read_text() == "# first\nexport A=1\nalias gp=gpuprofile\n"


@pytest.mark.rigs
def test_a_powershell_profile_in_utf_16_stays_in_it(world):
    prepare(world, "pwsh")
    world.default("gpu:1")
    content = "# é\r\n".encode("utf-16")
    profile = world.write(world.home / ".config/powershell/Microsoft.PowerShell_profile.ps1", content)
    world.gp("setup", "--yes")
    assert world.run("pwsh", "-c", f"$env:{MASK}").stdout == "1\n"
    world.gp("setup", "--remove", "--yes")
    assert profile.read_bytes() == content


def test_what_cannot_be_changed_gets_a_line_and_the_rest_goes_on(world):
    world.link(program("zsh"))
    world.default("gpu:0")
    locked, good = make_venv(world.root / "locked"), make_venv(world.root / "good")
    site_of(locked).chmod(0o555)
    world.write(world.home / ".bashrc", "# mine\n").chmod(0o444)
    world.write(world.home / ".zshrc", "# wide\n".encode("utf-16"))
    before = [snapshot(locked), *((world.home / name).read_bytes() for name in (".bashrc", ".zshrc"))]
    named = [locked, world.installation.tools / "true", "/nowhere/python", world.cwd, good / "bin/python"]
    done = world.gp("setup", "--yes", *(f"--python={path}" for path in named), status=1)
    for words in [
        "read-only",
        "utf-16",
        "may not write",
        "not answer as a Python",
        "cannot run",
        "no Python",
    ]:
        assert sum(words in line for line in done.stderr.splitlines()) == 1, words
    assert [snapshot(locked), *((world.home / name).read_bytes() for name in (".bashrc", ".zshrc"))] == before
    assert world.sees(python=good / "bin/python") == [RTX_3060]
    site_of(locked).chmod(0o755)


def test_after_an_uninstall_leftovers_do_nothing_and_the_undo_script_removes_them(world, pythons):
    owner = world.installation.install(world.root / "owner")
    world.put_on_path(owner)
    world.default("cpu")
    before = snapshot(world.home)
    world.gp("setup", "--yes", "--login")
    assert shell_mask(world) == "-1"
    world.installation.uv("uninstall", "--python", owner / "bin/python", "gpuprofile")
    for prefix in (owner, pythons[0]):
        assert world.python("pass", python=prefix / "bin/python").stderr == ""
        assert len(world.sees(python=prefix / "bin/python")) == 2
    assert shell_mask(world) == ""
    undo = [owner / "bin/python", world.home / ".local/share/gpuprofile/undo.py"]
    assert "no arguments" in world.run(*undo, "--help").stdout
    world.run(*undo)
    assert snapshot(world.home) == before


def test_a_damaged_list_of_changes_can_be_made_again(world):
    world.gp("setup", "--yes")
    manifest = world.write(world.home / ".local/share/gpuprofile/manifest.json", "{")
    assert "move it away" in world.gp("setup", "--remove", "--yes", status=1).stderr
    manifest.unlink()
    world.gp("setup", "--yes")
    world.gp("setup", "--remove", "--yes")
    assert (world.home / ".bashrc").read_text() == ""


@pytest.mark.rigs
def test_a_python_that_is_no_environment_is_reached_through_the_user_site(world):
    system = world.root / "usr"
    shutil.copytree(
        rig("python3.10"), system, symlinks=True, ignore=shutil.ignore_patterns("conda-meta", "share")
    )
    world.put_on_path(system, world.installation.venv)
    world.default("gpu:0")
    world.gp("setup", "--yes")
    assert (world.sees(), list(site_of(system).glob("*gpuprofile*"))) == ([RTX_3060], [])


def desktop(world):
    """The environment that systemd would give the desktop."""
    printed = world.run(program(GENERATOR), env={"XDG_CONFIG_HOME": world.home / ".config"}).stdout
    listing = world.run("bash", "-ac", f"{printed}\nexec env -0").stdout
    pairs = environ_in(listing)
    return {name: value for name, value in pairs.items() if name not in ("PATH", "PWD", "SHLVL")}


def test_the_desktop_gets_the_default_and_projects_still_win(world):
    value = "a \"b\" $HOME `c` \\ 'd' #é"
    world.gp("set", "default", "gpu:1", "--env", f"ODD={value}")
    world.gp("setup", "--yes", "--login")
    assert (desktop(world)[MASK], desktop(world)["ODD"]) == ("1", value)
    assert world.sees(env=desktop(world), cwd=world.project("cpu", "thesis")) == []
    assert "next login" in world.gp("set", "default", "gpu:0").stderr
    assert desktop(world)[MASK] == "0"
    world.default("gpu:1")
    assert world.json("status")["misses"][-1]["fix"] == "gpuprofile setup --login"
    assert "is not given cpu" in world.gp("set", "default", "cpu").stderr
    assert MASK not in desktop(world)


def test_the_desktop_keeps_a_mask_that_the_user_gave_it(world):
    world.default("gpu:0")
    world.write(world.home / ".config/environment.d/10-mine.conf", f"{MASK}=1\n")
    assert "keeps the mask" in world.gp("setup", "--yes", "--login").stderr
    assert (desktop(world)[MASK], desktop(world).get(ORDER)) == ("1", None)


def test_the_launch_agent_for_macos_sets_each_variable(world):
    code = f"""
        import plistlib; from gpuprofile.setup.services.login_macos import change_for
        print(*plistlib.loads(change_for({{"{MASK}": "<1>", "{STATE}": "x"}}, False).data)["ProgramArguments"])
    """
    assert world.python(code).stdout == f"/bin/launchctl setenv {MASK} <1> {STATE} x\n"


def test_a_python_too_old_for_the_hook_is_refused_by_version(world):
    old = make_venv(world.root / "old")
    facts = {
        "executable": sys.executable,
        "prefix": str(old),
        "version": (2, 7),
        "path": [],
        "site": str(old),
    }
    facts |= {"pypy": False, "user_site": None}
    world.write("python2", f'#!/bin/sh\necho; echo "gpuprofile {facts}"').chmod(0o755)
    assert "not 2.7" in world.gp("setup", "--yes", "--python", "./python2", status=1).stderr


def test_status_lists_only_what_would_obey_now(world):
    def reaches():
        return world.json("status", env={"VIRTUAL_ENV": venv})["reaches"][1:]

    venv = make_venv(world.root / "venv")
    owner = world.installation.install(world.root / "it's #1")
    world.default("cpu")
    world.run(owner / "bin/gpuprofile", "setup", "--yes", "--login", "--python", venv)
    assert reaches() == ["bash", f"venv {venv}"]  # the desktop is never given cpu
    owner.rename(world.root / "moved")
    assert reaches() == []
    by_hand = 'eval "$(gpuprofile init bash)"'
    for line, loads in [
        (by_hand, True),
        (f'eval "$("{world.installation.venv}/bin/gpuprofile" init bash)" # ours', True),
        (f"  # {by_hand}", False),
        (f"true # {by_hand}", False),
        ("echo \\' \" init bash", False),
        ('eval "a\\" init bash"', False),
        (f"gpuprofile init bash\nalias hook='{by_hand}'", False),
        ("exec 3>&1\nif false; then :; fi\nf() {\n  return\n}\n. <(gpuprofile init bash)", True),
        (f"if false; then\n{by_hand}\nfi\n: <<'OFF'\n{by_hand}\nOFF\nexec zsh\n{by_hand}", False),
    ]:
        world.write(world.home / ".bashrc", line)
        assert ("bash" in reaches()) == loads, line
    assert "bash, which never gets to the hook: run $EDITOR ~/.bashrc" in world.gp("status").stdout


def test_a_target_is_skipped_by_its_name_or_its_place(world):
    world.link(program("zsh"))
    base = world.base()
    assert "no target 'tcsh'" in world.gp("setup", "--yes", "--skip", "tcsh", status=2).stderr
    world.gp(
        "setup", "--yes", "--python", base, "--skip", "zsh", "--skip", base.parents[1], "--skip", "conda"
    )
    written = {path.name for path in world.home.rglob("*")}
    assert (".bashrc" in written, {".zshrc", ".zshenv", "gpuprofile.zsh", "lib"} & written) == (True, set())
    assert not list(base.parents[1].rglob("sitecustomize"))
    assert "zsh" in [miss["name"] for miss in world.json("status")["misses"]]
