"""Two real Unix users on one world's machine. A conftest.py imports the fixture `users` to offer it."""

import os
import pwd
import sys

import pytest

from support.install import call, clone_venv
from support.rigs import missing, need_throwaway_machine, program
from support.world import World

SYSTEM_PYTHON = "/usr/bin/python3"


class User(World):
    """Has every method of a world, and runs its commands under a new account with a home of its own.

    The cards, the system store, the claims folder and the modules on PYTHONPATH are the world's.
    """

    def __init__(self, world, name, venv):
        vars(self).update(vars(world))
        self.name, self.account, self.venv = name, pwd.getpwnam(name), venv
        self.home = world.root / name
        self.cwd, self.cache = self.home / "work", self.home / ".cache/gpuprofile"
        self.store = self.home / ".config/gpuprofile/config.toml"
        self.cwd.mkdir(parents=True)
        self._hand_over(self.cwd)
        self.env = {**world.env, "HOME": str(self.home), "PYTHONPATH": str(world.modules)}
        self.put_on_path(venv)

    def _hand_over(self, path):
        for owned in (path, *path.parents):
            if owned.is_relative_to(self.home):
                os.chown(owned, self.account.pw_uid, self.account.pw_gid)
        return path

    def write(self, path, content):
        return self._hand_over(super().write(path, content))

    def _options(self, env, cwd):
        identity = {"user": self.account.pw_uid, "group": self.account.pw_gid, "extra_groups": []}
        return {**super()._options(env, cwd), **identity}


def open_python(account):
    """A Python that the account may run. The one that runs the tests may lie in a closed home folder."""
    for python in (os.path.realpath(sys.executable), SYSTEM_PYTHON):
        # The dependencies are copied from the tests' Python, and before 3.11 there is one more.
        check = f"import sys; sys.exit(sys.version_info < {min(sys.version_info[:2], (3, 11))})"
        try:
            call(python, "-c", check, user=account.pw_uid, group=account.pw_gid, extra_groups=[], cwd="/")
        except (OSError, AssertionError):
            continue
        return python
    return missing("there is no recent Python that other users may run")


@pytest.fixture
def users(world):
    """Two users. The claims folder does not exist yet: whoever comes first makes it, as in /tmp."""
    need_throwaway_machine("make two users")
    useradd, userdel = program("useradd"), program("userdel")
    (world.root / "tmp").chmod(0o1777)
    world.claims = world.root / "tmp/claims"
    world.env["GPUPROFILE_CLAIMS_DIR"] = str(world.claims)
    world.driver_log.touch()
    world.driver_log.chmod(0o666)
    names = []
    try:
        for letter in "ab":
            name = f"gp{os.urandom(3).hex()}{letter}"
            call(useradd, "--no-create-home", "--no-user-group", "--no-log-init", name)
            names.append(name)
        python, installation = open_python(pwd.getpwnam(names[0])), world.installation
        original = installation.once("open-venv", lambda folder: installation.install(folder, python))
        venv = clone_venv(original, world.root / "installed-for-all")
        yield [User(world, name, venv) for name in names]
    finally:
        world.close()  # an account can go only after its processes
        world.children.clear()
        for name in names:
            call(userdel, "--force", name)
