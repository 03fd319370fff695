"""Tells a hook whether the cards have changed. It enters the driver, so it runs only in a helper process."""

from gpuprofile.hardware import nvml
from gpuprofile.hardware.machine import inventory_from


def read() -> str:
    return inventory_from(*nvml.read()).stamp
