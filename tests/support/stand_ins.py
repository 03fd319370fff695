"""Frameworks in miniature. They have the real ones' seams, and start the simulated CUDA where those do."""

CUDA = """
import ctypes

def start():
    '''The UUIDs of the cards that CUDA shows to this process.'''
    cuda, count, uuid = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
    cuda.cuInit(0), cuda.cuDeviceGetCount(ctypes.byref(count))
    found = []
    for card in range(count.value):
        cuda.cuDeviceGetUuid(uuid, card)
        found.append(uuid.raw.hex())
    return found
"""

# Each has `cards()`, which uses the GPU. PyTorch's `backward()` starts CUDA unseen.
PACKAGES = {
    "torch": {
        "__init__": "from . import _C, cuda\nfrom _cuda import start as backward\ncards = lambda: _C._cuda_init()",
        "_C": "from _cuda import start as _cuda_init\n_cuda_getDeviceCount = lambda: len(_cuda_init())",
        "cuda/__init__": "def _parse_visible_devices(): pass",
    },
    "tensorflow": {
        "__init__": "from .python.eager.context import Context\n"
        "cards = lambda: Context()._initialize_physical_devices()",
        "python/eager/context": "import _cuda\nclass Context:\n"
        "    def _initialize_physical_devices(self): return _cuda.start()",
    },
    "jax": {
        "__init__": "from ._src import xla_bridge\ncards = lambda: xla_bridge.backends()",
        "_src/xla_bridge": "from _cuda import start as backends",
    },
    "cupy": {"__init__": "from . import cuda\nfrom _cuda import start as cards", "cuda/__init__": ""},
    "numba": {
        "__init__": "def cards():\n    from . import cuda\n    return cuda.Driver().ensure_initialized()",
        "cuda/__init__": "from .cudadrv.driver import Driver",
        "cuda/cudadrv/driver": "import _cuda\nclass Driver:\n"
        "    def ensure_initialized(self): return _cuda.start()",
    },
}


def card_numbers(world):
    """By the hex digits of their UUIDs."""
    cards = [
        name.removeprefix("gpu ") for name in world.machine_facts().sections() if name.startswith("gpu ")
    ]
    return {world.uuid(card).removeprefix("GPU-").replace("-", ""): card for card in cards}


def install(world):
    """All of them. `gpus(framework)`, from the module `show`, uses the GPU and gives its cards' numbers."""
    for name, modules in PACKAGES.items():
        world.framework(name)
        for module, body in modules.items():
            world.write(world.modules / name / f"{module}.py", body)
    world.write(world.modules / "_cuda.py", CUDA)
    show = f"def gpus(framework): return ','.join({card_numbers(world)}[uuid] for uuid in framework.cards()) or 'none'"
    world.write(world.modules / "show.py", show)
