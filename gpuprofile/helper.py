"""The child's side of `startup.helper`: answers calls until its parent closes the pipe."""

import os
import sys

from gpuprofile.errors import GpuProfileError
from gpuprofile.startup.formats import plain, read_arguments
from gpuprofile.startup.helper import MARKER, decode, encode
from gpuprofile.startup.text import printable

# Hooks that were copied into other interpreters call these by name, so names and arguments stay as they are.
SERVICES = {
    "nvml": ("gpuprofile.hardware.nvml", "read"),
    "displays": ("gpuprofile.hardware.nvml", "displays"),
    "distances": ("gpuprofile.hardware.nvml", "distances"),
    "cuda": ("gpuprofile.hardware.cuda", "read"),
    "resolve": ("gpuprofile.selection.service", "resolve"),
    "settle": ("gpuprofile.selection.service", "settle"),
    "pool": ("gpuprofile.selection.service", "pool"),
    "visible_memory": ("gpuprofile.selection.service", "visible_memory"),
    "adopt": ("gpuprofile.integrations.adoption", "adopt"),
    "require": ("gpuprofile.doctor.require", "check"),
}


def serve() -> None:
    if sys.platform != "win32":
        _detach()
    for line in sys.stdin.buffer:
        if line.startswith(MARKER):
            sys.stdout.buffer.write(encode(_answer(*decode(line))))
            sys.stdout.buffer.flush()
    os._exit(0)  # a driver's own shutdown can hang too


def _detach() -> None:
    """A helper stuck in the driver must keep no claim that it inherited, and must not outlive its parent."""
    import _thread
    import select

    def die_with_parent() -> None:
        poll = select.poll()
        poll.register(0, 0)  # a closed pipe is always reported
        poll.poll()
        os._exit(0)

    os.closerange(3, 1024)
    if sys.platform == "linux":
        _thread.start_new_thread(die_with_parent, ())


def _answer(service: str, arguments: tuple[object, ...]) -> tuple[str, object]:
    try:
        module, function = SERVICES[service]
        __import__(module)
        return "result", plain(getattr(sys.modules[module], function)(*read_arguments(service, arguments)))
    except GpuProfileError as error:
        return "refused", printable(str(error))
    except Exception as error:
        return "fault", printable(f"{type(error).__name__}: {error}")
