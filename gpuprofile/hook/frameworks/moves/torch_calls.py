"""PyTorch's calls that name a device.

A TorchFunctionMode would see them all, but it holds in one thread only and nearly doubles the time of a
small step. So each is wrapped, and the parts of PyTorch that know a function by its identity are told.

A repeated call must reach PyTorch from the same line, whatever has been learnt meanwhile: `torch.jit.trace`
runs a model twice, and fails if the lines differ.
"""

from __future__ import annotations

import re
from contextlib import suppress
from functools import partial, wraps
from numbers import Integral
from typing import Any, Callable, Container

from ..watcher import Arguments, after_import, edit_arguments, loaded, put_in_place, wrap
from .destination import Destination
from .torch_compile import (
    Redirect,
    Values,
    compile_as_built_in,
    hide_from_compiler,
    keep_caches_apart,
    never_compile_alone,
    traceable,
)

# These take `device=`.
FACTORIES = {
    "torch": """
        arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_permuted empty_strided
        eye from_file full full_like hamming_window hann_window kaiser_window linspace logspace normal ones
        ones_like rand rand_like randint randint_like randn randn_like randperm range scalar_tensor
        sparse_bsc_tensor sparse_bsr_tensor sparse_compressed_tensor sparse_coo_tensor sparse_csc_tensor
        sparse_csr_tensor tensor tril_indices triu_indices zeros zeros_like
    """,
    "torch.fft": "fftfreq rfftfreq",
    "torch.nested": "nested_tensor",
}
# These take it as their first argument too.
METHODS = {
    "torch:Tensor": "to cuda",
    "torch:UntypedStorage": "to cuda",
    "torch.nn:Module": "to",
}
NEW_METHODS = "new new_empty new_empty_strided new_full new_ones new_tensor new_zeros"
# Sets of factories, which must hold each one as it was and as it is: a program may have taken either.
TABLES: dict[str, Callable[[Any], set[object]]] = {
    "torch.utils._device": lambda module: module._device_constructors(),  # these follow the default device
    "torch._library.utils": lambda module: module._RANDOM_FUNCTIONS,  # fx keeps these even if unused
}
# Each function of these modules that takes a device reads it with `_get_device_index`.
INDEX_READERS = "torch.cuda torch.cuda.memory torch.cuda._utils torch.accelerator torch.accelerator.memory"
# Functions written in Python, and their parameters that hold a device or a list of devices.
PARAMETERS = {
    "torch.serialization:default_restore_location": ["location"],
    "torch.jit._serialization:validate_map_location": ["map_location"],
    "torch.utils._device:DeviceContext.__init__": ["device"],
    "torch.cuda:get_rng_state": ["device"],
    "torch.cuda:set_rng_state": ["device"],
    "torch.nested:as_nested_tensor": ["device"],
    "torch.nn.parallel:DataParallel.__init__": ["device_ids", "output_device"],
    "torch.nn.parallel:data_parallel": ["device_ids", "output_device"],
    "torch.nn.parallel:DistributedDataParallel.__init__": ["device_ids", "output_device"],
}


class TorchPlaces:
    """Turns a device, as a program spells it, into the one that it gets."""

    def __init__(self, torch: Any, destination: Destination) -> None:
        self.torch, self.destination = torch, destination
        self.spellings = (str, int, torch.device, torch.dtype)  # `to` takes a dtype in a device's place
        self.known: dict[object, object] = {}
        self.staying: set[object] = set()  # those of them that are not moved, for a quick way past

    def place(self, device: Any) -> Any:
        """Anything that is no device comes back as it is."""
        if type(device) not in self.spellings:
            if type(device) is bool or not isinstance(device, (str, Integral)):
                return device
            device = str.__str__(device) if isinstance(device, str) else int(device)  # NumPy's, or an enum's
        if device not in self.known:
            self.known[device] = self._work_out(device)
            if self.known[device] is device:
                self.staying.add(device)
        return self.known[device]

    def forget(self) -> None:
        self.known.clear()
        self.staying.clear()

    def moves(self) -> list[str]:
        if self.destination.is_cpu:
            return ["everything to the CPU"]
        return sorted(f"{asked} to {got}" for asked, got in self.known.copy().items() if asked is not got)

    def is_cpu(self) -> bool:
        """The program has asked for a GPU, so an `auto` picks now, and may come to its alternative."""
        if self.destination.is_undecided:
            self.torch.cuda.device_count()
        return self.destination.is_cpu

    def _work_out(self, device: Any) -> Any:
        if device == -1 and self.destination.is_cpu:  # what `get_device()` gives of a tensor that was moved
            return self.torch.device("cpu")
        name = f"cuda:{device}" if isinstance(device, int) else str(device)
        asked = re.fullmatch(r"(cuda|mps)(?::([0-9]{1,9}))?", name)
        if not asked:
            return device
        kind, number = asked[1], int(asked[2] or 0)
        if self.is_cpu():
            self.destination.announce(name, "the CPU")
            return "cpu" if isinstance(device, str) else self.torch.device("cpu")
        if kind != "cuda" or not number or number == self._own_rank():
            return device
        card = self.destination.card_for(number, self.torch.cuda.device_count())
        if card == number:
            return device
        self.destination.announce(name, f"cuda:{card}")
        return card if isinstance(device, int) else type(device)(f"cuda:{card}")

    def _own_rank(self) -> int | None:
        """For ranks that were started by hand, and so have no variable to tell."""
        group = self.torch.distributed
        return int(group.get_rank()) if group.is_available() and group.is_initialized() else None


def _factory(places: TorchPlaces, original: Any) -> Any:
    overrides, staying = places.torch.overrides, places.staying
    is_overridden = overrides.has_torch_function_unary

    @wraps(original)
    def factory(*arguments: Any, **keywords: Any) -> Any:
        try:  # every training step comes this way, so a plain call does no more than it must
            if arguments and not is_overridden(arguments[0]):
                if not keywords:
                    return original(*arguments)
                if "pin_memory" in keywords or ("device" in keywords and keywords["device"] not in staying):
                    place_keywords(places, keywords)
                return original(*arguments, **keywords)
        except TypeError:
            pass  # a wrong call fails again below
        return unusual_call(arguments, keywords)

    def unusual_call(arguments: Values, keywords: Arguments) -> Any:
        place_keywords(places, keywords)
        subject = arguments[0] if arguments and original.__name__.endswith(("_like", "normal")) else None
        if is_overridden(subject):  # a mode or a subclass looks the function up as the program knows it
            return overrides.handle_torch_function(factory, [subject], *arguments, **keywords)
        try:
            return original(*arguments, **keywords)
        except TypeError:
            # Unlike the built-in, this function becomes a method when it is a class's attribute.
            if not arguments or not _is_attribute(factory, type(arguments[0])):
                raise
        return factory(*arguments[1:], **keywords)

    return factory


def _is_attribute(function: object, kind: type) -> bool:
    return any(value is function for base in kind.__mro__ for value in vars(base).values())


def place_keywords(places: TorchPlaces, keywords: Arguments) -> None:
    if "device" in keywords:
        keywords["device"] = places.place(keywords["device"])
    if keywords.get("pin_memory") and places.destination.is_unpicked:
        places.torch.cuda.device_count()  # a first use: pinning opens a card, past PyTorch's own start
    if keywords.get("pin_memory") and places.is_cpu():
        places.destination.announce("pinned memory", "ordinary memory")
        keywords["pin_memory"] = False


def replace_method(owner: Any, name: str, redirect: Redirect, staying: Container[object] = ()) -> None:
    original = getattr(owner, name)
    method = traceable(original, redirect, staying)
    put_in_place(owner, name, method)
    never_compile_alone(method)
    if owner is loaded("torch").Tensor:
        method.__module__ = "torch._tensor"  # by which fx knows a method of tensors
    with suppress(AttributeError):  # a lazy layer's parameters refuse any method that is not on this list
        allowed = loaded("torch.nn.parameter").UninitializedTensorMixin._allowed_methods
        if original in allowed:
            allowed.append(method)


def _script_as(wrapper: object, original: object) -> None:
    """TorchScript cannot compile a wrapper."""
    script = loaded("torch.jit._builtins")
    if script._find_builtin(original):
        script._register_builtin(wrapper, script._find_builtin(original))


def _wrap_factories(places: TorchPlaces) -> None:
    originals = {}
    for module, names in FACTORIES.items():
        for name in names.split():
            with suppress(AttributeError):
                original = getattr(loaded(module), name)
                factory = _factory(places, original)
                put_in_place(loaded(module), name, factory)
                originals[factory] = original
                _script_as(factory, original)

    def list_both(table: Callable[[Any], set[object]], module: Any) -> None:
        with suppress(AttributeError):
            known = table(module)
            known.update(*(pair for pair in originals.items() if known.intersection(pair)))

    for module, table in TABLES.items():
        after_import(module, partial(list_both, table))
    compile_as_built_in(originals)


def _wrap_methods(places: TorchPlaces) -> None:
    def by_keyword(method: Any, arguments: Values, keywords: Arguments) -> tuple[Any, Values]:
        place_keywords(places, keywords)
        return method, arguments

    def by_position(method: Any, arguments: Values, keywords: Arguments) -> tuple[Any, Values]:
        if len(arguments) > 1:
            return method, (arguments[0], places.place(arguments[1]), *arguments[2:])
        return by_keyword(method, arguments, keywords)

    for owner, names in METHODS.items():
        module, _, kind = owner.partition(":")
        for name in names.split():
            with suppress(AttributeError):
                replace_method(getattr(loaded(module), kind), name, by_position, places.staying)
    for name in NEW_METHODS.split():
        with suppress(AttributeError):
            replace_method(places.torch.Tensor, name, by_keyword)


def _wrap_indices(places: TorchPlaces) -> None:
    def read_index(read: partial[int]) -> int:
        if not read.args:
            return read()
        device = places.place(read.args[0])
        if str(device) == "cpu" and places.destination.is_cpu:
            return -1  # which selects nothing
        return read.func(device, *read.args[1:], **read.keywords)

    for module in INDEX_READERS.split():
        wrap(loaded(module), "_get_device_index", read_index)


def _wrap_parameters(places: TorchPlaces) -> None:
    def place_each(names: list[str], given: Arguments) -> None:
        for name in filter(given.get, names):
            if isinstance(given[name], (list, tuple, range)):
                given[name] = list(dict.fromkeys(map(places.place, given[name])))
            else:
                given[name] = places.place(given[name])

    for seam, names in PARAMETERS.items():
        edit_arguments(seam, partial(place_each, names))


def _wrap_generator(places: TorchPlaces) -> None:
    original = places.torch.Generator

    class SameInstances(type(original)):  # type: ignore[misc]
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, original) if cls is Generator else type.__instancecheck__(cls, value)

        def __subclasscheck__(cls, kind: type) -> bool:
            return issubclass(kind, original) if cls is Generator else type.__subclasscheck__(cls, kind)

    class Generator(original, metaclass=SameInstances):  # type: ignore[misc, valid-type]
        __module__, __qualname__ = "torch", "Generator"

        def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
            place_keywords(places, keywords)
            kind = original if cls is Generator else cls
            return original.__new__(kind, *map(places.place, arguments), **keywords)

    places.torch.Generator = Generator
    _script_as(Generator, original)


def wrap_calls(places: TorchPlaces) -> None:
    hide_from_compiler()
    keep_caches_apart(places.moves)
    for step in (_wrap_factories, _wrap_methods, _wrap_indices, _wrap_parameters, _wrap_generator):
        with suppress(Exception):  # what this version does otherwise stays as it is
            step(places)
