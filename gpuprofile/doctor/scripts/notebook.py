"""Reads a Jupyter notebook's code cells from top to bottom, IPython's magics included."""

import json
import re

from gpuprofile.doctor.scripts.python import PythonReader
from gpuprofile.doctor.scripts.trace import ScriptSyntaxError, Trace

_SHELL_CELL = re.compile(r"%%(?:script\s+)?(?:bash|sh|shell|zsh|sx|system)\b")
_PYTHON_CELL = re.compile(r"%%(?:time|timeit|capture|prun)\b")
_SHELL_LINE = re.compile(r"(\s*)(?:\w+\s*=\s*)?!(?!=)!?(.*)")
_MAGIC_LINE = re.compile(r"(\s*)(?:\w+\s*=\s*)?%([A-Za-z]\w*)(?:\s+(.*))?")
# Magics that work without their %, and requests for help.
_AUTOMAGIC = re.compile(r"(\s*)(?:(?:pip|conda|cd|ls)\s+[\w/.~-].*|\?+[\w.]+|[\w.]+\?+)")


def code_cells(text: str) -> list[tuple[int, str]]:
    """Each with its place among all the cells, from 1. Raises ScriptSyntaxError."""
    try:
        document = json.loads(text)
        cells = document["cells"] if "cells" in document else document["worksheets"][0]["cells"]
        return [
            (number, "".join(cell.get("source", cell.get("input", ""))).replace("\r\n", "\n"))
            for number, cell in enumerate(cells, 1)
            if cell["cell_type"] == "code"
        ]
    except json.JSONDecodeError as error:
        raise ScriptSyntaxError(f"it is not whole JSON: {error.msg}", error.lineno) from None
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise ScriptSyntaxError("it has no list of cells, so it is not a notebook", 1) from None


def read_cells(cells: list[tuple[int, str]], trace: Trace) -> None:
    """A cell that cannot be read is passed over, as the kernel would go on after it."""
    reader = PythonReader(trace)
    for trace.cell, source in cells:
        code = source.lstrip()
        first_line = source[: len(source) - len(code)].count("\n") + 1
        try:
            if _SHELL_CELL.match(code):
                reader.effects.run_shell(code.partition("\n")[2], first_line + 1, code.split()[0])
            elif _PYTHON_CELL.match(code) or not code.startswith("%%"):
                reader.read(as_python(source.replace("%%", "#", code.startswith("%%"))))
        except ScriptSyntaxError as error:
            trace.unread.append(f"cell {trace.cell} was not read: line {error.line}: {error}")
    reader.finish()


def as_python(source: str) -> str:
    """Magics become the calls that IPython makes of them, on the same lines."""
    lines = source.split("\n")
    for number, line in enumerate(lines):
        following = number
        if line.lstrip().startswith(("!", "%")):
            while line.endswith("\\") and following + 1 < len(lines):
                following += 1
                line, lines[following] = f"{line}\n{lines[following]}", ""
        if match := _SHELL_LINE.match(line):
            lines[number] = f"{match[1]}get_ipython().system({line[match.start(2) :]!r})"
        elif match := _MAGIC_LINE.fullmatch(line.replace("\\\n", " ")):
            lines[number] = f"{match[1]}get_ipython().run_line_magic({match[2]!r}, {match[3] or ''!r})"
        elif (match := _AUTOMAGIC.fullmatch(line)) and not re.search(r"=|\b(?:in|if|is|and|or)\b", line):
            lines[number] = match[1] + "pass"
    return "\n".join(lines)
