"""What happens when a framework or a launcher is first imported: hold, pick, check and cap."""

from __future__ import annotations

import os
import sys

from .. import CUDA, FRAMEWORKS, MASKS
from ..flow import choose
from ..formats import read_record
from ..program import Program
from ..text import say
from .caps import apply_cap
from .watcher import wrapped_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Callable, Sequence

    from .. import Hook
    from .watcher import Execute


def watch(hook: Hook, name: str, path: Sequence[str] | None, target: object) -> ModuleSpec | None:
    return wrapped_spec(
        name, path, target, lambda module, execute: _on_import(Program(hook), name, module, execute)
    )


def _on_import(program: Program, name: str, module: ModuleType, execute: Execute) -> None:
    is_framework = name in FRAMEWORKS.split()
    _guarded(lambda: _prepare(program, name) if is_framework else program.hold())
    # Only during the import: left behind, it would put a later GPU job on the CPU in silence.
    quiet_jax = name == "jax" and program.choice.device == "cpu" and os.environ.get(CUDA) == "-1"
    added = {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"} if quiet_jax else {}
    added = {key: value for key, value in added.items() if key not in os.environ}
    os.environ.update(added)
    program.progress.jax_is_on_cpu |= "JAX_PLATFORMS" in added
    try:
        execute(module)
    finally:
        for key in added:
            os.environ.pop(key, None)
    apply_cap(program, name)


def _guarded(step: Callable[[], None]) -> None:
    """A fault of ours never breaks the user's import. SystemExit passes."""
    try:
        step()
    except SystemExit as stop:
        threading = sys.modules.get("threading")
        if threading and threading.current_thread() is not threading.main_thread():
            say(str(stop.code).partition("gpuprofile: ")[2])  # another thread would end in silence
        raise
    except Exception as error:
        say(f"the device choice was not completed: {error!a} (try: gpuprofile doctor)")


def catch_up(program: Program) -> None:
    """After a request in code, see to the frameworks that were imported before it."""
    program.progress.settled, program.progress.required, program.progress.cannot_cap = False, set(), set()
    for name in FRAMEWORKS.split():
        if name in sys.modules:
            _prepare(program, name)
            apply_cap(program, name)
    if "jax" in sys.modules and "JAX_PLATFORMS" not in os.environ:
        on_cpu = program.choice.device == "cpu"
        if on_cpu or program.progress.jax_is_on_cpu:
            sys.modules["jax"].config.update("jax_platforms", "cpu" if on_cpu else None)
        program.progress.jax_is_on_cpu = on_cpu


def _prepare(program: Program, framework: str) -> None:
    program.hold()
    if not program.progress.settled:
        _yield_to_script(program)
        if program.choice.pending and "RAY_RAYLET_PID" not in os.environ:
            from .pending import settle

            settle(program)
        if program.choice.instead_of not in (None, "cpu"):
            say("this Slurm job was given no GPU, so it runs on the CPU (try: --gres=gpu:1)")
        program.progress.settled = True  # last, so that an import after Ctrl-C waits again
    if program.choice.require and framework not in program.progress.required:
        _require(program, framework)
        program.progress.required.add(framework)


def _yield_to_script(program: Program) -> None:
    """The script, or Ray, may have assigned a mask since Python started."""
    outcome = choose(os.environ, program.resolver())
    if outcome.choice.source == "mask" and program.choice.source != "mask":
        _say_if_overridden(program, os.getpid())
        program.apply(outcome)
    elif program.choice.source == "run" and not program.progress.checks_at_exit:
        import atexit

        program.progress.checks_at_exit = True  # a line that follows the import can be seen no sooner
        atexit.register(_say_if_overridden, program, os.getpid())


def _say_if_overridden(program: Program, pid: int) -> None:
    if program.choice.source != "run" or pid != os.getpid() or "RAY_RAYLET_PID" in os.environ:
        return
    ours = read_record(os.environ).ours
    masks = [f"{n}={os.environ[n]!a}" for n in MASKS if n in ours and os.environ.get(n, ours[n]) != ours[n]]
    if masks:
        device = program.choice.device
        say(f"this program has set {' '.join(masks)} itself, which overrides the request for {device}")


def _require(program: Program, framework: str) -> None:
    from ..helper import RefusedError, ask_owner, this_python

    path = list(filter(None, sys.path))
    try:
        ask_owner(program.owner, "require", program.choice, framework, this_python(), path)
    except RefusedError as error:
        raise SystemExit(f"gpuprofile: stopped, since a GPU is required: {error}") from None
