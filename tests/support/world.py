"""One user's scratch machine."""

import configparser
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import psutil

from support.install import Installation, make_venv, private_base, site_of
from support.rigs import RIGS

MASK = "CUDA_VISIBLE_DEVICES"
ORDER = "CUDA_DEVICE_ORDER"
STATE = "GPUPROFILE_STATE"
RTX_3060, RTX_4090 = "NVIDIA GeForce RTX 3060", "NVIDIA GeForce RTX 4090"
PRINT_ENVIRON = "import json, os; print(json.dumps(dict(os.environ)))"
RUN_CUDA_DEVICES = "import subprocess; subprocess.run('cuda-devices', stderr=subprocess.DEVNULL)"


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def environ_in(listing):
    """What `env -0` printed."""
    return dict(pair.split("=", 1) for pair in listing.split("\0") if "=" in pair)


def eventually(check, seconds=30):
    """Wait for something to become true. The bound only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def names_in(listing):
    """The cards in the output of cuda-devices."""
    return [line.split("\t")[1] for line in listing.splitlines() if "\t" in line]


def uuids_in(listing):
    return [line.split("\t")[2] for line in listing.splitlines() if "\t" in line]


class World:
    def __init__(self, installation):
        self.root = Path(tempfile.mkdtemp(dir=installation.root, prefix="w"))
        self.root.chmod(0o755)
        self.installation = Installation(installation.root, self.root)
        self.home, self.sysroot, self.claims = self.root / "home", self.root / "sysroot", self.root / "claims"
        self.cwd = self.home / "work"
        self.store = self.home / ".config/gpuprofile/config.toml"
        self.system_store = self.root / "etc/gpuprofile/config.toml"
        self.cache = self.home / ".cache/gpuprofile"
        self.machine_file, self.driver_log = self.root / "machine.ini", self.root / "driver.log"
        self.bin, self.modules = self.root / "bin", self.root / "modules"
        for folder in (
            self.cwd,
            self.sysroot,
            self.bin,
            self.modules,
            self.root / "tmp",
            self.root / "bases",
        ):
            folder.mkdir(parents=True)
        self.children = []
        self.env = {
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "TMPDIR": str(self.root / "tmp"),
            "XDG_CONFIG_DIRS": str(self.root / "etc"),
            "GPUPROFILE_CLAIMS_DIR": str(self.claims),
            "GPUPROFILE_SYSROOT": str(self.sysroot),
            "LD_LIBRARY_PATH": str(installation.driver),
            "SIMGPU_MACHINE": str(self.machine_file),
            "SIMGPU_LOG": str(self.driver_log),
        }
        self.put_on_path(self.installation.venv)
        self.machine("workstation-mixed")

    def put_on_path(self, *prefixes):
        folders = [
            *(Path(p) / "bin" for p in prefixes),
            self.bin,
            self.installation.driver,
            self.installation.tools,
        ]
        self.env["PATH"] = os.pathsep.join(map(str, folders))

    def link(self, *programs):
        for path in programs:
            (self.bin / Path(path).name).symlink_to(path)

    def machine(self, name):
        """Become one of tests/rigs/simgpu/machines."""
        self._replace_machine((RIGS / "simgpu/machines" / f"{name}.ini").read_text())

    def edit_machine(self, section, **keys):
        parser = self.machine_facts()
        parser[section].update({key: str(value) for key, value in keys.items()})
        self._replace_machine(
            "".join(
                f"[{name}]\n" + "".join(f"{k} = {v}\n" for k, v in parser[name].items())
                for name in parser.sections()
            )
        )

    def machine_facts(self):
        parser = configparser.ConfigParser()
        parser.read(self.machine_file)
        return parser

    def uuid(self, index):
        return self.machine_facts()[f"gpu {index}"]["uuid"]

    def _replace_machine(self, text):
        self.write(self.root / "next.ini", text).replace(self.machine_file)

    def with_runtime(self):
        """Let programs open a card and fill it, and so show in its process list. Still nothing computes."""
        libraries = sorted((self.installation.driver / "runtime").iterdir())
        self.env["LD_PRELOAD"] = " ".join(map(str, libraries))
        self.env["SIMGPU_LEDGER"] = str(self.root / "ledger")
        return self

    def no_driver(self):
        del self.env["LD_LIBRARY_PATH"]

    def driver_calls(self):
        """`(pid, call)` for each nvmlInit and cuInit so far."""
        lines = self.driver_log.read_text().splitlines() if self.driver_log.exists() else []
        return [(int(line.split()[0]), line.split()[1]) for line in lines]

    def write(self, path, content):
        """A file, relative to the working folder."""
        path = self.cwd / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
        )
        return path

    def default(self, device, more=""):
        """Store the profile `default` by hand, which is quicker than the command."""
        return self.write(self.store, f'[profiles.default]\ndevice = "{device}"\n{more}\n')

    def project(self, device, folder=".", more=""):
        return self.write(Path(folder, ".gpuprofile.toml"), f'device = "{device}"\n{more}\n').parent

    def job(self, *selector, **options):
        """A `run` that prints its cards once it has them, and holds them until its input is closed."""
        return self.start(
            "gpuprofile", "run", *selector, "--", "sh", "-c", "cuda-devices; exec cat", **options
        )

    def indices(self, child):
        """The numbers of the cards that a job has printed, once it has."""
        facts = self.machine_facts()
        numbers = {facts[name].get("uuid"): name.removeprefix("gpu ") for name in facts.sections()}
        return ",".join(numbers[uuid] for uuid in eventually(lambda: uuids_in(child.out())))

    def base(self, python=sys.executable):
        """The program of a new base interpreter, which is this world's to change."""
        return private_base(self.root / "venv", python)

    def unhooked(self, rig, name="with"):
        """The Python of a new environment that imports a rig's packages."""
        venv = make_venv(self.root / f"{name}-{rig.name}", rig / "bin/python")
        (site_of(venv) / "rig.pth").write_text(f"import site; site.addsitedir({str(site_of(rig))!r})\n")
        return venv / "bin/python"

    def hooked(self, rig):
        """The same, once `setup` has hooked it."""
        python = self.unhooked(rig)
        self.gp("setup", "--yes", "--python", python.parents[1])
        return python

    def framework(self, name, body=""):
        """Make `import name` work: the watcher goes by a module's name alone."""
        self.env["PYTHONPATH"] = str(self.modules)
        return self.write(self.modules / name / "__init__.py", body)

    def _options(self, env, cwd):
        merged = {
            name: str(value) for name, value in {**self.env, **(env or {})}.items() if value is not None
        }
        return {"env": merged, "cwd": self.cwd / cwd, "text": True, "errors": "surrogateescape"}

    def _without_delays(self, said):
        """On a busy host, even a simulated driver that is not told to hang can take two seconds."""
        if re.search("hang|delay", self.machine_file.read_text()):
            return said
        return re.sub(r"gpuprofile: waiting for the GPU driver.*\n", "", said)

    def run(self, *command, env=None, cwd=".", status=0, input="", timeout=240, **options):
        """Run to the end and check the exit status, unless `status` is None. None in `env` unsets."""
        words = [str(word) for word in command]
        done = subprocess.run(
            words, capture_output=True, input=input, timeout=timeout, **self._options(env, cwd), **options
        )
        done.stderr = self._without_delays(done.stderr)
        assert status in (None, done.returncode), (
            f"{words} gave {done.returncode}\n{done.stdout}\n{done.stderr}"
        )
        return done

    def start(self, *command, env=None, cwd=".", **options):
        """Run in the background. `out()` and `err()` give what it has printed so far."""
        out, err = (self.root / f"child{len(self.children)}.{kind}" for kind in ("out", "err"))
        with out.open("w") as stdout, err.open("w") as stderr:
            streams = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": stderr}
            words = [str(word) for word in command]
            child = subprocess.Popen(
                words, start_new_session=True, **self._options(env, cwd), **(streams | options)
            )
        child.out, child.err = out.read_text, lambda: self._without_delays(err.read_text())
        self.children.append(child)
        return child

    def gp(self, *arguments, **options):
        return self.run("gpuprofile", *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.gp(*arguments, "--json", **options).stdout)

    def python(self, code, python="python", **options):
        return self.run(python, "-c", textwrap.dedent(code), **options)

    def environ(self, before="", **options):
        """The environment of a Python, after the code `before`."""
        return json.loads(self.python(f"{before}\n{PRINT_ENVIRON}", **options).stdout.splitlines()[-1])

    def sees(self, before="", **options):
        """The cards that CUDA shows to a program started by a Python, after the code `before`."""
        return names_in(self.python(f"{before}\n{RUN_CUDA_DEVICES}", **options).stdout)

    def close(self):
        for child in self.children:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            with contextlib.suppress(BrokenPipeError):
                child.stdin.close()
        for process in psutil.process_iter():  # a sweep's jobs, for one, are in sessions of their own
            with contextlib.suppress(psutil.Error):
                if process.environ().get("SIMGPU_MACHINE") == str(self.machine_file):
                    process.kill()
        shutil.rmtree(self.root, ignore_errors=True)
