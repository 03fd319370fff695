"""A distribution's binaries: what each needs of NVIDIA and of PyTorch, and which of them it always loads."""

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpuprofile.doctor.collect import elf, pe
from gpuprofile.doctor.collect.packages import Distribution
from gpuprofile.hardware.sysfs import listing, read

# The parts of CUDA, and cuDNN. The driver's library is checked with the driver.
NVIDIAS = re.compile(
    r"(?:lib)?(cudart|cublasLt|cublas|cufft|curand|cusolver|cusparse|cupti|cudnn|nccl|nvrtc|nvJitLink|nvjpeg|npp"
    r"|nvToolsExt|nvvm)(?:[a-z_]*(?:64_[\d_]+\.dll|\.so[.\d]*)$)"
)
_CUDA = re.compile(
    r"libcuda\.so|nvcuda\.dll|lib(?:torch|c10)_cuda|(?:torch|c10)_cuda\.dll|libcu(?:dart|blas|dnn)"
)
_ROCM = re.compile(r"(?:lib)?(?:amdhip64|hipblas|rocblas|torch_hip|c10_hip)")
_TORCH = re.compile(r"(?:lib)?(?:torch(?:_cpu|_python|_cuda|_hip)?|c10(?:_cuda|_hip)?)\.(?:so|dll)")
TORCH_SYMBOL = re.compile(r"_Z(?:T[VIS])?NK?(?:3c10|2at|5torch|6caffe2)|aoti_torch_")
_ENDING = re.compile(r"\.(?:so(?:\.\d+)*|dll|pyd|dylib)$")
_RECORDED = re.compile(r"\.(?:so[.\d]*|dll|pyd|dylib),[^,\n]*,(\d*)")
# At the start of a line, and so outside any `try`, `if` or function.
_IMPORT = re.compile(r"(?m)^(?:from[ \t]+(\.*)([\w.]*)[ \t]+)?import[ \t]+(\([^)]*\)|.*)")
_LOADS = r"(?m)^{indent}\w.*(?:CDLL|LoadLibrary|load_library)\(.*"
_MOST_MODULES = 80


class Binary(NamedTuple):
    name: str  # its path within site-packages
    path: str
    links: elf.Links | None = None  # None if it is not this system's, or not whole
    is_damaged: bool = False

    @property
    def needed(self) -> tuple[str, ...]:
        return self.links.needed if self.links else ()

    @property
    def module(self) -> str:
        """`fancy/_C` for `fancy/_C.abi3.so`."""
        return re.sub(r"\.[^/]*$", "", self.name)

    @property
    def links_cuda(self) -> bool:
        return any(NVIDIAS.match(name) or _CUDA.match(name) for name in self.needed)

    @property
    def links_rocm(self) -> bool:
        return any(map(_ROCM.match, self.needed))

    @property
    def links_torch(self) -> bool:
        return any(map(_TORCH.match, self.needed))

    def torch_symbols(self) -> list[str]:
        with contextlib.suppress(*elf.DAMAGE), elf.mapped(self.path) as data:
            return list(filter(TORCH_SYMBOL.match, elf.Elf(data).undefined()))
        return []

    def symbol_names(self) -> bytes:
        with contextlib.suppress(*elf.DAMAGE), elf.mapped(self.path) as data:
            return elf.Elf(data).names()
        return b""

    def cuda_code(self) -> tuple[str, ...] | None:
        with contextlib.suppress(*elf.DAMAGE), elf.mapped(self.path) as data:
            return elf.Elf(data).cuda_code()
        return None


def read_binary(site: str, name: str, on_windows: bool) -> Binary:
    path, is_native = os.path.join(site, name), False
    try:
        with elf.mapped(path) as data:
            is_native = data[:6].startswith(pe.MAGIC if on_windows else elf.MAGIC)
            if is_native and on_windows:
                return Binary(name, path, elf.Links(pe.imported_libraries(data)))
            return Binary(name, path, elf.Elf(data).links(os.path.dirname(path)))
    except elf.DAMAGE:
        return Binary(name, path, is_damaged=is_native)


def recorded_sizes(distribution: Distribution) -> dict[str, int | None] | None:
    """The binaries in its RECORD, or None if it has none."""
    record = read(os.path.join(distribution.folder, "RECORD"), 1 << 24)
    if not record:
        return None
    sizes = {}
    for match in _RECORDED.finditer(record):
        line = record[record.rfind("\n", 0, match.start()) + 1 : match.end()]
        sizes[line.rsplit(",", 2)[0]] = int(match[1][:20]) if match[1] else None
    return sizes


def unrecorded(site: str, entries: Iterable[str]) -> Iterator[str]:
    """The binaries among and under these entries of a site."""
    for entry in entries:
        names = [entry]
        for folder, _, files in os.walk(os.path.join(site, entry)):
            names += [
                os.path.relpath(os.path.join(folder, file), site).replace(os.sep, "/") for file in files
            ]
        yield from filter(_ENDING.search, names)


def roots(binaries: Sequence[Binary]) -> list[Binary]:
    """Those that no other of them links, and that Python or ctypes must therefore load."""
    linked = {name for binary in binaries for name in binary.needed}
    return [binary for binary in binaries if os.path.basename(binary.name) not in linked]


def with_linked(first: Iterable[Binary], binaries: Sequence[Binary]) -> list[Binary]:
    """These, and all that they link among the distribution's own."""
    by_name = {os.path.basename(binary.name): binary for binary in binaries}
    found = list(first)
    for binary in found:
        found += [
            by_name[n] for n in dict.fromkeys(binary.needed) if n in by_name and by_name[n] not in found
        ]
    return found


def unresolved(binaries: Sequence[Binary], torch_folder: str) -> tuple[str, ...]:
    """The first binary that names symbols of PyTorch's which are nowhere, and the first of those."""
    for binary in binaries:
        wanted = binary.torch_symbols()
        tables, known = _torch_symbols(torch_folder) if wanted else ([], set())
        absent = [name for name in wanted if name.encode() not in known] if tables else []
        tables = [*tables, *(other.symbol_names() for other in binaries if absent and other != binary)]
        # A linker may keep one name as the end of another.
        lacking = (name for name in absent if not any(name.encode() + b"\0" in table for table in tables))
        if name := next(lacking, None):
            return os.path.basename(binary.name), name
    return ()


@functools.cache
def _torch_symbols(folder: str) -> tuple[list[bytes], set[bytes]]:
    """Nothing if a library is damaged, since any symbol may then be in it."""
    names = [f"lib/{name}" for name in listing(f"{folder}/lib") if name.startswith(("libtorch", "libc10"))]
    libraries = [read_binary(folder, name, on_windows=False) for name in names]
    if any(library.is_damaged for library in libraries):
        return [], set()
    tables = [library.symbol_names() for library in libraries if library.links]
    return tables, set(b"".join(tables).split(b"\0"))


class Start(NamedTuple):
    """What importing a package does, as far as its unconditional imports show."""

    modules: set[str]  # as paths, such as `fancy/_C`
    source: str

    @property
    def finds_libraries(self) -> bool:
        """Whether it seems to load NVIDIA's libraries by their paths, before the loader is asked."""
        return bool(re.search(r"""["']nvidia["'/]|\bnvidia\.cu|pathfinder|\.load_library\(\)""", self.source))

    def always_loads(self, binary: Binary) -> bool:
        lines = re.findall(_LOADS.format(indent=""), self.source)
        return binary.module in self.modules or any(os.path.basename(binary.module) in line for line in lines)

    def may_do_without(self, binary: Binary) -> bool:
        """Whether it loads that, or some library, under a condition or in a `try`."""
        named = rf"(?m)^[ \t]+(?:from|import)[ \t].*\b{re.escape(os.path.basename(binary.module))}\b"
        return bool(re.search(named, self.source) or re.search(_LOADS.format(indent="[ \t]+"), self.source))


def start_of(site: str, package: str) -> Start:
    modules = [package]
    sources: list[str] = []
    for module in modules:
        if module.partition("/")[0] != package or len(sources) == _MOST_MODULES:
            continue
        whole = read(os.path.join(site, module, "__init__.py"))
        source = read(os.path.join(site, f"{module}.py")) if whole is None else whole
        if not source:
            continue
        sources.append(source)
        for dots, origin, names in _IMPORT.findall(source):
            parts = module.split("/")
            base = parts[: len(parts) - len(dots) + (whole is not None)] if dots else []
            base += filter(None, origin.split("."))
            for name in re.findall(r"(?:^|[(,])\s*([\w.]+)", names) or [""]:
                full = [*base, *filter(None, name.split("."))]
                reached = ("/".join(full[:length]) for length in range(1, len(full) + 1))
                modules += [m for m in reached if m not in modules and (full[0] == package or "/" not in m)]
    return Start(set(modules), "\n".join(sources))
