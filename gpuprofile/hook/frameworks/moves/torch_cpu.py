"""Under `cpu`, stand-ins for what PyTorch has only for a GPU. None of them pretends that there is one.

Each gives way to the original if the choice has become a card since.
"""

from __future__ import annotations

import os
import sys
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any, Callable

from ..watcher import Arguments, after_import, edit_arguments, loaded, wrap
from .torch_calls import TorchPlaces, place_keywords, replace_method
from .torch_compile import Values

TENSOR_TYPES = "BFloat16 Bool Byte Char Double Float Half Int Long Short"


def _nothing(*_arguments: object, **_keywords: object) -> None:
    pass


class HostEvent:
    """The CPU has done its work by the time that an event is recorded, so the clock tells the truth."""

    time = 0.0
    synchronize = wait = _nothing

    def record(self, stream: object = None) -> None:
        self.time = time.perf_counter()

    def elapsed_time(self, end_event: HostEvent) -> float:
        return (end_event.time - self.time) * 1000

    def query(self) -> bool:
        return True


class HostStream:
    cuda_stream = priority = 0
    synchronize = wait_stream = wait_event = __exit__ = _nothing

    def __init__(self) -> None:
        self.device = loaded("torch").device("cpu")

    def __enter__(self) -> HostStream:
        return self

    def query(self) -> bool:
        return True

    def record_event(self, event: HostEvent | None = None) -> HostEvent:
        event = event or HostEvent()
        event.record()
        return event


def _host_memory() -> tuple[int, int]:
    """Free and total bytes, or 0 where the system does not say."""
    sizes = []
    for name in ("SC_AVPHYS_PAGES", "SC_PHYS_PAGES"):
        is_known = name in getattr(os, "sysconf_names", ())
        sizes.append(os.sysconf(name) * os.sysconf("SC_PAGE_SIZE") if is_known else 0)
    return sizes[0], sizes[1]


def _host_properties() -> SimpleNamespace:
    cores, (_, total) = os.cpu_count(), _host_memory()
    return SimpleNamespace(name="CPU", major=0, minor=0, total_memory=total, multi_processor_count=cores)


# What each function gives on the CPU, whatever its arguments.
RESULTS: dict[str, dict[str, Callable[[], object]]] = {
    "torch.cuda": {
        "init synchronize ipc_collect set_stream set_per_process_memory_fraction": _nothing,
        "reset_peak_memory_stats reset_accumulated_memory_stats": _nothing,
        "reset_max_memory_allocated reset_max_memory_cached": _nothing,
        "current_device utilization": lambda: 0,
        "current_stream default_stream Stream.__new__": HostStream,
        "Event.__new__": HostEvent,
        "get_device_properties": _host_properties,
        "mem_get_info": _host_memory,
        "memory_stats": lambda: defaultdict(int),
        "memory_summary": lambda: "No GPU memory is in use.",
        "get_rng_state": lambda: loaded("torch").get_rng_state(),
        "initial_seed": lambda: loaded("torch").initial_seed(),
        "nvtx.range_push nvtx.range_pop nvtx.mark": _nothing,
    },
    "torch.cuda.memory": {"reset_peak_memory_stats": _nothing, "mem_get_info": _host_memory},
    "torch.mps": {
        "synchronize empty_cache set_per_process_memory_fraction": _nothing,
        "current_allocated_memory driver_allocated_memory": lambda: 0,
        "Event.__new__": HostEvent,
    },
    "torch.accelerator": {"synchronize set_device_index": _nothing},
    "torch": {"Tensor.record_stream": _nothing},
}
# Libraries try these to learn whether there is a card, so nothing is said. PyTorch's compiler gets its error.
PROBES = ("current_device", "get_device_properties")
DISTRIBUTED = ("init_process_group", "new_group", "barrier")


def _stand_in(places: TorchPlaces, module: Any, path: str, result: Callable[[partial[Any]], object]) -> None:
    def around(call: partial[Any]) -> object:
        prober = sys._getframe(2).f_globals.get("__name__", "") if path in PROBES else None
        if not places.is_cpu() or (prober or "").startswith("torch._inductor"):
            return call()
        if prober is None:
            places.destination.announce(f"{module.__name__}.{path.replace('.__new__', '')}", "the CPU")
        return result(call)

    wrap(module, path, around)


def _answer_for_cuda(places: TorchPlaces) -> None:
    def answer(module: Any) -> None:
        for paths, result in RESULTS[module.__name__].items():
            for path in paths.split():
                _stand_in(places, module, path, lambda _, result=result: result())  # type: ignore[misc]

    for name in RESULTS:
        after_import(name, answer)


def _keep_tensors_here(places: TorchPlaces) -> None:
    torch = places.torch

    def staying(
        request: str, target: str, method: Any, arguments: Values, keywords: Arguments
    ) -> tuple[Any, Values]:
        if not places.is_cpu():
            return method, arguments
        places.destination.announce(request, target)
        for name in set(keywords) - {"memory_format"}:
            del keywords[name]
        return arguments[0].cpu, ()

    replace_method(torch.Tensor, "cuda", partial(staying, "cuda", "the CPU"))
    replace_method(torch.Tensor, "pin_memory", partial(staying, "pinned memory", "ordinary memory"))
    replace_method(torch.UntypedStorage, "cuda", partial(staying, "cuda", "the CPU"))


def _replace_tensor_types(places: TorchPlaces) -> None:
    torch = places.torch
    originals = {f"{kind}Tensor": getattr(torch.cuda, f"{kind}Tensor") for kind in TENSOR_TYPES.split()}

    def real_type(kind: Any) -> Any:
        """For one of CUDA's types, given as a class or by name. Anything else comes back as it is."""
        spelled = f"{kind.__module__}.{kind.__name__}" if isinstance(kind, type) else kind
        name = spelled.partition("torch.cuda.")[2] if isinstance(spelled, str) else ""
        if name not in originals:
            return kind
        if not places.is_cpu():
            return originals[name]
        places.destination.announce(spelled, "the CPU")
        return getattr(torch, name)

    class CudaTensorType(type):
        def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
            place_keywords(places, keywords)
            return real_type(cls)(*arguments, **keywords)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, originals[cls.__name__])

        def __getattr__(cls, name: str) -> Any:
            return getattr(originals[cls.__name__], name)

    def with_real_types(function: Any, arguments: Values, keywords: Arguments) -> tuple[Any, Values]:
        keywords.update({name: real_type(value) for name, value in keywords.items()})
        return function, tuple(map(real_type, arguments))

    replace_method(torch.Tensor, "type", with_real_types)
    replace_method(torch, "set_default_tensor_type", with_real_types)
    for name in originals:
        setattr(torch.cuda, name, CudaTensorType(name, (), {"__module__": "torch.cuda"}))


def _edit_calls(places: TorchPlaces) -> None:
    def autocast(given: Arguments) -> None:
        if given["device_type"] in ("cuda", "mps") and places.is_cpu():
            if given.get("enabled", True):
                places.destination.announce("autocast", "the CPU")
            # A CPU takes ten times as long in float16 as in full precision, so only bfloat16 is kept.
            is_kept = given.get("dtype") == places.torch.bfloat16 and given.get("enabled", True)
            given.update(device_type="cpu", dtype=places.torch.bfloat16, enabled=is_kept)

    def scaler(given: Arguments) -> None:
        if given.get("enabled", True):
            given["device"] = places.place(given.get("device", "cuda"))

    def loading(given: Arguments) -> None:
        if given.get("map_location") is None and places.is_cpu():
            given["map_location"] = "cpu"

    def without_cards(given: Arguments) -> None:
        if places.destination.is_cpu:
            given.update(dict.fromkeys({"device_id", "device_ids", "output_device"}.intersection(given)))
            if "nccl" in str(given.get("backend")).lower():
                places.destination.announce("NCCL", "Gloo")
                given.update(backend="gloo", pg_options=None)

    def uncaptured(given: Arguments) -> None:
        if given["defaults"].get("capturable") and places.is_cpu():
            given["defaults"]["capturable"] = False

    edit_arguments("torch.optim.optimizer:Optimizer.__init__", uncaptured)
    edit_arguments("torch.amp.autocast_mode:autocast.__init__", autocast)
    edit_arguments("torch.amp.grad_scaler:GradScaler.__init__", scaler)
    edit_arguments("torch.jit._serialization:validate_map_location", loading)
    edit_arguments("torch.nn.parallel:DistributedDataParallel.__init__", without_cards)
    for function in DISTRIBUTED:
        edit_arguments(f"torch.distributed:{function}", without_cards)
        edit_arguments(f"torch.distributed.distributed_c10d:{function}", without_cards)


def _unfuse_optimizers(places: TorchPlaces) -> None:
    """Before PyTorch 2.4, only a GPU has their fused kernels."""

    def unfused(given: Arguments) -> None:
        if given.get("fused") and places.is_cpu():
            given["fused"] = False

    fusing = getattr(loaded("torch.utils._foreach_utils"), "_get_fused_kernels_supported_devices", list)
    if "cpu" not in fusing():
        for name in ("Adam", "AdamW", "SGD"):
            edit_arguments(f"torch.optim:{name}.__init__", unfused)


def _run_unsplit(places: TorchPlaces) -> None:
    def run(module: Any, inputs: Any, *_cards: object, module_kwargs: Any = None, **_more: object) -> Any:
        return module(*(inputs if isinstance(inputs, tuple) else [inputs]), **(module_kwargs or {}))

    _stand_in(
        places, loaded("torch.nn.parallel"), "data_parallel", lambda call: run(*call.args, **call.keywords)
    )


def _normalise_alone(places: TorchPlaces) -> None:
    """SyncBatchNorm refuses a CPU. Plain batch norm gives the same numbers only where there is one rank."""
    group, layer = places.torch.distributed, places.torch.nn.SyncBatchNorm
    convert = layer.convert_sync_batchnorm.__func__

    @wraps(convert)
    def convert_if_needed(kind: type, module: Any, *arguments: Any, **keywords: Any) -> Any:
        is_alone = places.destination.is_cpu and group.is_initialized() and group.get_world_size() == 1
        return module if is_alone else convert(kind, module, *arguments, **keywords)

    layer.convert_sync_batchnorm = classmethod(convert_if_needed)


def stand_in_for_cuda(places: TorchPlaces) -> None:
    for step in (
        _answer_for_cuda,
        _keep_tensors_here,
        _replace_tensor_types,
        _edit_calls,
        _unfuse_optimizers,
        _run_unsplit,
        _normalise_alone,
    ):
        with suppress(Exception):  # what this version does otherwise stays as it is
            step(places)
