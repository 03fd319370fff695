"""What a command will start, as far as its words and its scripts tell, and what it takes to reach that."""

import functools
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuprofile.jobs.containers.calls import CLIENTS
from gpuprofile.setup.pythons.interpreters import from_program
from gpuprofile.setup.pythons.run_reach import reaching_variables
from gpuprofile.system.files import read

MOST_WORDS = 40  # of a command, that are tried as programs and scripts
_PYTHON = re.compile(r"""[^\s"'=!;&|(`]*\bpython[\d.]*(?:\.exe)?(?![\w/.-])""")
# Signs of a Python that is chosen only while the job runs.
_ANOTHER_PYTHON = re.compile(
    r"\b(?:activate|conda|(?:micro)?mamba|pixi|uvx?|tox|nox|poetry|pipx|pipenv|hatch|pdm|pyenv|module)\b|\bPATH="
)


def reach_for(command: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """Our PYTHONPATH changes what `${PYTHONPATH:-src}` means, so a job whose Pythons are hooked is spared it."""
    path, text = environ.get("PATH", os.defpath), with_scripts(command, environ)
    named = set(_PYTHON.findall(text)) or {"python" if shutil.which("python", path=path) else "python3"}
    programs = (shutil.which(name, path=path) for name in named)
    if _ANOTHER_PYTHON.search(text) or not all(program and _is_hooked(program) for program in programs):
        return reaching_variables(environ)
    return {}


def may_start_a_container(command: Sequence[str], environ: Mapping[str, str]) -> bool:
    text = with_scripts(command, environ)
    return bool(re.search(rf"\b({'|'.join(CLIENTS)}|make)(\s|$)", text))


def with_scripts(command: Sequence[str], environ: Mapping[str, str]) -> str:
    """The command as a line, and after it the scripts that it names."""
    path, line = environ.get("PATH", os.defpath), " ".join(command)[: 1 << 16]
    scripts = (_script(shutil.which(word, path=path) or word) for word in line.split()[:MOST_WORDS])
    return "\n".join([line, *scripts])


def _script(path: str) -> str:
    """A shell script's commands, or another script's `#!` line."""
    first = (read(path, 256) or "").partition("\n")[0]
    if path.endswith(".sh") or re.match(r"#!.*sh\b", first):
        return re.sub(r"(?m)^\s*#.*", "", read(path) or "")
    return first if first.startswith("#!") else ""


@functools.cache
def _is_hooked(program: str) -> bool:
    python = from_program(program, Path(program).absolute())
    return bool(python and python.is_hooked)
