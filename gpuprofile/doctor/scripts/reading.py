"""Tells the kind of a script, and hands it to that kind's reader."""

from gpuprofile.doctor.facts import Script, System
from gpuprofile.doctor.scripts import notebook
from gpuprofile.doctor.scripts.kinds import kind_of
from gpuprofile.doctor.scripts.python import PythonReader
from gpuprofile.doctor.scripts.shell import ShellReader
from gpuprofile.doctor.scripts.trace import ScriptSyntaxError, Trace
from gpuprofile.errors import FileError
from gpuprofile.textfile import read_text, tilde

LARGEST = 256 << 20  # a notebook carries its pictures


class UnparsedScriptError(FileError):
    """The file is a script, but its syntax is wrong."""


def read_script(path: str, system: System) -> Script:
    """Raises FileError. `system` is the one that the script would run on."""
    text, kind = read_text(path, LARGEST), kind_of(path)
    ignores_case = system == "windows"
    try:
        if kind == "notebook":
            cells = notebook.code_cells(text)
            trace = Trace("\n".join(source for _, source in cells), ignores_case)
            notebook.read_cells(cells, trace)
        elif kind == "python":
            trace = Trace(text, ignores_case)
            _read_python(text, trace)
        elif kind == "shell":
            trace = Trace(text)
            trace.is_shell = True
            ShellReader(trace).read(text)
        else:
            hint = "a .py, .ipynb or .sh file; --from takes saved facts, and --python an interpreter"
            raise FileError("it is not a kind of script that doctor reads", origin=tilde(path), hint=hint)
    except ScriptSyntaxError as error:
        hint = "mend that line, or run gpuprofile doctor without the script"
        raise UnparsedScriptError(
            f"cannot read the script: {error}", origin=f"{tilde(path)}, line {error.line}", hint=hint
        ) from None
    return trace.script(tilde(path))


def _read_python(text: str, trace: Trace) -> None:
    """Editors run a `.py` as notebook cells too, so one that is not plain Python is tried with magics."""
    reader = PythonReader(trace)
    try:
        reader.read(text)
    except ScriptSyntaxError:
        trace.steps.clear()
        reader.read(notebook.as_python(text))
    reader.finish()
