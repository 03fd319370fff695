"""What happens when a framework or a launcher is first imported: hold, pick, check and cap."""

from __future__ import annotations

import os
import sys

from .. import CUDA, FRAMEWORKS, MASKS, STATE, apply
from ..answers import asker
from ..record import hold_fields, read_record, recorded, write_record
from ..rules import decide
from ..schedulers import find_job
from ..text import say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Callable

    from ..shapes import Hook

JAX_ON_CPU = "jax on cpu"


def on_import(hook: Hook, name: str, module: ModuleType, execute: Callable[[ModuleType], None]) -> None:
    is_framework = f" {name} " in FRAMEWORKS
    _guarded(lambda: _prepare(hook, name) if is_framework else hold(hook))
    # Only during the import: left behind, it would put a later GPU job on the CPU in silence.
    quiet_jax = name == "jax" and hook.choice.get("device") == "cpu" and os.environ.get(CUDA) == "-1"
    added = {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"} if quiet_jax else {}
    added = {key: value for key, value in added.items() if key not in os.environ}
    os.environ.update(added)
    if "JAX_PLATFORMS" in added:
        hook.done.add(JAX_ON_CPU)
    try:
        execute(module)
    finally:
        for key in added:
            os.environ.pop(key, None)
    if is_framework:
        _cap(hook, name)


def _cap(hook: Hook, framework: str) -> None:
    if "memory" in hook.choice:
        from .caps import apply_cap

        apply_cap(hook, framework)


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


def hold(hook: Hook) -> None:
    """Rule 3: from now on, this process's descendants keep its choice."""
    if os.environ.get("GPUPROFILE", "").strip() not in (
        "",
        read_record(os.environ.get(STATE)).get("variable"),
    ):
        apply(hook, decide(os.environ, asker(hook)))  # the script has set the variable itself
    os.environ[STATE] = held_record(hook)


def held_record(hook: Hook) -> str:
    record = read_record(os.environ.get(STATE))
    if "hold" not in record:
        job, _ = find_job(os.environ, record, asker(hook))
        record.update(hold_fields(hook.choice, 0), **({"job": job} if job else {}))
    return write_record(record) or ""


def catch_up(hook: Hook) -> None:
    """After a request in code, see to the frameworks that were imported before it."""
    hook.done = {step for step in hook.done if step.startswith("cap ") or step == JAX_ON_CPU}
    for name in FRAMEWORKS.split():
        if name in sys.modules:
            _prepare(hook, name)
            _cap(hook, name)
    if "jax" in sys.modules and "JAX_PLATFORMS" not in os.environ:
        if hook.choice.get("device") == "cpu":
            hook.done.add(JAX_ON_CPU)
        if JAX_ON_CPU in hook.done:
            sys.modules["jax"].config.update(
                "jax_platforms", "cpu" if hook.choice.get("device") == "cpu" else None
            )


def _prepare(hook: Hook, framework: str) -> None:
    hold(hook)
    if "settled" not in hook.done:
        _yield_to_script(hook)
        if "pending" in hook.choice and "RAY_RAYLET_PID" not in os.environ:
            from .pending import settle

            settle(hook)
        if hook.choice.get("instead_of", "cpu") != "cpu":
            say("this Slurm job was given no GPU, so it runs on the CPU (try: --gres=gpu:1)")
        hook.done.add("settled")  # last, so that an import after Ctrl-C waits again
    if "require" in hook.choice and framework not in hook.done:
        _require(hook, framework)
        hook.done.add(framework)


def _yield_to_script(hook: Hook) -> None:
    """The script, or Ray, may have assigned a mask since Python started."""
    outcome = decide(os.environ, asker(hook))
    if outcome["choice"]["source"] == "mask" and hook.choice.get("source") != "mask":
        _say_if_overridden(hook, os.getpid())
        apply(hook, outcome)
    elif hook.choice.get("source") == "run" and "at exit" not in hook.done:
        import atexit

        hook.done.add("at exit")  # a line that follows the import can be seen no sooner
        atexit.register(_say_if_overridden, hook, os.getpid())


def _say_if_overridden(hook: Hook, pid: int) -> None:
    if hook.choice.get("source") != "run" or pid != os.getpid() or "RAY_RAYLET_PID" in os.environ:
        return
    ours = recorded(read_record(os.environ.get(STATE)))
    masks = [f"{n}={os.environ[n]!a}" for n in MASKS if n in ours and os.environ.get(n, ours[n]) != ours[n]]
    if masks:
        device = hook.choice.get("device")
        say(f"this program has set {' '.join(masks)} itself, which overrides the request for {device}")


def _require(hook: Hook, framework: str) -> None:
    from ..helper import RefusedError, ask_owner, this_python

    try:
        ask_owner(
            hook.owner[0], "require", hook.choice, framework, this_python(), list(filter(None, sys.path))
        )
    except RefusedError as error:
        raise SystemExit(f"gpuprofile: stopped, since a GPU is required: {error}") from None
