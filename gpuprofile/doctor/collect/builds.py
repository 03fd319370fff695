"""The GPU packages that an interpreter would import."""

import contextlib
import glob
from collections.abc import Collection

from gpuprofile.doctor.catalog import package
from gpuprofile.doctor.collect import jax, tensorflow, torch
from gpuprofile.doctor.collect.elf import mapped
from gpuprofile.doctor.collect.packages import Packages
from gpuprofile.doctor.facts import TITLES, Build

READERS = {"tensorflow": tensorflow.read_build, "torch": torch.read_build, "jax": jax.read_build}
_INTEL_MACH_O = bytes.fromhex("cffaedfe07000001")


def read_builds(packages: Packages, only: Collection[str] | None = None) -> tuple[Build, ...]:
    """With `only`, those of these import names, and PyTorch if one of them may extend it."""
    wants_others = only is None or not set(only) <= TITLES.keys()
    wanted = [name for name in READERS if only is None or name in only or (wants_others and name == "torch")]
    located = filter(None, (packages.locate(name, package(name).distributions or name) for name in wanted))
    builds = [_with_companions(READERS[b.framework](b, own, packages), packages) for b, own in located]
    if wants_others:
        from gpuprofile.doctor.collect.binaries import Torch
        from gpuprofile.doctor.collect.others import read_others

        builds += read_others(
            packages, Torch(next((b for b in builds if b.framework == "torch"), None)), only
        )
    if packages.loader.on_macos:
        return tuple(build._replace(for_intel_macs=_is_for_intel_macs(build)) for build in builds)
    return tuple(builds)


def _is_for_intel_macs(build: Build) -> bool:
    """By its first binary. A universal one starts otherwise."""
    folder = glob.escape(build.folder) + ("lib" if build.framework == "jax" else "")
    patterns = (f"{folder}/{inner}*.{ending}" for inner in ("", "*/") for ending in ("so", "dylib"))
    path = next((path for pattern in patterns for path in glob.iglob(pattern)), "")
    with contextlib.suppress(OSError, ValueError), mapped(path) as data:
        return data[:8] == _INTEL_MACH_O
    return False


def _with_companions(build: Build, packages: Packages) -> Build:
    nvidias = packages.anywhere(r"nvidia_(?:cudnn|cuda_runtime)_cu\d+")
    plugins = packages.anywhere("|".join(package(build.framework).plugins).replace("-", "_"))
    return build._replace(
        distributions=build.distributions | {name: entry.version for name, entry in nvidias.items()},
        plugins={name: entry.version for name, entry in plugins.items()},
    )
