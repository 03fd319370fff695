"""The child's side of `hook.helper`: answers calls until its parent closes the pipe."""

import _thread
import os
import select
import sys
from importlib import import_module

from gpuprofile.errors import GpuProfileError
from gpuprofile.hook.helper import MARKER, decode, encode
from gpuprofile.hook.text import printable

# Each is imported when it is called, so that a Python's start loads no more than the resolver.
SERVICES = {
    "nvml": ("gpuprofile.hardware.nvml", "read"),
    "nvml_loads": ("gpuprofile.hardware.nvml", "loads"),
    "distances": ("gpuprofile.hardware.nvml", "distances"),
    "cards_stamp": ("gpuprofile.hardware.stamp", "read"),
    "cuda": ("gpuprofile.hardware.cuda", "read"),
    "interface": ("gpuprofile.hardware.interfaces", "read"),
    "resolve": ("gpuprofile.selection.service", "resolve"),
    "settle": ("gpuprofile.selection.service", "settle"),
    "pool": ("gpuprofile.sharing.pool", "serve_pool"),
    "visible_memory": ("gpuprofile.selection.service", "visible_memory"),
    "adopt": ("gpuprofile.setup.pythons.adopting", "adopt"),
    "require": ("gpuprofile.doctor.require", "check"),
    "require_machine": ("gpuprofile.doctor.require", "check_machine"),
}


def serve() -> None:
    if sys.platform != "win32":
        os.closerange(3, 1024)  # a helper stuck in the driver must keep no claim that it inherited
    with open(0, "rb") as calls, open(1, "wb") as answers:
        for line in calls:
            if line.startswith(MARKER):
                answers.write(encode(_answer(*decode(line))))
                answers.flush()
        os._exit(0)  # a driver's own shutdown can hang too


def _die_with_parent() -> None:
    """For a helper that enters the driver, and may never come back to find its input closed."""

    def watch() -> None:
        poll = select.poll()
        poll.register(0, 0)  # a closed pipe is always reported
        poll.poll()
        os._exit(0)

    if sys.platform == "linux" and not _thread._count():
        _thread.start_new_thread(watch, ())


def _answer(service: str, arguments: tuple[object, ...]) -> tuple[str, object]:
    try:
        module, function = SERVICES[service]
        if module.startswith("gpuprofile.hardware"):
            _die_with_parent()
        return "result", getattr(import_module(module), function)(*arguments)
    except GpuProfileError as error:
        return "refused", printable(str(error))
    except Exception as error:
        return "fault", printable(f"{type(error).__name__}: {error}")
