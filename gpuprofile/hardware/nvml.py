"""The one module that touches NVML. It runs only in a helper process, since NVML can hang or crash.

The library is called directly: importing NVIDIA's bindings takes as long as five starts of Python.
"""

from __future__ import annotations

import os
import sys
from ctypes import CDLL, Structure, byref, c_char, c_char_p, c_int, c_uint, c_uint64, c_void_p, sizeof

from gpuprofile.hardware.desktop import sort_processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Fields = dict[str, Any]

SUCCESS, NO_PERMISSION, TOO_SMALL, NOT_LOADED, NO_LIBRARY, NO_FUNCTION, MISMATCH = 0, 4, 7, 9, 12, 13, 18
STATES = {NO_PERMISSION: "denied", NOT_LOADED: "not-loaded", NO_LIBRARY: "missing", MISMATCH: "mismatch"}
COMPUTE_MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
SHARED_MEMORY_CHIPS = ("GB10", "Orin", "Thor", "Tegra", "Xavier")
NO_SIZE = 2**64 - 1
OVER_NVLINK = 2

_library: CDLL | None = None
_started = False


class _Bus(Structure):
    _fields_ = (("old_id", c_char * 16), ("domain", c_uint), ("bus", c_uint), ("device", c_uint),
                ("device_id", c_uint), ("subsystem_id", c_uint), ("id", c_char * 32))  # fmt: skip


class _Load(Structure):
    _fields_ = (("gpu", c_uint), ("memory", c_uint))


class _Memory(Structure):
    _fields_ = (("total", c_uint64), ("free", c_uint64), ("used", c_uint64))


class _MemoryV2(Structure):
    _fields_ = (("version", c_uint), ("total", c_uint64), ("reserved", c_uint64), *_Memory._fields_[1:])


class _Process(Structure):
    _fields_ = (("pid", c_uint), ("memory", c_uint64), ("gpu_instance", c_uint), ("compute_instance", c_uint))


def read() -> tuple[Fields, list[Fields]]:
    """The fields of a `Driver` and of each `Card`. A waiter of the last release reads these and no others."""
    count = c_uint()
    if code := _start() or _call("DeviceGetCount_v2", byref(count)):
        return {"state": STATES.get(code, "fails"), "code": code, "detail": _describe(code)}, []
    cuda = _number("SystemGetCudaDriverVersion")
    driver = {
        "state": "works",
        "version": _text("SystemGetDriverVersion"),
        "cuda": (cuda // 1000, cuda % 1000 // 10) if cuda else None,
    }
    return driver, [fields for index in range(count.value) for fields in _card(index)]


def displays() -> dict[int, bool]:
    """Whether each card drives a display, by its number, for those that say."""
    active = {index: _number("DeviceGetDisplayActive", handle) for index, handle in _handles().items()}
    return {index: bool(state) for index, state in active.items() if state is not None}


def distances() -> dict[tuple[int, int], int | None]:
    """For each pair of cards, lower number first: 0 over NVLink, else how far apart they are on the bus."""
    handles = _handles()
    return {(a, b): _distance(handles[a], handles[b]) for a in handles for b in handles if a < b}


def _distance(one: c_void_p, other: c_void_p) -> int | None:
    if _number("DeviceGetP2PStatus", one, other, OVER_NVLINK) == SUCCESS:
        return 0
    level = _number("DeviceGetTopologyCommonAncestor", one, other)  # from 0, one board, to 50, two sockets
    return None if level is None else 1 + level // 10


def _start() -> int:
    global _library, _started
    for path in _library_paths():
        try:
            _library = _library or CDLL(path)
        except OSError:
            continue
        code = SUCCESS if _started else _call("Init_v2")
        _started = code == SUCCESS
        return code
    return NO_LIBRARY


def _library_paths() -> list[str]:
    if sys.platform != "win32":
        return ["libnvidia-ml.so.1"]
    return [
        os.path.join(os.environ.get("WINDIR", r"C:\Windows"), r"System32\nvml.dll"),
        os.path.join(
            os.environ.get("PROGRAMFILES", r"C:\Program Files"), r"NVIDIA Corporation\NVSMI\nvml.dll"
        ),
    ]


def _describe(code: int) -> str:
    if _library is None:
        return "NVML Shared Library Not Found"
    _library.nvmlErrorString.restype = c_char_p
    return str(_library.nvmlErrorString(code).decode(errors="replace"))


def _call(name: str, *arguments: object) -> int:
    """NVML's result. Old drivers lack whole functions."""
    function = getattr(_library, "nvml" + name, None)
    return int(function(*arguments)) if function else NO_FUNCTION


def _filled(answer: Any, name: str, *arguments: object) -> Any:
    """The answer, once a query has written to it, or None if the query fails."""
    return answer if _call(name, *arguments, byref(answer)) == SUCCESS else None


def _number(name: str, *arguments: object) -> int | None:
    answer = _filled(c_int(), name, *arguments)
    return None if answer is None else int(answer.value)


def _two_numbers(name: str, handle: c_void_p) -> tuple[int, int] | None:
    first = c_int()
    second = _number(name, handle, byref(first))
    return None if second is None else (first.value, second)


def _text(name: str, *arguments: object) -> str | None:
    text = (c_char * 1024)()
    return (
        text.value.decode(errors="replace") if _call(name, *arguments, text, len(text)) == SUCCESS else None
    )


def _handles() -> dict[int, c_void_p]:
    _start()
    count = _number("DeviceGetCount_v2") or 0
    found = {index: _filled(c_void_p(), "DeviceGetHandleByIndex_v2", index) for index in range(count)}
    return {index: handle for index, handle in found.items() if handle is not None}


def _card(index: int) -> list[Fields]:
    handle = c_void_p()
    if code := _call("DeviceGetHandleByIndex_v2", index, byref(handle)):
        return [{"index": index, "denied" if code == NO_PERMISSION else "lost": True}]
    pci = _filled(_Bus(), "DeviceGetPciInfo_v3", handle)
    load = _filled(_Load(), "DeviceGetUtilizationRates", handle)
    mode = _number("DeviceGetComputeMode", handle)
    split, _after_reset = _two_numbers("DeviceGetMigMode", handle) or (0, 0)
    shared = {
        "index": index,
        "pci": f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else None,
        "capability": _two_numbers("DeviceGetCudaComputeCapability", handle),
        "compute_mode": None if mode is None else COMPUTE_MODES.get(mode),
    }
    cards = [{**shared, **_contents(handle), "split": split == 1, "utilization": load.gpu if load else None}]
    instances = _number("DeviceGetMaxMigDeviceCount", handle) if split else 0
    for instance in range(instances or 0):
        if (part := _filled(c_void_p(), "DeviceGetMigDeviceHandleByIndex", handle, instance)) is not None:
            cards.append({**shared, **_contents(part), "instance": instance})
    return cards


def _contents(handle: c_void_p) -> Fields:
    name = _text("DeviceGetName", handle)
    fields = {"name": name, "uuid": _text("DeviceGetUUID", handle), **_memory(handle, name or "")}
    if (computing := _processes(handle, "Compute")) is not None:
        computing |= _processes(handle, "MPSCompute") or {}
        drawing = _processes(handle, "Graphics") or {}
        fields["processes"] = sort_processes(computing, drawing, _process_name)
    return fields


def _memory(handle: c_void_p, name: str) -> Fields:
    if memory := _filled(_MemoryV2(version=2 << 24 | sizeof(_MemoryV2)), "DeviceGetMemoryInfo_v2", handle):
        return {"memory_total": memory.total, "memory_used": memory.used, "memory_reserved": memory.reserved}
    if memory := _filled(_Memory(), "DeviceGetMemoryInfo", handle):
        return {"memory_total": memory.total, "memory_used": memory.used}
    if any(chip in name for chip in SHARED_MEMORY_CHIPS):
        from gpuprofile.hardware.sysfs import host_memory

        total, used = host_memory() or (None, None)
        return {"memory_total": total, "memory_used": used, "shares_host_memory": True}
    return {}


def _processes(handle: c_void_p, kind: str) -> dict[int, int | None] | None:
    """The bytes that each process holds."""
    for version in ("_v3", "_v2"):
        query, count = f"DeviceGet{kind}RunningProcesses{version}", c_uint()
        if _call(query, handle, byref(count), None) in (SUCCESS, TOO_SMALL):
            if not count.value:
                return {}
            count.value += 16  # for those that start meanwhile
            found = (_Process * (2 * count.value))()  # some drivers of series 535 write longer records
            if _call(query, handle, byref(count), found) == SUCCESS:
                return {p.pid: None if p.memory == NO_SIZE else p.memory for p in found[: count.value]}
    return None


def _process_name(pid: int) -> str:
    return _text("SystemGetProcessName", c_uint(pid)) or ""
