"""The jobs of a sweep, from a file or from a grid."""

import hashlib
import itertools
import math
import os
import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuprofile.errors import FileError, SelectorError, nearest, quoted
from gpuprofile.startup import MASKS
from gpuprofile.textfile import decode, tilde

LOGS = "gpuprofile-logs"
MAX_JOBS = 100_000
MAX_BYTES = 256 << 20
LONGEST_NAME = 120

# `{name}`, but not `${name}`, which is a shell's. `{{name}}` is the text `{name}`.
_PLACE = re.compile(r"\{\{([A-Za-z_][\w.-]*)\}\}|(?<!\$)\{([A-Za-z_][\w.-]*)\}")
# Outside quotes (1), what pasting and joining files leave: a no-break space (2), marks and colour codes.
_PASTED = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)|(\xa0)|[\u200b\ufeff\x1a]|\x1b\[[0-9;]*m""")
_BACKGROUND = re.compile(r"(?<=[^&|<>\\])&$")
_OWN_MASK = re.compile(rf"(?:^|[\s;(])({'|'.join(MASKS)})=(?![\"']?\$)")


class Job(NamedTuple):
    """`identity` is what `--resume` knows a job by, wherever its line has moved to."""

    identity: str
    name: str  # of its log
    command: str | list[str]  # a line for the shell, or arguments that pass through none

    @property
    def text(self) -> str:
        return self.command if isinstance(self.command, str) else shlex.join(self.command)


def shell_command(line: str) -> list[str]:
    if sys.platform == "win32":
        return [os.environ.get("COMSPEC", "cmd"), "/c", line]
    return [shutil.which("bash") or "/bin/sh", "-c", line]


def _identities(texts: Iterable[str]) -> Iterator[str]:
    """A command that is given twice is two jobs."""
    seen: Counter[bytes] = Counter()
    for text in texts:
        digest = hashlib.sha256(os.fsencode(text)).digest()
        seen[digest] += 1
        yield hashlib.sha256(digest + b"%d" % seen[digest]).hexdigest()[:16]


def read_jobs(path: str) -> list[Job]:
    """One command a line; a final backslash continues it. `path` is `-` for standard input."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FileError(
            f"cannot read {tilde(path)}: {error.strerror}", hint="a file with one command a line"
        ) from None
    if len(data) > MAX_BYTES:
        raise FileError(f"{tilde(path)} is larger than 256 MiB", hint="a file with one command a line")
    lines: dict[int, str] = {}  # by the number of each one's first line
    first, continued = 0, False
    for number, raw in enumerate(decode(data, path)[0].split("\n"), 1):
        tidy = _PASTED.sub(lambda match: match[1] or (" " if match[2] else ""), raw)
        line = tidy.strip()
        if continued:
            lines[first] = lines[first][:-1] + tidy.rstrip()
        elif line and not line.startswith("#"):
            first, lines[number] = number, line
        else:
            continue
        continued = (len(line) - len(line.rstrip("\\"))) % 2 == 1 and sys.platform != "win32"
    if not lines:
        name = "standard input" if path == "-" else tilde(path)
        raise FileError(f"{name} has no command", hint="one command a line")
    # A script that ran its jobs side by side has a final &, behind which a failure would go unseen.
    commands = [_BACKGROUND.sub("", line).rstrip() for line in lines.values()]
    rows = zip(_identities(commands), lines, commands, strict=True)
    return [Job(identity, f"{number:04}-{identity[:6]}", command) for identity, number, command in rows]


def own_mask_warning(jobs: Sequence[Job]) -> str | None:
    for job in jobs:
        if "=" in job.text and (match := _OWN_MASK.search(job.text)):
            return f"job {job.name} sets {match[1]} itself, and so leaves the card it is given (try: remove that)"
    return None


def default_folder(file: str | None, template: Sequence[str]) -> Path:
    """A grid's goes by its command, so that two grids keep apart and more values can be added to one."""
    if template:
        return Path(LOGS, f"grid-{next(_identities([shlex.join(template)]))[:6]}")
    return Path(LOGS, "stdin" if file is None or file == "-" else Path(file).stem)


def _axes(grids: Sequence[str]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for grid in grids:
        key, _, listed = (part.strip() for part in grid.partition("="))
        values = [value.strip().replace("\\,", ",") for value in re.split(r"(?<!\\),", listed)]
        if not _PLACE.fullmatch(f"{{{key}}}") or "" in values:
            raise SelectorError(
                f"--grid {quoted(grid)} is not a name and its values", hint="--grid lr=0.1,0.01"
            )
        if key in axes or len(set(values)) < len(values):
            raise SelectorError(f"--grid gives {key}, or one of its values, twice", hint="each once")
        axes[key] = values
    return axes


def grid_jobs(grids: Sequence[str], template: Sequence[str]) -> list[Job]:
    axes = _axes(grids)
    used = {match[2] for word in template for match in _PLACE.finditer(word) if match[2]}
    for name in sorted(used - set(axes)):
        meant = nearest(name, axes)
        hint = f"{{{meant}}}" if meant else f"--grid {name}=..., or {{{{{name}}}}} for the text itself"
        raise SelectorError(f"the command has {{{name}}}, which no --grid gives", hint=hint)
    for name in sorted(set(axes) - used):
        raise SelectorError(f"--grid {name} is not used", hint=f"put {{{name}}} in the command")
    if (count := math.prod(map(len, axes.values()))) > MAX_JOBS:
        raise SelectorError(
            f"the grid has {count:,} jobs, and the limit is {MAX_JOBS:,}", hint="fewer values"
        )
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    commands = [[_fill(word, point) for word in template] for point in points]
    identities = list(_identities("\0".join(command) for command in commands))
    names = [",".join(f"{key}={value}" for key, value in point.items()) for point in points]
    spellings = Counter(name.lower() for name in names)
    return [
        Job(identity, _file_name(name, identity, spellings[name.lower()] > 1), command)
        for identity, name, command in zip(identities, names, commands, strict=True)
    ]


def _fill(word: str, point: dict[str, str]) -> str:
    return _PLACE.sub(lambda match: f"{{{match[1]}}}" if match[1] else point[match[2]], word)


def _file_name(name: str, identity: str, clashes: bool) -> str:
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]", "_", name)[:LONGEST_NAME]
    return safe if safe == name and not clashes else f"{safe}-{identity[:6]}"
