"""What happens at a watched import: look again, hold the choice, and prepare for the first use of the GPU."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Callable, Iterator, Sequence

from .. import CUDA, STATE
from ..ancestors import request_above
from ..flow import choose, read
from ..formats import write_record
from ..program import Program
from ..text import say
from ..values import Outcome
from .caps import apply_cap
from .catalog import COVERAGE, FRAMEWORKS, KERNEL, POOLS, Package
from .driver import hide, is_hidden
from .first_use import (
    claim,
    import_with,
    lacks_claim,
    put_off,
    require,
    tell_jax,
    watch_first_use,
    watch_pool,
    watch_sharing,
)
from .follower import follower_of
from .notebook import join_kernel, look_again, show_hold
from .pending import keep_ancestors_cards, settle_name
from .rendering import ROBOSUITE, past_robosuites_check
from .watcher import Execute, wrap, wrapped_spec
from .workers import is_ray_worker, let_deepspeed_name_cards, warn_if_rank_has_no_card

AVOID_CUDA = "GPUPROFILE_AVOID_CUDA"  # this driver aborts a program that starts CUDA with every card hidden


def watch(program: Program, name: str, path: Sequence[str] | None, target: object) -> ModuleSpec | None:
    return wrapped_spec(name, path, target, partial(_on_import, program, name))


def _on_import(program: Program, name: str, module: ModuleType, execute: Execute) -> None:
    if name in FRAMEWORKS:
        package = Package(name, module)
        if package.is_users_own():
            execute(module)
        else:
            _import_framework(program, package, lambda: execute(module))
    elif name == ROBOSUITE:
        past_robosuites_check(program, lambda: execute(module))
    elif name == COVERAGE:
        execute(module)
        for function in ("add_third_party_paths", "_add_third_party_paths"):
            wrap(module, function, _with_our_folder)
    elif name == KERNEL:
        execute(module)
        join_kernel(program, module)
    else:
        program.guarded(lambda: program.hold(checked=False))
        execute(module)
        if name in POOLS:
            watch_pool(program, module, POOLS[name])
        elif name == "deepspeed":
            let_deepspeed_name_cards(program)


def _with_our_folder(add_paths: partial[None]) -> None:
    """coverage.py leaves out installed packages, but only those of the Python that it runs in."""
    add_paths()
    add_paths.args[0].add(os.path.realpath(os.path.join(os.path.dirname(__file__), "..", "..")))


def _import_framework(program: Program, package: Package, execute: Callable[[], object]) -> None:
    progress = program.progress
    with _preparing(program, package) as is_watched, follower_of(program).importing(package):
        variables = _quiet_jax(program) if package.name == "jax" else {}
        import_with(variables, progress.importing if is_watched else [], execute)
    if package.name in progress.watched:
        program.guarded(lambda: watch_first_use(program, package))
    program.guarded(lambda: watch_sharing(program, package))
    apply_cap(program, package.name)
    follower_of(program).follow(package)


@contextmanager
def _preparing(program: Program, package: Package) -> Iterator[bool]:
    """Before the import, or after it if the cards are being checked meanwhile. Gives whether a use of them can wait."""
    progress = program.progress
    if package.row.imports_without_cuda and package.shows_first_use():
        program.guarded(lambda: _begin_check(program))
    if not (package.row.imports_without_cuda and progress.checking):
        program.guarded(lambda: _prepare(program, package))
        yield package.name in progress.watched
        return
    try:
        yield True
        program.guarded(lambda: _prepare(program, package))
    finally:  # after a failed import, the next one looks anew
        if progress.checking:
            progress.checking.end_check()
        progress.checking = None


def _begin_check(program: Program) -> None:
    """Stored cards may have changed since they were remembered, and a driver can take seconds to say."""
    resolver = program.resolver()
    only_names_cards = look_again(program, resolver) and program.names_stored_cards
    if only_names_cards and not program.choice.require and resolver.begin_check():
        program.progress.checking = resolver


def _quiet_jax(program: Program) -> dict[str, str]:
    """Variables for the import alone: left behind, they would put a later GPU job on the CPU in silence."""
    if program.choice.device != "cpu" or os.environ.get(CUDA) != "-1":
        return {}
    program.progress.jax_is_on_cpu |= "JAX_PLATFORMS" not in os.environ
    return {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}


def _prepare(program: Program, package: Package) -> None:
    progress = program.progress
    if not progress.arrived:
        _make_choice_final(program)
        progress.arrived = True  # last, so that an import after Ctrl-C begins again
    program.hold()
    progress.unchecked.append(package.name)
    if progress.settled or package.row.add_on or not lacks_claim(program) or package.is_cpu_only():
        require(program, [package.name])
    elif package.shows_first_use() and put_off(program):
        progress.watched.add(package.name)
        if not program.unpicked:
            require(program, [package.name])
    elif get_ident() not in progress.importing:  # else the framework that imports this one is watched
        claim(program)
    if os.environ.get(AVOID_CUDA) and os.environ.get(CUDA) in ("", "-1"):
        _avoid_cuda(package)


def _return_to_request(program: Program) -> None:
    """A script that gives its child a fresh environment does not take it out of a `run`."""
    hold = program.record.hold
    record = None if hold and hold.choice.source in ("run", "variable") else request_above()
    if record:
        found = read(os.environ, program.resolver())
        if not found.job.name:
            program.apply(Outcome({**found.withdrawn, STATE: write_record(record)}, program.choice))
            program.apply(choose(os.environ, program.resolver()))


def _make_choice_final(program: Program) -> None:
    _return_to_request(program)
    resolver = program.progress.checking or program.resolver()
    resolver.checks_cards = True
    program.hold(checked=look_again(program, resolver))
    show_hold(program)
    outcome = choose(os.environ, program.resolver())
    if outcome.choice.source == "mask" and program.choice.source != "mask":
        program.apply(outcome)  # the script, or Ray, has assigned a mask since Python started
    if not is_ray_worker() and (program.choice.pending == "name" or program.record.claim):
        if program.choice.pending == "name":
            settle_name(program, program.choice)
        keep_ancestors_cards(program)
        warn_if_rank_has_no_card(program)
    if program.choice.instead_of not in (None, "cpu"):
        say("this Slurm job was given no GPU, so it runs on the CPU (try: --gres=gpu:1)")


def _avoid_cuda(package: Package) -> None:
    if not (is_hidden() or package.is_cpu_only() or (package.row.runs_without_driver and hide())):
        say(
            f"this WSL driver aborts a program that starts CUDA with every card hidden, and {package.name}"
            " may (try: a CPU-only build of it, or gpuprofile run unmanaged)"
        )


def catch_up(program: Program) -> None:
    """After a request in code, see to the frameworks that were imported before it."""
    progress = program.progress
    progress.held = progress.arrived = progress.settled = True
    progress.unchecked, progress.cannot_cap = [], set()
    program.mark_choice()
    for package in [Package(name, sys.modules[name]) for name in FRAMEWORKS if name in sys.modules]:
        if not package.is_users_own():
            _prepare(program, package)
            apply_cap(program, package.name)
            follower_of(program).follow(package)
    tell_jax(program)
