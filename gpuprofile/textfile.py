"""Reads text as people save it, and writes it back the same way, atomically."""

import codecs
import contextlib
import os
import stat
import sys
import time
from typing import NamedTuple

from gpuprofile.errors import FileError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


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
    mark, encoding = next(((m, e) for m, e in _MARKS if data.startswith(m)), (b"", "utf-8"))
    if not mark and 0 in data[:2] and any(data[:2]):
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data[len(mark) :].decode(encoding, "surrogateescape" if encoding == "utf-8" else "strict")
    except UnicodeDecodeError:
        raise FileError(
            f"it is not whole {encoding} text", origin=tilde(path), hint="save it as UTF-8"
        ) from None
    if "\0" in text:
        raise FileError(
            "it is not plain text, or it mixes encodings", origin=tilde(path), hint="save it as UTF-8"
        )
    newline = "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"
    if "\n" not in text and "\r" in text:
        return text.replace("\r", "\n"), Style(mark, encoding, "\r")
    return text.replace("\r\n", "\n"), Style(mark, encoding, newline)


def tilde(path: str | os.PathLike[str]) -> str:
    """`~/project` for a path under the home folder."""
    text, home = os.fspath(path), os.path.expanduser("~").rstrip(os.sep)
    return "~" + text[len(home) :] if home and text.startswith(home + os.sep) else text


def write_file(path: str | os.PathLike[str], data: bytes, mode: int = 0o666) -> None:
    """Leave the old file or the new, whatever happens. Symlinks, the mode and the owner are kept."""
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".gpuprofile-{os.urandom(4).hex()}.tmp")
    try:
        old = os.stat(target) if os.path.lexists(target) else None
        if old and not stat.S_ISREG(old.st_mode):
            raise FileError(f"cannot write {tilde(path)}: it is not a regular file", hint="move it away")
        if old and not (old.st_mode & 0o222 and os.access(target, os.W_OK)):
            raise FileError(f"cannot write {tilde(path)}: it is read-only", hint="make it writable")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        with open(os.open(temporary, flags, 0o600 if old else mode), "wb") as file:
            file.write(data)
            file.flush()
            if old and sys.platform != "win32":
                with contextlib.suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            os.fsync(file.fileno())
        _replace(temporary, target)
    except OSError as error:
        raise write_error(path, error) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def write_error(path: str | os.PathLike[str], error: OSError) -> FileError:
    hint = (
        "check who owns it and its folder"
        if isinstance(error, PermissionError)
        else "mend that and run this again"
    )
    return FileError(f"cannot write {tilde(path)}: {error.strerror}", hint=hint)


def _replace(source: str, target: str) -> None:
    # Windows refuses while a reader, such as a starting Python, has the file open.
    for _ in range(100 if sys.platform == "win32" else 0):
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(0.02)
    return os.replace(source, target)
