"""Whether a project file is other people's too."""

import os
import shutil
import subprocess
from pathlib import Path

from gpuprofile.hook import USER

# A clone may hold a bare repository, whose settings would have git run a program of its choosing.
SAFELY = ("-c", "core.fsmonitor=", "-c", "safe.bareRepository=explicit")
UNTRACKED = 1


def is_shared(path: str) -> bool:
    """Another user owns it, or git tracks it. Where git cannot tell, one that exists counts as tracked."""
    exists = os.path.lexists(path)
    if exists and os.lstat(path).st_uid != USER:
        return True
    if os.path.islink(path) and os.path.exists(path) and is_shared(os.path.realpath(path)):
        return True  # an edit would go there
    if not any(os.path.exists(folder / ".git") for folder in Path(path).parents):
        return False
    git = shutil.which("git") or ""
    if not os.path.isabs(git):  # one that is found from the working folder may have come with a clone
        return exists
    folder, name = os.path.split(path)
    answer = subprocess.run(
        [git, *SAFELY, "-C", folder, "ls-files", "--error-unmatch", name], capture_output=True
    )
    return answer.returncode == 0 or (exists and answer.returncode != UNTRACKED)
