"""What a profile's `memory` comes to in each installed framework."""

import os
from collections.abc import Mapping, Sequence

from gpuprofile.hardware.cards import Card
from gpuprofile.hook.frameworks.caps import jax_has_own_cap, torch_has_own_cap
from gpuprofile.hook.values import Choice
from gpuprofile.profiles.quantities import show_size
from gpuprofile.selection.variables import memory_variables

NAMES = {"tensorflow": "TensorFlow", "torch": "PyTorch", "jax": "JAX", "cupy": "CuPy"}


def frameworks_in(sites: Sequence[str]) -> list[str]:
    return [name for name in NAMES if any(os.path.isdir(os.path.join(site, name)) for site in sites)]


def memory_effects(
    choice: Choice, environ: Mapping[str, str], cards: Sequence[Card], sites: Sequence[str]
) -> dict[str, str]:
    """`sites` are the package folders of the Python that the user would run."""
    memory = choice.memory
    if memory is None or choice.device == "cpu":
        return {}
    theirs = [name for name, value in memory_variables(memory).items() if environ.get(name) != value]
    own_cap = {
        "torch": torch_has_own_cap(environ),
        "jax": jax_has_own_cap(environ),
        "cupy": "CUPY_GPU_MEMORY_LIMIT" in (environ if memory == "growth" else theirs),
    }
    own_growth = {"tensorflow": "TF_FORCE_GPU_ALLOW_GROWTH", "jax": "XLA_PYTHON_CLIENT_PREALLOCATE"}
    effects = {}
    for name in frameworks_in(sites):
        cap = ", up to the limit in your own variable" if own_cap.get(name) else _cap(memory, cards)
        variable = own_growth.get(name)
        effects[NAMES[name]] = (
            f"follows your own {variable}" if variable in theirs else "grows as needed"
        ) + cap
    return effects or {"any framework": "grows as needed" + _cap(memory, cards)}


def _cap(memory: str, cards: Sequence[Card]) -> str:
    if memory == "growth":
        return ""
    if memory.isdigit():
        return f", up to {show_size(int(memory))} a card"
    totals = {card.memory_total for card in cards}
    total = totals.pop() if len(totals) == 1 else None
    return f", up to {memory} of a card" + (
        f" ({show_size(int(total * float(memory[:-1]) / 100))})" if total else ""
    )
