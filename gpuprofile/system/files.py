"""Reads files: the user's as people save them, and other programs' as far as they can be read."""

import contextlib
import json
import os
from typing import NamedTuple

from gpuprofile.errors import FileError

# Lines that are added to a file with a byte order mark need an encoding that writes no second mark.
_UNMARKED = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_AFTER_MARK = {"\ufeff".encode(name): name for name in _UNMARKED}


class Style(NamedTuple):
    """How a file was saved."""

    mark: bytes = b""
    encoding: str = "utf-8"
    newline: str = "\n"

    def encode(self, text: str) -> bytes:
        """The bytes of some lines, without the byte order mark."""
        return text.replace("\n", self.newline).encode(self.encoding, "surrogateescape")


def decode(data: bytes, path: str) -> tuple[str, Style]:
    """The text with `\\n` line ends. Bytes of a legacy encoding survive a round trip unchanged."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding, "surrogateescape")
        if "\0" in text:
            raise ValueError
    except ValueError:
        raise FileError(
            "it is not plain text, or it mixes encodings", origin=tilde(path), hint="save it as UTF-8"
        ) from None
    newline = "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"
    if "\r" in text and "\n" not in text:
        newline = "\r"
    mark = data[: len("".encode(encoding))]
    style = Style(mark, _AFTER_MARK.get(mark, encoding), newline)
    return text.replace("\r" if newline == "\r" else "\r\n", "\n"), style


def read_text(path: str, largest: int, hint: str = "check the path") -> str:
    """A file that the user named. A pipe will do, and `-` is standard input."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(largest + 1)
    except OSError as error:
        raise FileError(f"cannot read {tilde(path)}: {error.strerror}", hint=hint) from None
    if len(data) > largest:
        raise FileError(f"it is larger than {largest >> 20} MiB", origin=tilde(path), hint=hint)
    return decode(data, path)[0]


def tilde(path: str | os.PathLike[str]) -> str:
    """`~/project` for a path under the home folder."""
    text, home = os.fspath(path), os.path.expanduser("~").rstrip(os.sep)
    return "~" + text[len(home) :] if home and text.startswith(home + os.sep) else text


def rooted(path: str) -> str:
    """`GPUPROFILE_SYSROOT` names a copy of /sys, /proc, /dev and /etc that stands in for the machine's."""
    return os.environ.get("GPUPROFILE_SYSROOT", "").strip().rstrip("/") + path


def read(path: str | os.PathLike[str], limit: int = 1 << 16) -> str | None:
    """The start of a file that may well be absent. A FIFO or a device, which a clone can bring, counts as absent."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(limit).decode(errors="replace").strip()
    return None


def listing(folder: str | os.PathLike[str]) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def text_of(path: str | os.PathLike[str], limit: int = 1 << 16) -> str:
    """Another program's settings, which Windows may have saved as UTF-16, or "" if there are none."""
    return (read(path, limit) or "").replace("\0", "").lstrip("\ufeff")


def program_folders() -> list[str]:
    """PATH, but for Windows's folders on WSL, which are slow, and those that depend on the working folder."""
    return [one for one in os.get_exec_path() if os.path.isabs(one) and not one.startswith("/mnt/")]
