"""Keeps `torch.compile` out of our code, and our moves out of other programs' caches.

It may trace this one file, which leads it to PyTorch's own methods.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Callable, Container, Tuple

from ..watcher import Arguments, after_import, loaded, wrap_seam

GRAPH_CACHE = "torch._functorch._aot_autograd.autograd_cache"
Values = Tuple[Any, ...]
# Given a method, its arguments and its keywords, which it may edit, it says what to call, and with what.
Redirect = Callable[[Any, Values, Arguments], Tuple[Any, Values]]


def traceable(original: Any, redirect: Redirect, staying: Container[object] = ()) -> Any:
    """A method that a trace sees as `original`. Running the traced graph calls it again, and so moves.

    Every training step comes this way, so a call whose first argument is `staying` goes straight on.
    """
    is_tracing = getattr(loaded("torch.compiler"), "is_dynamo_compiling", None)
    is_tracing = is_tracing or getattr(loaded("torch._utils"), "is_compiling", bool)

    @wraps(original)
    def method(*arguments: Any, **keywords: Any) -> Any:
        try:
            goes_straight = is_tracing() or (len(arguments) > 1 and arguments[1] in staying)
        except TypeError:  # a list, say, which PyTorch refuses in its own words
            goes_straight = True
        function = original
        if not goes_straight:
            function, arguments = redirect(original, arguments, keywords)
        return function(*arguments, **keywords) if keywords else function(*arguments)

    return method


def never_compile_alone(method: Any) -> None:
    def skip(frames: Any) -> None:
        with suppress(AttributeError):
            frames.skip_code(method.__code__)

    after_import("torch._dynamo.eval_frame", skip)


def keep_caches_apart(moves: Callable[[], list[str]]) -> None:
    """Compiled code is stored on disk under the graph as the program wrote it, before anything has moved."""

    def add_to_key(describe: partial[None]) -> None:
        describe()
        moved = moves()
        if moved:
            describe.args[0].gpuprofile_moves = moved

    wrap_seam(f"{GRAPH_CACHE}:AOTAutogradCacheDetails.__init__", add_to_key)


def compile_as_built_in(factories: Container[object]) -> None:
    def check_cacheable(check: partial[None]) -> None:
        if not any(getattr(node, "target", None) in factories for node in check.args):
            check()

    def keep_in_graphs(rules: Any) -> None:
        """The compiler knows these two by their private names alone."""
        with suppress(AttributeError):
            for name in ("torch.fft.fftfreq", "torch.fft.rfftfreq"):
                rules.torch_non_c_binding_in_graph_functions[name] = rules.TorchInGraphFunctionVariable
            rules.get_torch_obj_rule_map.cache_clear()

    wrap_seam(f"{GRAPH_CACHE}:check_node_safe", check_cacheable)
    after_import("torch._dynamo.trace_rules", keep_in_graphs)


def hide_from_compiler() -> None:
    def skip_our_files(rules: Any) -> None:
        package = __name__.partition(".frameworks.")[0]
        ours = [loaded(name) for name in list(sys.modules) if name.startswith(f"{package}.")]
        with suppress(AttributeError):
            rules.SKIP_DIRS.extend({module.__file__ for module in ours} - {__file__})
            rules._recompile_re()

    after_import("torch._dynamo.trace_rules", skip_our_files)
    after_import("torch._dynamo.skipfiles", skip_our_files)  # its name before 2.3
