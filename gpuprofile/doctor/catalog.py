"""The GPU packages that doctor knows by name: the rows of `data/packages.toml`."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from gpuprofile.system.toml import parse_toml


class KnownPackage(NamedTuple):
    """Patterns are regular expressions, and a span of versions is written `1.19-1.26`."""

    title: str
    distributions: str = ""  # a pattern of those that install into its folder; by default, its own name
    has_parts: bool = False  # several of those are installed together, and are no rivals
    built_on: str | None = None  # the framework that it imports first, and whose libraries it then shares
    used_by: Sequence[str] = ()  # the libraries that compute through it
    plugins: Mapping[str, dict[str, str]] = {}  # for each release of one, the span that it serves
    probe: str = ""  # by default, it is only imported

    # What it is built for.
    signs: Mapping[str, str] = {}  # for each backend, a pattern of the binary that brings it
    has_cpu_build: bool = False  # binaries without GPU code mean a CPU build, as they do with `signs`
    cpu_only: str = ""  # a pattern of the distributions that have none
    conda_library: str = ""  # a pattern of its binaries in the `lib` of a conda environment
    native: str = ""  # what names its engine in a native program
    main: str = ""  # a pattern of the binaries that it cannot do without; by default, all
    cudas: Mapping[str, str] = {}  # for each CUDA, the span of its releases on PyPI
    oldest_capability: Mapping[str, str] = {}  # for each, a span; its binaries' own list beats it
    oldest_macos: Mapping[str, str] = {}  # for each, a span that needs it for Apple's GPU
    overreaches: Mapping[str, str] = {}  # in `versions`, a `part` takes cards `from` a capability, and fails
    compiles: bool = False  # it makes or picks kernels as it runs, so its binaries name no cards
    links_ptx_with: str = ""  # without one of these distributions, it hands its toolkit's PTX to the driver

    # How it finds NVIDIA's libraries.
    loads: Sequence[str] = ()  # the parts of CUDA that it opens as it runs
    links: str = ""  # a pattern of its own libraries, which come apart from it
    searches_from: str | None = None  # the release that looks in pip's folders and the toolkit's by itself
    preload: str = ""  # its function that loads pip's
    stands_alone: bool = False  # it never imports a framework, which would load them for it

    # Whether the GPU is wanted of it.
    mostly_cpu: str = ""  # a pattern of the distributions that people install with no GPU in mind
    asks: str = ""  # a pattern of what a script writes to get the GPU
    asks_for_cuda: str = ""  # of what its OpenCL build cannot serve, if it has such a build

    # How to get a GPU build.
    install: str = ""  # pip's name; `{cuda}` is the major version
    source: str = ""  # the advice, if PyPI alone does not serve
    cmake: Mapping[str, str] = {}  # for each vendor, the flag, if it must be compiled
    cmake_from: str = "0"  # the first release that knows those flags
    conda: str = ""  # conda-forge's spelling; `{version}` is the installed one
    released_with_torch: bool = False  # each release is built for one PyTorch
    checks_minor: str = ""  # the span that refuses to load unless its CUDA's minor version is PyTorch's too
    cpu_build_serves: bool = False  # beside a GPU build of PyTorch, which does the computing
    only_on_pypi: bool = False  # PyTorch's indexes, one a CUDA, do not have it


def table(name: str) -> dict[str, Any]:
    with open(os.path.join(os.path.dirname(__file__), "data", f"{name}.toml"), encoding="utf-8") as file:
        return parse_toml(file.read())


PACKAGES = {name: KnownPackage(**row) for name, row in table("packages").items()}


def package(name: str) -> KnownPackage:
    """An empty row for one that is not known."""
    return PACKAGES.get(name) or KnownPackage(name)


def with_used(imports: Collection[str]) -> tuple[str, ...]:
    """A script's imports, and the packages that those compute through."""
    used = (name for name, row in PACKAGES.items() if any(user in imports for user in row.used_by))
    return tuple(dict.fromkeys([*imports, *used]))


def asked_in(source: str) -> tuple[str, ...]:
    """The packages whose GPU a script asks for, `NAME.cuda` if OpenCL will not do, and the preloading that it calls."""
    asked = [name for name, row in PACKAGES.items() if row.asks and re.search(row.asks, source)]
    asked += [f"{name}.cuda" for name in asked if re.search(PACKAGES[name].asks_for_cuda or "(?!)", source)]
    return (*asked, *(row.preload for row in PACKAGES.values() if row.preload and row.preload in source))
