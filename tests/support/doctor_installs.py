"""Writes the files that doctor reads of a framework, laid out as the published wheels lay them out."""

from pathlib import Path

CUDA_LIBRARIES = {
    "8.0": "cudart.so.8.0 cublas.so.8.0 cufft.so.8.0 curand.so.8.0 cusolver.so.8.0 cusparse.so.8.0",
    "9.0": "cudart.so.9.0 cublas.so.9.0 cufft.so.9.0 curand.so.9.0 cusolver.so.9.0 cusparse.so.9.0",
    "10.0": "cudart.so.10.0 cublas.so.10.0 cufft.so.10.0 curand.so.10.0 cusolver.so.10.0 cusparse.so.10.0",
    "10.1": "cudart.so.10.1 cublas.so.10 cufft.so.10 curand.so.10 cusolver.so.10 cusparse.so.10",
    "11": "cudart.so.11.0 cublas.so.11 cublasLt.so.11 cufft.so.10 curand.so.10 cusolver.so.11 cusparse.so.11",
    "12": "cudart.so.12 cublas.so.12 cublasLt.so.12 cufft.so.11 curand.so.10 cusolver.so.11 cusparse.so.12",
}


def put(path, content=""):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def distribution(site, name, version, files=(), requires=()):
    folder = site / f"{name.replace('-', '_')}-{version}.dist-info"
    put(folder / "METADATA", "".join(f"Requires-Dist: {line}\n" for line in requires))
    put(folder / "RECORD", "".join(f"{file},,\n" for file in files))
    return folder


def torch(site, version, cuda=None, code="", hip=None, xpu=None):
    """`code` is the list of compute capabilities, such as `75 80`."""
    stated = f"__version__ = {version!r}\ncuda: Optional[str] = {cuda!r}\nhip = {hip!r}\nxpu = {xpu!r}\n"
    listed = "\0sm_\0" + " ".join(f"sm_{number}" for number in code.split()) + "\0"
    files = {
        "torch/__init__.py": "",
        "torch/version.py": stated,
        "torch/lib/libtorch_python.so": listed,
        "torch/lib/torch_python.dll": listed,
    }
    for name, content in files.items():
        put(site / name, content)
    distribution(site, "torch", version, files)


def tensorflow(site, version, cuda=None, cudnn=None, name="tensorflow"):
    """The compute capabilities are left to the table."""
    info = {"is_cuda_build": bool(cuda), "cuda_version": cuda, "cudnn_version": cudnn}
    stated = f"import collections\nbuild_info = collections.OrderedDict({list(info.items())})\n"
    if version.startswith("1."):
        stated = f"is_cuda_build = {bool(cuda)}\n"
    files = {"tensorflow/__init__.py": "", "tensorflow/python/platform/build_info.py": stated}
    for file, content in files.items():
        put(site / file, content)
    distribution(site, name, version, files)


def jax(site, version, jaxlib=None, plugin=None):
    put(site / "jax/__init__.py")
    put(site / "jax/version.py", f"_minimum_jaxlib_version = {version!r}\n")
    put(site / "jaxlib/version.py")
    distribution(site, "jax", version)
    distribution(site, "jaxlib", jaxlib or version)
    if plugin:
        distribution(site, "jax-cuda12-plugin", plugin, requires=["nvidia-cudnn-cu12<10.0,>=9.8"])
        distribution(site, "jax-cuda12-pjrt", plugin)


def toolkit(root, cuda, cudnn=None, windows=False):
    """The folder with a CUDA toolkit's libraries. `cudnn` is a whole version, such as `8.6.0`."""
    folder = root / ("bin" if windows else "lib")
    for name in CUDA_LIBRARIES[cuda].split() + ([f"cudnn.so.{cudnn.split('.')[0]}"] if cudnn else []):
        part, _, suffix = name.partition(".so.")
        put(folder / (f"{part}64_{suffix.replace('.', '')}.dll" if windows else f"lib{name}"))
    if cudnn:
        parts = zip(("MAJOR", "MINOR", "PATCHLEVEL"), cudnn.split("."), strict=True)
        put(root / "include/cudnn_version.h", "".join(f"#define CUDNN_{part} {n}\n" for part, n in parts))
    put(root / "bin/ptxas")
    put(root / "nvvm/libdevice/libdevice.10.bc")
    return folder


def pip_libraries(site, cudnn):
    """What `[and-cuda]` and `[cuda12]` bring."""
    put(toolkit(site / "nvidia/all", "12", cudnn) / "libcupti.so.12")
    distribution(site, "nvidia-cudnn-cu12", cudnn)
