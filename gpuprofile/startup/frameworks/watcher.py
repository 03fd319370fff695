"""Sees a watched module being executed. Merely finding it, as feature checks do, changes nothing."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable, Sequence

    Execute = Callable[[ModuleType], None]
    Around = Callable[[ModuleType, Execute], None]

_finding: set[str] = set()


def wrapped_spec(name: str, path: Sequence[str] | None, target: Any, around: Around) -> ModuleSpec | None:
    if name in _finding:  # we are asking the other finders, and one of them may ask us
        return None
    _finding.add(name)
    try:
        for finder in list(sys.meta_path):
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):  # a bare folder of that name has no loader
                    spec.loader = _Loader(spec, around)  # type: ignore[assignment]
                return spec
        return None
    finally:
        _finding.discard(name)


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec, around: Around) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._around = around

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._around(module, self._loader.exec_module)


def after_import(name: str, action: Execute) -> None:
    """Call `action` with the module `name`: now if it is loaded, else as soon as it has run."""
    if name in sys.modules:
        action(sys.modules[name])
        return

    def around(module: ModuleType, execute: Execute) -> None:
        execute(module)
        action(module)

    class Finder:
        def find_spec(
            self, wanted: str, path: Sequence[str] | None = None, target: object = None
        ) -> ModuleSpec | None:
            return wrapped_spec(name, path, target, around) if wanted == name else None

    # A new list: the import that is under way is walking the old one.
    sys.meta_path = [Finder(), *sys.meta_path]
