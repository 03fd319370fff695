"""The compatibility tables in `data/`, and the arithmetic of versions and compute capabilities."""

import functools
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from packaging.version import Version

from gpuprofile.doctor.facts import Build, Framework

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Numbers = tuple[int, ...]
Fit = Literal["runs", "ptx", "too-old", "too-new"]


@functools.cache
def table(name: Literal["cuda", "releases"]) -> dict[str, Any]:
    with open(os.path.join(os.path.dirname(__file__), "data", f"{name}.toml"), "rb") as file:
        return tomllib.load(file)


@functools.cache
def numbers(version: str | None) -> Numbers:
    """`(2, 8, 0)` for `2.8.0+cu128`, and `()` for what is not a version."""
    try:
        return Version(version or "").release
    except ValueError:
        return ()


def dotted(version: Sequence[int]) -> str:
    return ".".join(map(str, version))


def major_of(version: str | None) -> str:
    """`12` for `12.5.1`, and "" for what is not a version."""
    return dotted(numbers(version)[:1])


def within(version: Numbers, span: str) -> bool:
    """Whether the version is in `2.5-2.11`, patch releases included."""
    first, last = map(numbers, span.split("-"))
    return first <= version and version[: len(last)] <= last


def _for_cuda(section: str, cuda: str | None) -> Any:
    rows, version = table("cuda")[section], numbers(cuda)
    return rows.get(dotted(version[:2])) or rows.get(dotted(version[:1]))


def driver_floor(cuda: str | None, on_windows: bool) -> str | None:
    row = _for_cuda("driver_floor", cuda)
    return str(row["windows" if on_windows else "linux"]) if row else None


def ptx_branch(cuda: str | None) -> int | None:
    branch: int | None = _for_cuda("ptx_branch", cuda)
    return branch


def _suffix(part: str, cuda: str | None) -> str | None:
    """`11` for cusolver under CUDA 12."""
    version = numbers(cuda)[:2]
    if len(version) == 2 and version <= (10, 0):
        return None if part == "cublasLt" else dotted(version)
    suffix: str | None = (_for_cuda("suffixes", cuda) or {}).get(part)
    return suffix


def suffixes_of(parts: Iterable[str], cuda: str | None, cudnn: str | None) -> dict[str, str | None]:
    """For these parts of CUDA, and for cuDNN."""
    return {**{part: _suffix(part, cuda) for part in parts}, "cudnn": major_of(cudnn)}


def library_name(part: str, suffix: str, on_windows: bool) -> str:
    """`libcudart.so.11.0`, or `cudart64_110.dll`."""
    return f"{part}64_{suffix.replace('.', '')}.dll" if on_windows else f"lib{part}.so.{suffix}"


def oldest_capability() -> Numbers:
    return numbers(table("cuda")["cards"]["oldest_for_frameworks"])


def newest_capability() -> Numbers:
    return numbers(table("cuda")["cards"]["newest"])


def first_narrow_cudnn() -> str:
    """The first cuDNN that leaves out the older families."""
    return str(table("cuda")["cudnn_floor"]["from"])


def cudnn_drops(cudnn: str | None, capability: Numbers) -> bool:
    floor = numbers(table("cuda")["cudnn_floor"]["capability"])
    return numbers(cudnn) >= numbers(first_narrow_cudnn()) and capability < floor


def has_gpu_on_windows(framework: Framework, version: str | None) -> bool:
    if framework == "tensorflow":
        return numbers(version)[:2] <= numbers(table("releases")["tensorflow"]["last_on_windows"])
    return framework == "torch"


def has_cuda_extra(tensorflow: str | None) -> bool:
    return numbers(tensorflow) >= numbers(table("releases")["tensorflow"]["and_cuda_extra"])


class Family(NamedTuple):
    name: str
    chip: str | None = None
    first_cuda: str | None = None
    last_cuda: str | None = None
    last_driver: int | None = None
    open_module_only: bool = False


def _families() -> list[tuple[Numbers, Family]]:
    return [
        (numbers(row["from"]), Family(**{key: value for key, value in row.items() if key != "from"}))
        for row in table("cuda")["cards"]["families"]
    ]


def family_of(capability: Numbers) -> Family:
    return next((family for start, family in reversed(_families()) if start <= capability), Family("early"))


def family_of_chip(name: str | None) -> Family | None:
    """From the PCI database's name, such as `GK208B [GeForce GT 710]`: all there is without a driver."""
    return next((f for _, f in _families() if f.chip and re.match(rf"{f.chip}\d", name or "")), None)


def architectures(code: str) -> tuple[str, ...]:
    """`sm_80 sm_90 compute_90` for the table's `80 90+`."""
    words = code.split()
    machine_code = [f"sm_{word.rstrip('+')}" for word in words]
    return (*machine_code, *(f"compute_{word[:-1]}" for word in words if word.endswith("+")))


def fit(built_for: Sequence[str], capability: Numbers) -> Fit:
    """Machine code serves later minor versions of its major; PTX is compiled for anything later."""
    jetson = {numbers(part) for part in table("cuda")["cards"]["jetson"]}
    has_ptx = has_later = False
    for word in built_for:
        if match := re.fullmatch(r"(sm|compute)_([0-9]{1,3})([0-9])([af]?)", word):
            target = (int(match[2]), int(match[3]))
            serves = target == capability if match[4] == "a" else target <= capability
            same_kind = target == capability or not jetson & {target, capability}
            if serves and match[1] == "sm" and target[0] == capability[0] and same_kind:
                return "runs"
            has_ptx = has_ptx or (serves and match[1] == "compute")
            has_later = has_later or target > capability
    if has_ptx:
        return "runs" if has_later else "ptx"
    return "too-old" if has_later else "too-new"


def support(built_for: Sequence[str], cuda: str | None, capability: Numbers) -> Fit | None:
    """As `fit`, but CUDA's own libraries must run on the card too. None if it is not known."""
    family, version = family_of(capability), numbers(cuda)[:2]
    if version and family.last_cuda and version > numbers(family.last_cuda):
        return "too-old"
    if version and version[:1] < numbers(family.first_cuda)[:1]:
        return "too-new"
    return fit(built_for, capability) if built_for else None


class Release(NamedTuple):
    """A published GPU build."""

    versions: str
    cuda: str
    code: str
    cudnn: str | None = None
    oldest_cuda: str | None = None
    takes_newest_cudnn: bool = False


def releases(framework: Framework) -> list[Release]:
    return [Release(**row) for row in table("releases")[framework]["builds"]]


def release_of(build: Build) -> Release | None:
    """The table's row for an installed build. conda builds its own, so the table says nothing of them."""
    cuda = numbers(build.cuda)[:2]
    rows = [] if build.from_conda else releases(build.framework)
    rows = [row for row in rows if within(numbers(build.version), row.versions)]
    for row in rows:
        same_cuda = within(cuda, f"{row.oldest_cuda or row.cuda}-{row.cuda}")
        is_the_only_one = build.framework == "tensorflow" or (len(rows) == 1 and not row.oldest_cuda)
        if same_cuda or (not cuda and is_the_only_one):
            return row
    return None


def _tagged(build: Build) -> Build:
    """A version's local tag, as in `2.1.0+cu121`, names the CUDA of a build that states none."""
    tag = re.search(r"\+(?:cu([0-9]{1,2})([0-9])|cuda([0-9]{1,2}))(?![0-9])", build.version or "")
    if not tag or build.backend not in (None, "cuda"):
        return build
    return build._replace(backend="cuda", cuda=build.cuda or tag[3] or f"{tag[1]}.{tag[2]}")


def completed(build: Build) -> Build:
    """The build, with the table's CUDA and cuDNN where its own files name none, or only a major version."""
    build = _tagged(build)
    row = release_of(build) if build.backend == "cuda" else None
    if row is None:
        return build
    own = numbers(build.cudnn)
    table_knows_more = len(own) < 2 and own == numbers(row.cudnn)[: len(own)]
    return build._replace(cuda=build.cuda or row.cuda, cudnn=row.cudnn if table_knows_more else build.cudnn)
