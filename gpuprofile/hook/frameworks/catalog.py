"""The frameworks and launchers that are watched, one row each. The warm path's WATCHED has their names.

A *seam* is a function that runs before CUDA starts, written `module:function`. `module:*` stands for
fetching any function or class from a compiled package, whose own calls pass through no Python.
`module:Class()` stands for making an object of a compiled class.
"""

from __future__ import annotations

import os
import re
import sys
from importlib.util import find_spec
from typing import Callable, Sequence

from ..values import Value


class CpuBuild(Value):
    """Tells a CPU-only build: the file or folder `path`, from the package's folder, lacks `gpu_sign`."""

    path: str
    gpu_sign: bytes  # a regular expression
    plugins: Sequence[str] = ()  # importable modules that would give it a GPU after all


class Framework(Value):
    first_use: Sequence[str] = ()  # seams, the main one first. With none, the import counts as the first use
    other_uses: Sequence[str] = ()  # seams that open a card past those, and that a version may lack
    opens: Sequence[str] = ()  # those of the first that do more than count the cards, if not all do
    cpu_builds: Sequence[CpuBuild] = ()
    is_told_cpu: Callable[[], bool] | None = None  # by the program, through the framework's own setting
    imports_without_cuda: bool = False  # so the cards can be checked meanwhile
    everyday_name: bool = False  # a package of this name beside the script is the user's own
    add_on: bool = False  # it reaches the GPU through another framework, so only `require` looks at it
    runs_without_driver: bool = False  # it falls back on the CPU when libcuda has no functions


def _jax_is_told_cpu() -> bool:
    return getattr(getattr(sys.modules["jax"], "config", None), "jax_platforms", None) == "cpu"


def _native(library: str) -> list[CpuBuild]:
    """A wheel has the library in the package, and conda in the environment's `lib`."""
    return [CpuBuild(f"{folder}/{library}", rb"cudaMalloc|hipMalloc") for folder in ("lib", "../../..")]


FRAMEWORKS = {
    "torch": Framework(
        first_use=(
            "torch._C:_cuda_getDeviceCount",
            "torch._C:_cuda_init",
            "torch.cuda:_parse_visible_devices",
        ),
        other_uses=(
            "torch:Tensor.pin_memory",
            "torch:_pin_memory",
            "torch:Stream()",
            "torch:Event()",
            "torch.cuda:Stream.__new__",
        ),
        opens=("torch._C:_cuda_init",),
        cpu_builds=[CpuBuild("version.py", rb"(?m)^(cuda|hip|xpu)\b.*= *['\"]")],
        imports_without_cuda=True,
        runs_without_driver=True,
    ),
    "tensorflow": Framework(
        first_use=(
            "tensorflow.python.eager.context:Context._initialize_physical_devices",
            "tensorflow.python.client.session:BaseSession.__init__",
            "tensorflow.python.client.device_lib:list_local_devices",
            "tensorflow.python.training.server_lib:Server.__init__",
        ),
        cpu_builds=[
            CpuBuild("python/platform/build_info.py", rb"is_(cuda|rocm)_build\W+True", ["tensorflow-plugins"])
        ],
        runs_without_driver=True,
    ),
    "jax": Framework(
        first_use=("jax._src.xla_bridge:backends",),
        cpu_builds=[CpuBuild("../jaxlib", rb"(?m)^(cuda|rocm)$", ["jax_plugins"])],
        is_told_cpu=_jax_is_told_cpu,
        runs_without_driver=True,
    ),
    "cupy": Framework(first_use=("cupy.cuda:*", "cupy:*"), runs_without_driver=True),
    "numba.cuda": Framework(first_use=("numba.cuda.cudadrv.driver:Driver.ensure_initialized",)),
    "cuda.bindings": Framework(first_use=("cuda.bindings.driver:*", "cuda.bindings.runtime:*")),
    "xgboost": Framework(cpu_builds=_native("libxgboost.so"), runs_without_driver=True),
    "lightgbm": Framework(cpu_builds=_native("lib_lightgbm.so")),
    "catboost": Framework(),
    "faiss": Framework(cpu_builds=[CpuBuild("swigfaiss.py", rb"class StandardGpuResources")]),
    "onnxruntime": Framework(
        cpu_builds=[CpuBuild("capi", rb"providers_(cuda|tensorrt|rocm|migraphx|openvino)")]
    ),
    "paddle": Framework(
        cpu_builds=[CpuBuild("version/__init__.py", rb"(cuda|rocm)_version *= *'\d")], everyday_name=True
    ),
    # Versions with no ggml-cpu have all their backends in one library.
    "llama_cpp": Framework(
        cpu_builds=[CpuBuild("lib", rb"(?s)ggml-(cuda|hip|sycl|vulkan)|\A(?!.*ggml-cpu)")]
    ),
    "warp": Framework(everyday_name=True),
    "taichi": Framework(everyday_name=True),
    "mxnet": Framework(),
    "pycuda": Framework(),
    "cuda.core": Framework(),
    "tensorrt": Framework(),
    "cudf": Framework(),
    "rmm": Framework(),
    "dask_cuda": Framework(),
    "vllm": Framework(),
    "ctranslate2": Framework(),
    "bitsandbytes": Framework(add_on=True),
    "flash_attn": Framework(add_on=True),
    "xformers": Framework(add_on=True),
}

# Importing these asks whether there is a GPU, only to print a warning: `pip wheel` must not queue for that.
# The variables make the framework answer without starting CUDA.
ONLY_ASKING = {"torch.utils.cpp_extension": {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}}

# Launchers hold the choice when they are imported.
LAUNCHERS = ("ray", "accelerate", "deepspeed", "mpi4py")

# Where a launcher begins to hand its cards out to ranks: a first use, so that one pick serves them all.
# Lightning needs none, since it counts the cards first.
LAUNCHES = (
    "torch.distributed.launcher.api:launch_agent",
    "torch.multiprocessing.spawn:start_processes",
    "torch.multiprocessing:start_processes",
    "accelerate.commands.launch:_validate_launch_command",
    "deepspeed.launcher.runner:main",
    "ray._private.node:Node.__init__",
)

# So do these, in which making an object of this class starts a pool's worker.
POOLS = {
    "multiprocessing.popen_fork": "Popen",
    "multiprocessing.popen_forkserver": "Popen",
    "multiprocessing.popen_spawn_posix": "Popen",
    "multiprocessing.popen_spawn_win32": "Popen",
    "joblib.externals.loky.backend.popen_loky_posix": "Popen",
    "joblib.externals.loky.backend.popen_loky_win32": "Popen",
    "execnet.gateway_io": "Popen2IOMaster",  # for pytest-xdist, whose own modules pytest loads past our finder
}

KERNEL = "ipykernel.zmqshell"
COVERAGE = "coverage.inorout"


class Package:
    """A framework as it is installed, judged by its files before any of it runs."""

    def __init__(self, name: str, module: object) -> None:
        self.name = name
        self.row = FRAMEWORKS[name]
        self.file: str = getattr(module, "__file__", None) or ""
        self.folder: str = next(iter(getattr(module, "__path__", ())), "")

    def is_users_own(self) -> bool:
        """No framework is a single file, as a game's paddle.py is."""
        if not self.folder:
            return "." not in self.name
        return self.row.everyday_name and os.path.dirname(self.folder) == os.path.abspath(sys.path[0])

    def is_cpu_only(self) -> bool:
        """False where there is no telling: a needless claim is better than a card used with none."""
        for build in self.row.cpu_builds:
            has_gpu = _shows(os.path.join(self.folder, build.path), build.gpu_sign)
            if has_gpu is not None:
                return not (has_gpu or any(map(find_spec, build.plugins)))
        named_for_cpu = rf"(?m)^{self.name}(_cpu-.*|-.*\+cpu.*)\.dist-info$"
        return bool(_shows(os.path.dirname(self.folder), named_for_cpu.encode()))

    def shows_first_use(self) -> bool:
        """Whether this version seems to have the main seam: its module is there, or the package names it."""
        if not self.row.first_use:
            return False
        module, _, function = self.row.first_use[0].partition(":")
        folder, stem = os.path.split(os.path.join(self.folder, *module[len(self.name) + 1 :].split(".")))
        if os.path.isdir(folder) and any(file.partition(".")[0] == stem for file in os.listdir(folder)):
            return True
        return function != "*" and _shows(self.file, function.rpartition(".")[2].encode()) is True


def _shows(path: str, sign: bytes) -> bool | None:
    """Whether a file's content or a folder's listing matches. None where there is no telling."""
    import mmap

    try:
        if os.path.isdir(path):
            return bool(re.search(sign, b"\n".join(os.listdir(os.fsencode(path)))))
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return bool(re.search(sign, content))
    except (OSError, ValueError):
        return None
