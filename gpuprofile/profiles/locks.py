"""Keeps two commands from changing one file at once."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator

from gpuprofile.errors import FileError
from gpuprofile.startup.system import OPEN_FLAGS, try_lock
from gpuprofile.textfile import tilde, write_error

PATIENCE = 120
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as on a Lustre that is mounted without flock


@contextlib.contextmanager
def locked(lock_path: str, path: str) -> Iterator[None]:
    """Keep other writers of `path` out. Where nothing can be locked, each write is still atomic."""
    with contextlib.ExitStack() as stack:
        try:
            os.makedirs(os.path.dirname(lock_path), exist_ok=True)
            descriptor = os.open(lock_path, os.O_RDWR | os.O_CREAT | OPEN_FLAGS, 0o666)
            stack.callback(os.close, descriptor)
            deadline = time.monotonic() + PATIENCE
            while not try_lock(descriptor):
                if time.monotonic() > deadline:
                    raise FileError(f"another gpuprofile is still writing {tilde(path)}", hint="end it")
                time.sleep(0.02)
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise write_error(path, error) from None
        yield
