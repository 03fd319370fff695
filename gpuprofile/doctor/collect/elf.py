"""Reads what a shared library links and where it looks, without loading or scanning it."""

import itertools
import mmap
import os
import struct
from typing import NamedTuple

_LOAD, _DYNAMIC = 1, 2
_NEEDED, _STRTAB, _RPATH, _RUNPATH = 1, 5, 15, 29


class Links(NamedTuple):
    """The loader tries `rpath`, then LD_LIBRARY_PATH, then `runpath`."""

    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()


def mapped(path: str) -> mmap.mmap:
    """Only the pages that are looked at are read. An empty file is a ValueError."""
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def read_links(path: str) -> Links | None:
    """None for what is not a whole, 64-bit, little-endian ELF file."""
    try:
        with mapped(path) as data:
            strings = _dynamic_strings(data)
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


def _dynamic_strings(data: mmap.mmap) -> dict[int, list[str]]:
    if data[:6] != b"\x7fELF\x02\x01":
        raise ValueError("not a 64-bit ELF file")
    table, size, count = struct.unpack_from("<Q14xHH", data, 32)
    segments = [struct.unpack_from("<I4xQQ8xQ", data, table + n * size) for n in range(count)]
    start, length = {kind: (offset, size) for kind, offset, _, size in segments}[_DYNAMIC]
    listed = struct.iter_unpack("<qQ", data[start : start + min(length, 1 << 20)])
    entries = list(itertools.takewhile(lambda entry: entry[0], listed))
    address = dict(entries)[_STRTAB]
    (base,) = (
        at + address - to for kind, at, to, size in segments if kind == _LOAD and 0 <= address - to < size
    )
    return {
        wanted: [_string(data, base + value) for tag, value in entries if tag == wanted]
        for wanted in (_NEEDED, _RPATH, _RUNPATH)
    }


def _string(data: mmap.mmap, offset: int) -> str:
    text = data[offset : data.find(b"\0", offset, offset + (1 << 20)) + 1]
    return os.fsdecode(text[: text.index(0)])
