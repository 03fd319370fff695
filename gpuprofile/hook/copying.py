"""Makes the one file that hooks another Python: the warm module, between some first and last lines.

It is a plain module that starts itself, since a package's folder, or a call in the `.pth` line (which is
compiled twice), would cost every Python start a few tenths of a percent.
"""

import os
import stat

from . import BUILD, LAUNCHER, PYTHON, USER
from .cache import write_private

HEAD = "# Made from gpuprofile/hook/__init__.py, which has the comments.\n"
OWNER = "PYTHON, LAUNCHER, BUILD = "

AS_A_MODULE = """
__package__ = __name__
__path__ = __spec__.submodule_search_locations = [os.path.dirname(BUILD)]
start()
"""
# For a package named `sitecustomize` or `usercustomize`, which Python looks for anyway. It takes another name,
# which leaves its own to the module that Python would have found without it.
# Looking for that with os.access takes 1% less than with the import system.
AS_A_CUSTOMIZATION = """
def next_in_line(home):
    machinery = sys.modules["_frozen_importlib_external"]
    if os.access(home + "/{name}.py", 0):
        return machinery.spec_from_file_location("{name}", home + os.sep + "{name}.py")
    for folder in sys.path[sys.path.index(home) + 1 :] if home in sys.path else ():
        stem = folder + "/{name}"
        if os.access(stem + ".py", 0) or os.access(stem, 0) or folder[-4:] in (".zip", ".egg"):
            spec = machinery.PathFinder.find_spec("{name}", [folder])
            if spec and spec.loader:
                return spec
    for finder in sys.meta_path[::-1]:  # those of editable installs come after Python's own
        if finder is machinery.PathFinder:
            return None
        spec = hasattr(finder, "find_spec") and finder.find_spec("{name}", None)
        if spec:
            return spec

if "_gpuprofile_{name}" not in sys.modules:
    sys.modules["_gpuprofile_{name}"] = sys.modules.get(__name__)
    __name__ = __package__ = "_gpuprofile_{name}"
    __spec__ = type(__spec__)(__name__, None)
    __path__ = __spec__.submodule_search_locations = [os.path.dirname(BUILD)]
    start()
    other = next_in_line(__file__[: -len("/{name}/__init__.py")])
    if other:
        sys.modules["_frozen_importlib"]._load_unlocked(other)
"""


def copy_for(path: str, python: str, launcher: str) -> bytes:
    """What the file at `path` is to hold: the `__init__.py` of such a package, or a `.pth` file's module."""
    folder, file = os.path.split(path)
    last_lines = (
        AS_A_CUSTOMIZATION.format(name=os.path.basename(folder)) if file == "__init__.py" else AS_A_MODULE
    )
    with open(BUILD, "rb") as warm:
        return f"{HEAD}{OWNER}{(python, launcher, BUILD)!a}\n".encode() + warm.read() + last_lines.encode()


def renew(path: str) -> None:
    """Replace an earlier build's copy, if it is this user's. Otherwise it goes on handing over at each start."""
    import py_compile  # `run` imports this module too, and is waited for

    try:
        status = os.lstat(path)
        is_ours = status.st_uid == USER and status.st_mode & stat.S_IWUSR
        if is_ours and write_private(path, copy_for(path, PYTHON, LAUNCHER), status.st_mode & 0o777):
            py_compile.compile(path)  # for users who may not write bytecode there
    except OSError:
        pass  # `setup --remove` has taken it away
