"""The frameworks that an interpreter would import."""

from collections.abc import Iterable

from gpuprofile.doctor.collect import jax, tensorflow, torch
from gpuprofile.doctor.collect.packages import Packages
from gpuprofile.doctor.facts import Build

READERS = {"tensorflow": tensorflow.read_build, "torch": torch.read_build, "jax": jax.read_build}


def read_builds(packages: Packages, frameworks: Iterable[str] = tuple(READERS)) -> tuple[Build, ...]:
    found = packages.anywhere(r"nvidia_(?:cudnn|cuda_runtime)_cu\d+")
    nvidias = {name: entry.version for name, entry in found.items()}
    builds = (READERS[name](packages) for name in frameworks if name in READERS)
    return tuple(build._replace(distributions=build.distributions | nvidias) for build in builds if build)
