"""tmux and screen may hand a command to a server that is already running, with its own cards and no claim."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence

from gpuprofile.errors import UnavailableError
from gpuprofile.jobs.containers.calls import position_of
from gpuprofile.jobs.launch.reaching import with_scripts

_TMUX_STARTS = re.compile(
    r"(?m)(?:^|[;&|(]|\b(?:do|then|else)| -\w*c) *(tmux(?: -[LS] \S+)?) (?:new|split|send)"
)


def refuse_running_server(command: Sequence[str], environ: Mapping[str, str]) -> None:
    if (at := position_of(("tmux", "screen"), command)) is not None:
        command = command[at:]
    elif in_a_script := _TMUX_STARTS.search(with_scripts(command, environ)):
        command = in_a_script[1].split()
    else:
        return
    name = os.path.basename(command[0])
    if name == "screen":
        attaches = re.search(r"(^| )-[dD]?[rxX]\b", " ".join(command[1:]))
        has_server = bool(attaches or (environ.get("STY") and not re.search(r" -\w*m", " ".join(command))))
    else:
        has_server = _tmux_answers(command, environ)
    if has_server:
        raise UnavailableError(
            f"a {name} server is already running, so the command would run there, on that server's cards",
            hint=f"gpuprofile run inside {name}, or run --detach",
        )


def _tmux_answers(command: Sequence[str], environ: Mapping[str, str]) -> bool:
    socket: list[str] = []
    words = iter(command[1:])
    for word in words:
        if not word.startswith("-"):
            break
        if option := re.fullmatch(r"-[2CDluvN]*([cfLST])(.*)", word):
            value = option[2] or next(words, "")
            socket += [f"-{option[1]}", value] if option[1] in "LS" else []
    try:
        question = [command[0], *socket, "list-sessions"]
        return not subprocess.run(question, env=environ, input=b"", capture_output=True, timeout=2).returncode
    except subprocess.TimeoutExpired:
        return True
    except OSError:
        return False
