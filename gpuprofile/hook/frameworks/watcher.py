"""Sees a module being executed, or its functions being used. Merely finding it changes nothing.

Our frames are on the stack meanwhile, so a warning that is aimed at the caller with `stacklevel` names them.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import lru_cache, partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, Dict, Sequence

Arguments = Dict[str, Any]
Execute = Callable[[ModuleType], object]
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


class _Awaited:
    """The finder of the modules that something is waiting for."""

    def __init__(self) -> None:
        self.actions: dict[str, list[Execute]] = {}
        self.runners: dict[str, Around] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        return wrapped_spec(name, path, target, self._around) if name in self.actions else None

    def _around(self, module: ModuleType, execute: Execute) -> None:
        runner = self.runners.get(module.__name__)
        if runner:
            runner(module, execute)
        else:
            execute(module)
        for action in self.actions.pop(module.__name__, ()):
            action(module)


_awaited = _Awaited()


def loaded(name: str) -> Any:
    """A compiled package may have its parts as mere attributes."""
    parent, _, part = name.rpartition(".")
    return sys.modules.get(name) or getattr(sys.modules.get(parent), "__dict__", {}).get(part)


def after_import(name: str, action: Execute) -> None:
    """Call `action` with the module `name`: now if it is loaded, else as soon as it has run."""
    if loaded(name):
        action(loaded(name))
        return
    _awaited.actions.setdefault(name, []).append(action)
    if _awaited not in sys.meta_path:
        sys.meta_path = [_awaited, *sys.meta_path]  # a new list: an import under way is walking the old one


def around_import(name: str, runner: Around) -> None:
    """Have `runner` run the module `name`, should it be imported later."""
    _awaited.runners[name] = runner
    after_import(name, lambda _: None)


def wrap(root: object, path: str, around: Callable[[partial[Any]], Any]) -> bool:
    """Pass each call of the function at the dotted `path` to `around`. False if there is no such function."""
    *above, name = path.split(".")
    for part in above:
        root = getattr(root, part, None)
    function: Any = getattr(root, name, None)
    is_unbound = isinstance(getattr(root, "__dict__", {}).get(name), (staticmethod, classmethod))
    if not callable(function) or (
        is_unbound and name != "__new__"
    ):  # a wrapper would be given an argument too many
        return False

    @wraps(function)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return around(partial(function, *arguments, **keywords))

    vars(wrapped)["__prepare_scriptable__"] = lambda: function  # TorchScript compiles the original
    try:
        put_in_place(root, name, wrapped)
    except (AttributeError, TypeError):  # the class is a compiled one
        return False
    return True


def wrap_seam(seam: str, around: Callable[[partial[Any]], Any]) -> None:
    """`wrap` the function that is written `module:function`, as soon as its module is there."""
    name, _, function = seam.partition(":")
    after_import(name, lambda module: wrap(module, function, around))


def edit_arguments(seam: str, edit: Callable[[Arguments], None]) -> None:
    """Before each call of a Python function, `edit` may change the arguments that were given, by name."""
    import inspect  # too slow for a program that only starts a pool

    signature = lru_cache(1)(inspect.signature)

    def around(call: partial[Any]) -> Any:
        with suppress(TypeError, ValueError, KeyError, AttributeError):  # a wrong call, or an unknown version
            bound = signature(call.func).bind(*call.args, **call.keywords)
            edit(bound.arguments)
            call = partial(call.func, *bound.args, **bound.kwargs)
        return call()

    wrap_seam(seam, around)


def put_in_place(owner: Any, name: str, function: Any) -> None:
    """Set a function on a module or a class, under the name by which pickle will look for it."""
    if isinstance(owner, type):
        function.__module__, function.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    elif isinstance(owner, ModuleType):
        function.__module__, function.__qualname__, function.__name__ = owner.__name__, name, name
    with suppress(AttributeError):  # Python 3.7 cannot
        # `torch.compile` tells functions apart by their code, and would take one wrapper for another.
        function.__code__ = function.__code__.replace(co_name=name)
    setattr(owner, name, function)


def on_fetch(package: str, notice: Callable[[], bool]) -> None:
    """Call `notice` when a function or class is fetched from a package's modules, until it returns True."""
    plain = type(sys)

    class Noticing(plain):  # type: ignore[misc, valid-type]
        def __getattribute__(self, name: str) -> Any:
            value = plain.__getattribute__(self, name)
            if name[:1] != "_" and callable(value) and not _is_type_name(name, value) and notice():
                for module in modules:
                    module.__class__ = plain
            return value

        def __reduce__(self) -> tuple[object, ...]:
            return import_module, (self.__name__,)  # joblib's pickler knows a module only by its exact class

    loaded = list(sys.modules.items())
    modules = [each for name, each in loaded if f"{name}.".startswith(f"{package}.") and type(each) is plain]
    for module in modules:
        module.__class__ = Noticing


def _is_type_name(name: str, value: object) -> bool:
    """Annotations and `isinstance` fetch these, with no thought of a card."""
    return name == "ndarray" or (isinstance(value, type) and value.__module__ == "numpy")
