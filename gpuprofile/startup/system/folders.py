"""What the warm path does differently on Windows and macOS. On Linux, even unused code would cost each start."""

import os
import time

from .. import getenv


def windows_folders() -> "list[str]":
    local = getenv("LOCALAPPDATA") or os.path.expanduser(r"~\AppData\Local")
    shared = getenv("PROGRAMDATA") or r"C:\ProgramData"
    return [shared + r"\gpuprofile", local + r"\gpuprofile", local + r"\gpuprofile\Cache"]


def macos_folders(home: str) -> "list[str]":
    support = "/Library/Application Support"
    return [support, home + support, home + "/Library/Caches"]


def boot_id() -> bytes:
    """When the machine started, to the nearest ten minutes."""
    return b"%d" % ((time.time() - time.monotonic()) // 600)
