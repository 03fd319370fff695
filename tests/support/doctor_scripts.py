"""What the tests of scripts share. In a script, `#!` ends the line that a finding should name."""

from gpuprofile.doctor.facts import Setting
from support.doctor_machines import build
from support.world import MASK

CHOSEN = Setting("user", "gpu:1", variables={MASK: "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, ours=(MASK,))
LATE, LOST, INDEX = "script-mask-late", "script-mask-ineffective", "script-device-index"
ABSENT, OVERRIDES = "script-mask-missing-card", "script-mask-overrides"
FRAMEWORKS = (
    build("torch", "2.8.0", "12.8"),
    build("tensorflow", "2.20.0", "12.5"),
    build("jax", "0.6.2", "12"),
)


def places(report):
    return [(found["code"], found["line"]) for found in report.findings]


def marked(code, text):
    return [(code, number) for number, line in enumerate(text.split("\n"), 1) if line.endswith(" #!")]
