"""What this process has really used. The frameworks and the driver are asked only if they have started."""

from __future__ import annotations

import sys
from typing import Callable, Sequence

from ..values import Value
from .catalog import Package
from .driver import has_started, is_loaded, open_cards, uuid_of

TENSORFLOW_SCRATCH = 1280  # the bytes that it takes on each card as it starts, whatever it is asked to do
# After these, a framework has forgotten its peak.
RESETS = {
    "torch": ("torch._C:_cuda_resetPeakMemoryStats", "torch._C:_accelerator_resetPeakStats"),
    "tensorflow": ("tensorflow.python.eager.context:Context.reset_memory_stats",),
}


class DeviceUse(Value):
    used: str | None = None  # gpu or cpu, or None where it cannot be told
    ordinals: Sequence[int] = ()  # the cards, as CUDA counts them here
    peak: int = 0  # the most bytes that the framework's allocator has had

    @property
    def uuids(self) -> list[str]:
        return [uuid_of(ordinal) for ordinal in self.ordinals] if self.ordinals and has_started() else []


ON_CPU, UNKNOWN = DeviceUse("cpu"), DeviceUse()


def torch_has_other_gpu() -> bool:
    """One that is not reached through `torch.cuda`."""
    modules = map(sys.modules.get, ("torch.backends.mps", "torch.xpu"))
    return any(module.is_available() for module in modules if module)


def _of_torch(_package: Package) -> DeviceUse:
    cuda = sys.modules["torch"].cuda
    if not cuda.is_initialized():
        is_out_of_sight = sys.platform == "darwin" or getattr(sys.modules["torch"].version, "xpu", None)
        return UNKNOWN if is_out_of_sight and torch_has_other_gpu() else ON_CPU
    statistics = [cuda.memory_stats_as_nested_dict(card) for card in range(cuda.device_count())]
    peaks = {
        card: counts["reserved_bytes"]["all"]["peak"]
        for card, counts in enumerate(statistics)
        if counts["reserved_bytes"]["all"]["peak"]
        or counts["allocation"]["all"]["allocated"]
        or counts["num_ooms"]
    }
    return DeviceUse("gpu", list(peaks), sum(peaks.values())) if peaks else ON_CPU


def _of_tensorflow(_package: Package) -> DeviceUse:
    context = sys.modules["tensorflow.python.eager.context"]._context
    if not has_started():
        listed = getattr(context, "_physical_devices", None) or ()
        return ON_CPU if all(device.device_type == "CPU" for device in listed) else UNKNOWN
    cards = open_cards()
    if not cards:
        return ON_CPU
    if not context._initialized:  # sessions alone, whose memory cannot be read without starting more
        return UNKNOWN
    peaks = [context.get_memory_info(device.name)["peak"] for device in context.list_logical_devices("GPU")]
    if len(peaks) == len(cards):  # else the program has split a card
        cards = [card for card, peak in zip(cards, peaks) if peak > TENSORFLOW_SCRATCH]
    peak = sum(peak for peak in peaks if peak > TENSORFLOW_SCRATCH)
    return DeviceUse("gpu", cards, peak) if peak else ON_CPU


def _by_the_driver(package: Package) -> DeviceUse:
    """A package that keeps no accounts has used the cards that are open."""
    if has_started():
        cards = open_cards()
        return DeviceUse("gpu", cards) if cards else UNKNOWN  # it may have contexts of its own
    return ON_CPU if is_loaded() or package.is_cpu_only() else UNKNOWN  # another vendor's would not show


_READERS: dict[str, Callable[[Package], DeviceUse]] = {"torch": _of_torch, "tensorflow": _of_tensorflow}


def _read(package: Package) -> DeviceUse:
    try:
        return _READERS.get(package.name, _by_the_driver)(package)
    except Exception:  # an unknown version
        return UNKNOWN


def device_use(packages: Sequence[Package]) -> tuple[str, DeviceUse]:
    """The framework that says most: one on a GPU, else one that may have been, else the first."""
    uses = [(package.name, _read(package)) for package in packages]
    return max(uses, key=lambda pair: (pair[1].used == "gpu", pair[1].peak, pair[1].used is None))
