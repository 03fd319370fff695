"""Reads a file that the user named."""

from gpuprofile.errors import FileError
from gpuprofile.textfile import decode, tilde


def read_text(path: str, largest: int) -> str:
    """Raises FileError. A pipe will do, so that `--from /dev/stdin` works."""
    try:
        with open(path, "rb") as file:
            data = file.read(largest + 1)
    except OSError as error:
        raise FileError(f"cannot read {tilde(path)}: {error.strerror}", hint="check the path") from None
    if len(data) > largest:
        raise FileError(f"it is larger than {largest >> 20} MiB", origin=tilde(path), hint="check the path")
    return decode(data, path)[0]
