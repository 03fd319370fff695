"""Reads text as people save it, and writes it back the same way, atomically."""

import codecs
import contextlib
import json
import os
import stat
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuprofile.errors import FileError

# What a file that starts with a byte order mark goes on in, so that lines can be added to it.
_AFTER_MARK = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
}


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


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def tilde(path: str | os.PathLike[str]) -> str:
    """`~/project` for a path under the home folder."""
    text, home = os.fspath(path), os.path.expanduser("~").rstrip(os.sep)
    return "~" + text[len(home) :] if home and text.startswith(home + os.sep) else text


def write_file(path: str | os.PathLike[str], data: bytes, mode: int = 0o666) -> None:
    """Leave the old file or the new, whatever happens. Symlinks, permissions and the owner are kept."""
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
            if old and sys.platform != "win32":
                import shutil

                with contextlib.suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                shutil.copystat(target, temporary)  # the mode, and the ACL that qualifies it
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        _replace(temporary, target)
    except OSError as error:
        raise write_error(path, error) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


@contextlib.contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """What the system refuses in this block is a FileError about `path`."""
    try:
        yield
    except OSError as error:
        raise write_error(path, error) from None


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
