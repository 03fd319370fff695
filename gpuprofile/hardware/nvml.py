"""The one module that touches NVML. It runs only in a helper process, since NVML can hang or crash."""

from typing import Any

import pynvml

from gpuprofile.hardware import sysfs

_STATES = {4: "denied", 9: "not-loaded", 12: "missing", 18: "mismatch"}
_COMPUTE_MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
_NO_PERMISSION = 4
_started = False

Fields = dict[str, Any]


def read() -> tuple[Fields, list[Fields]]:
    """The fields of a `Driver` and of each `Card`."""
    global _started
    try:
        if not _started:
            pynvml.nvmlInit()
            _started = True
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        return {"state": _STATES.get(error.value, "fails"), "code": error.value, "detail": str(error)}, []
    cuda = _ask("SystemGetCudaDriverVersion")
    driver = {
        "state": "works",
        "version": _ask("SystemGetDriverVersion"),
        "cuda": (cuda // 1000, cuda % 1000 // 10) if cuda else None,
    }
    return driver, [fields for index in range(count) for fields in _card(index)]


def _ask(call: str, *arguments: object) -> Any:
    """One query's answer, or None. Not every failure is an NVMLError: old drivers lack whole functions."""
    try:
        answer = getattr(pynvml, "nvml" + call)(*arguments)
    except Exception:
        return None
    return answer.decode(errors="replace") if isinstance(answer, bytes) else answer


def _card(index: int) -> list[Fields]:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        return [{"index": index, "denied" if error.value == _NO_PERMISSION else "lost": True}]
    pci = _ask("DeviceGetPciInfo", handle)
    load = _ask("DeviceGetUtilizationRates", handle)
    capability = _ask("DeviceGetCudaComputeCapability", handle)
    split = (_ask("DeviceGetMigMode", handle) or [0])[0] == 1
    shared = {
        "index": index,
        "pci": f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else None,
        "capability": tuple(capability) if capability else None,
        "compute_mode": _COMPUTE_MODES.get(_ask("DeviceGetComputeMode", handle)),
    }
    cards = [{**shared, **_contents(handle), "split": split, "utilization": load.gpu if load else None}]
    for instance in range(_ask("DeviceGetMaxMigDeviceCount", handle) or 0 if split else 0):
        if (part := _ask("DeviceGetMigDeviceHandleByIndex", handle, instance)) is not None:
            cards.append({**shared, **_contents(part), "instance": instance})
    return cards


def _contents(handle: object) -> Fields:
    fields = {"name": _ask("DeviceGetName", handle), "uuid": _ask("DeviceGetUUID", handle)}
    if memory := _ask("DeviceGetMemoryInfo", handle, getattr(pynvml, "nvmlMemory_v2", None)):
        fields |= {"memory_reserved": getattr(memory, "reserved", None)}
    if memory := memory or _ask("DeviceGetMemoryInfo", handle):
        fields |= {"memory_total": memory.total, "memory_used": memory.used}
    elif any(chip in (fields["name"] or "") for chip in ("GB10", "Orin", "Thor", "Tegra", "Xavier")):
        total, used = sysfs.host_memory() or (None, None)
        fields |= {"memory_total": total, "memory_used": used, "shares_host_memory": True}
    computing, drawing = _processes(handle, "Compute"), _processes(handle, "Graphics") or {}
    if computing is not None:
        listed = [(pid, size, False) for pid, size in computing.items()]
        fields["processes"] = listed + [(pid, drawing[pid], True) for pid in drawing if pid not in computing]
    return fields


def _processes(handle: object, kind: str) -> dict[int, int | None] | None:
    for version in ("_v3", "_v2"):
        found = _ask(f"DeviceGet{kind}RunningProcesses{version}", handle)
        if found is not None:
            return {process.pid: process.usedGpuMemory for process in found}
    return None
