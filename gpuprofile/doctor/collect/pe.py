"""Reads the libraries that a Windows binary imports."""

import mmap
import struct

MAGIC = b"MZ"


def imported_libraries(data: mmap.mmap) -> tuple[str, ...]:
    """Raises one of elf.DAMAGE for a file that is not whole."""
    (header,) = struct.unpack_from("<I", data, 60)
    signature, count, optional, kind = struct.unpack_from("<4s2xH12xH2xH", data, header)
    if signature != b"PE\0\0":
        raise ValueError("not a Windows binary")
    sections = [struct.unpack_from("<12xIII", data, header + 24 + optional + 40 * n) for n in range(count)]

    def offset(address: int) -> int:
        (found,) = (at + address - start for start, size, at in sections if 0 <= address - start < size)
        return int(found)

    (table,) = struct.unpack_from("<I", data, header + (144 if kind == 0x20B else 128))  # 64 bits, or 32
    names: list[str] = []
    while table and (name := struct.unpack_from("<12xI", data, offset(table) + 20 * len(names))[0]):
        names.append(data[offset(name) : offset(name) + 256].partition(b"\0")[0].decode(errors="replace"))
    return tuple(names)
