"""Private copies of a base interpreter. `setup` hooks the base of any venv that it meets.

This file needs the standard library alone. As a script, it copies the Python that runs it:

    python3 tests/support/bases.py FOLDER
"""

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

HOOK_FILES = ("*gpuprofile*", "sitecustomize*", "usercustomize*")
DESCRIBE = """
import json, os, sys
print(json.dumps([os.path.realpath(sys.executable), os.path.realpath(os.path.dirname(os.__file__))]))
"""


@functools.lru_cache
def layout_of(python):
    """The real program behind a Python, and its standard library."""
    printed = subprocess.run([python, "-ISc", DESCRIBE], capture_output=True, check=True).stdout
    return tuple(map(Path, json.loads(printed)))


@functools.lru_cache
def _names_to_link(folder, *but):
    if not folder.is_dir():
        return []
    return [path.name for path in folder.iterdir() if not any(map(path.match, (*HOOK_FILES, *but)))]


def _link_all(source, target, *but):
    target.mkdir(parents=True, exist_ok=True)
    for name in _names_to_link(source, *but):
        os.symlink(f"{source}/{name}", f"{target}/{name}")


def copy_base(folder, python=sys.executable):
    """Make `folder` a base interpreter with no packages and no sitecustomize, and return its program.

    It takes milliseconds, since the modules are links. Every folder that a hook is put into is its own.
    """
    program, library = layout_of(str(python))
    folder = Path(folder)
    copied = folder / library.parent.name / library.name
    _link_all(library.parent, copied.parent, "python*")  # a relocatable build finds its libraries here
    _link_all(library, copied, "__pycache__", "site-packages", "EXTERNALLY-MANAGED", "os.py")
    _link_all(library / "__pycache__", copied / "__pycache__", "*.opt-?.pyc")
    shutil.copy2(library / "os.py", copied)  # the landmark by which Python finds its prefix
    (copied / "site-packages").mkdir()
    (folder / "bin").mkdir()
    shutil.copy2(program, folder / "bin" / library.name)
    for name in ("python", "python3"):
        (folder / "bin" / name).symlink_to(library.name)
    return folder / "bin/python"


def hook_files_in(libraries):
    """The bytes of whatever `setup` could have put into these standard libraries, or changed there."""
    folders = [library / inside for library in libraries for inside in (".", "site-packages")]
    return {
        path: path.read_bytes() if path.is_file() else None
        for folder in folders
        for pattern in HOOK_FILES
        for path in folder.glob(pattern)
    }


if __name__ == "__main__":
    print(copy_base(Path(sys.argv[1]).absolute()))
