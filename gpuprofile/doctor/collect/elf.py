"""Reads what a shared library links and where it looks, without loading or scanning it."""

import os
import struct
from typing import BinaryIO, NamedTuple

_LOAD, _DYNAMIC = 1, 2
_NEEDED, _STRTAB, _RPATH, _RUNPATH = 1, 5, 15, 29
_LONGEST = 1 << 20


class Links(NamedTuple):
    """The loader tries `rpath`, then LD_LIBRARY_PATH, then `runpath`."""

    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()


def is_32_bit(path: str) -> bool:
    """The loader passes over such a file, and distributions install the driver in both widths."""
    try:
        with open(path, "rb") as file:
            return file.read(5) == b"\x7fELF\x01"
    except OSError:
        return False


def read_links(path: str) -> Links | None:
    """None for what is not a whole, 64-bit, little-endian ELF file."""
    try:
        with open(path, "rb") as file:
            strings = _dynamic_strings(file)
    except (OSError, ValueError, OverflowError, LookupError, struct.error):
        return None

    def folders(tag: int) -> tuple[str, ...]:
        listed = dict.fromkeys(folder for text in strings[tag] for folder in text.split(":") if folder)
        origin = os.path.dirname(path)
        return tuple(
            os.path.normpath(folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin))
            for folder in listed
        )

    runpath = folders(_RUNPATH)
    return Links(tuple(strings[_NEEDED]), () if runpath else folders(_RPATH), runpath)


def _dynamic_strings(file: BinaryIO) -> dict[int, list[str]]:
    header = file.read(64)
    if header[:6] != b"\x7fELF\x02\x01":
        raise ValueError("not a 64-bit ELF file")
    table, size, count = struct.unpack_from("<Q14xHH", header, 32)
    segments = [struct.unpack("<I4xQQ8xQ", _read(file, table + n * size, 40)) for n in range(count)]
    start, length = {kind: (offset, size) for kind, offset, _, size in segments}[_DYNAMIC]
    entries = []
    for tag, value in struct.iter_unpack("<qQ", _read(file, start, min(length, _LONGEST))):
        if tag == 0:
            break
        entries.append((tag, value))
    address = dict(entries)[_STRTAB]
    (base,) = (
        at + address - to for kind, at, to, size in segments if kind == _LOAD and 0 <= address - to < size
    )
    return {
        wanted: [_string(file, base + value) for tag, value in entries if tag == wanted]
        for wanted in (_NEEDED, _RPATH, _RUNPATH)
    }


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _string(file: BinaryIO, offset: int) -> str:
    data = _read(file, offset, 256)
    if 0 not in data:  # TensorFlow's search path runs to tens of kilobytes
        data = _read(file, offset, _LONGEST)
    return os.fsdecode(data[: data.index(0)])
