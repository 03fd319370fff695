"""`init`: a shell's hook script, told where gpuprofile is. Opening a shell waits for this."""

import os
import sys

import gpuprofile
from gpuprofile.errors import SelectorError
from gpuprofile.integrations.dialects import DIALECTS, shell_named
from gpuprofile.integrations.launcher import launcher

SUFFIXES = {"bash": "bash", "zsh": "zsh", "fish": "fish", "pwsh": "ps1"}

# Without `site`, Python starts in two thirds of the time. The script falls back on the program
# if an upgrade has moved the package.
FAST = "import sys; sys.path.append(sys.argv[1]); from gpuprofile.integrations.prompt import main; main()"


def hook_script(shell: str) -> str:
    name = shell_named(shell)
    if name not in SUFFIXES:
        hint = f"gpuprofile env --shell {name}" if name else ", ".join(SUFFIXES)
        raise SelectorError(f"there is no hook for the shell {shell!r}", hint=hint)
    package = os.path.dirname(gpuprofile.__file__)
    root = os.path.dirname(package)
    scripts = package if os.path.isdir(os.path.join(package, "shell")) else root  # an editable install
    with open(os.path.join(scripts, "shell", f"gpuprofile.{SUFFIXES[name]}"), encoding="utf-8") as file:
        script = file.read()
    fast = DIALECTS[name].keep("_gpuprofile_fast", [sys.executable, "-I", "-S", "-c", FAST, root, name])
    program = DIALECTS[name].keep("_gpuprofile_program", [launcher()])
    return f"{fast}\n{program}\n{script}"
