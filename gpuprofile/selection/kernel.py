"""The Jupyter kernel that a command runs in, as `!gpuprofile status` does."""

import contextlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gpuprofile.startup.formats import read_fields
from gpuprofile.startup.frameworks.notebook import KERNEL_VARIABLE
from gpuprofile.textfile import tilde


class Kernel(NamedTuple):
    """`prefix` and `script` lead to the files that it reads."""

    pid: int
    python: str
    prefix: str
    script: str = ""
    hooked: bool = False

    def describe(self, held: bool) -> str:
        name = f"pid {self.pid}, {tilde(self.python)}"
        if not self.hooked:
            return (
                f"{name}: not hooked, so it keeps the variables that it started with (try: gpuprofile setup)"
            )
        if held:
            return f"{name}: keeps this choice until it is restarted"
        return f"{name}: follows any change until it imports a GPU framework"


def kernel_above(environ: Mapping[str, str]) -> Kernel | None:
    if KERNEL_VARIABLE not in environ and "JPY_PARENT_PID" not in environ:
        return None

    import psutil

    about = read_fields(environ.get(KERNEL_VARIABLE))
    with contextlib.suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if str(parent.pid) == about.get("pid"):
                python, prefix, script = (about.get(name, "") for name in ("python", "prefix", "script"))
                return Kernel(parent.pid, python, prefix, script, hooked=True)
            words = parent.cmdline()
            if "ipykernel_launcher" in words or "ipykernel" in words:
                python = shutil.which(words[0], path=environ.get("PATH")) or words[0]
                folder = Path(python).parent
                return Kernel(
                    parent.pid, python, str(folder.parent if folder.name in ("bin", "Scripts") else folder)
                )
    return None
