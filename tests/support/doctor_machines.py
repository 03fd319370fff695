"""Machines for doctor: as files for the real command to find, and as facts for the checks alone."""

import json
import os

from gpuprofile.doctor.diagnosis import diagnose
from gpuprofile.doctor.facts import Build, Cuda, CudaDevice, Facts, Host, Python, Setting
from gpuprofile.hardware.cards import Card, Driver
from support.doctor_installs import put
from support.install import call
from support.sysfs import GIB

_VENDOR_IDS = {"nvidia": "0x10de", "amd": "0x1002", "intel": "0x8086"}


class Report:
    """The findings of one run."""

    def __init__(self, findings):
        self.findings = findings
        self.codes = [found["code"] for found in findings if found["severity"] != "note"]
        self.notes = [found["message"] for found in findings if found["severity"] == "note"]

    def only(self, code, *phrases, severity="error", line=None):
        """There is this one finding besides notes, and it says each of the phrases."""
        assert self.codes == [code], self.findings
        found = self.findings[0]
        assert (found["severity"], found["line"]) == (severity, line), found
        said = "\n".join([found["message"], *found["evidence"], found["fix"]])
        assert [phrase for phrase in phrases if phrase not in said] == [], said
        return found


def judged(facts):
    return Report([{**found._asdict(), "fix": found.fix} for found in diagnose(facts)])


def card(index=0, capability=(8, 6), name="RTX 3090", **more):
    known = {"uuid": f"GPU-{index}bcdef", "pci": f"0000:{index + 1:02x}:00.0", "memory_total": 24 * GIB}
    return Card("nvidia", index, name, capability=capability, **{**known, "memory_used": 0, **more})


def facts_of(*cards, driver="580.65.06", cuda=(13, 0), variables=None, **more):
    """A working machine, with one RTX 3090 unless told otherwise."""
    cards = cards or (card(),)
    devices = tuple(CudaDevice(each.name, each.pci, 82, each.capability) for each in cards if each.usable)
    working = Facts(Host(), Driver("works", driver, cuda), cards, Cuda("answers", 0, "", devices))
    usual = {"setting": Setting(variables=variables or {}), "python": Python(version=(3, 11))}
    return working._replace(**{**usual, **more})


def build(framework, version, cuda=None, **more):
    usual = {"backend": "cuda" if cuda else "cpu", "distributions": {framework: version}}
    return Build(framework, version, cuda=cuda, **{**usual, **more})


class Clinic:
    """A world whose driver, bus and packages are there to be changed."""

    def __init__(self, world):
        self.world, self.site = world, world.modules
        world.env["PYTHONPATH"] = str(self.site)

    def cards(self, driver, cuda, *cards, state="works"):
        """Each card is a name, a compute capability and, if need be, more keys of the machine file."""
        text = f"[driver]\nversion = {driver}\ncuda = {cuda}\nstate = {state}\n"
        for index, (name, capability, *more) in enumerate(cards):
            bus = f"0000:{index + 2:02x}:00.0"
            keys = {"name": name, "compute_capability": capability, "bus": bus, "multiprocessors": 28}
            keys |= {"uuid": f"GPU-{index}0e95bc2-1ed2-1fb0-799e-8c9d99c3e903", "memory_total": 11264}
            text += f"[gpu {index}]\n" + "".join(f"{k} = {v}\n" for k, v in {**keys, **dict(*more)}.items())
        self.world.machine_file.write_text(text)

    def file(self, path, content=""):
        return put(self.world.sysroot / path.lstrip("/"), content)

    def on_bus(self, vendor, pci="0000:02:00.0", driver=None):
        folder = self.file(f"/sys/bus/pci/devices/{pci}/vendor", _VENDOR_IDS[vendor]).parent
        put(folder / "class", "0x030000")
        if driver:
            (folder / "driver").symlink_to(f"../../drivers/{driver}")
        return folder

    def module(self, version):
        self.file(
            "/proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {version}  Tue"
        )

    def search_first(self, folder):
        folders = [str(folder), *filter(None, [self.world.env.get("LD_LIBRARY_PATH")])]
        self.world.env["LD_LIBRARY_PATH"] = os.pathsep.join(folders)

    def library(self, path, source="", *options):
        """A real shared library, from C."""
        path = put(self.world.root / path)
        call(
            os.environ.get("CC", "cc"),
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-xnone",
            "-o",
            path,
            *options,
            input=source,
        )
        return path

    def failing(self, name, function, code, folder="failing"):
        """Put before the simulated driver a library whose start fails in a way that it does not simulate."""
        self.search_first(self.library(f"{folder}/{name}", f"int {function}() {{ return {code}; }}").parent)

    def doctor(self, *arguments, **options):
        done = self.world.gp("doctor", "--json", *arguments, status=None, **options)
        assert done.stdout, done.stderr
        report = Report(json.loads(done.stdout)["findings"])
        assert done.returncode == any(found["severity"] == "error" for found in report.findings)
        return report
