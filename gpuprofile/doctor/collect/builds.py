"""The frameworks that an interpreter would import."""

from collections.abc import Collection

from gpuprofile.doctor.collect import jax, tensorflow, torch
from gpuprofile.doctor.collect.packages import Packages
from gpuprofile.doctor.facts import TITLES, Build
from gpuprofile.doctor.tables import RELEASES

READERS = {"tensorflow": tensorflow.read_build, "torch": torch.read_build, "jax": jax.read_build}


def read_builds(packages: Packages, frameworks: Collection[str] = tuple(READERS)) -> tuple[Build, ...]:
    found = packages.anywhere(r"nvidia_(?:cudnn|cuda_runtime)_cu\d+")
    nvidias = {name: entry.version for name, entry in found.items()}
    located = (packages.locate(n, RELEASES[n]["distributions"]) for n in TITLES if n in frameworks)
    builds = (READERS[build.framework](build, own, packages) for build, own in filter(None, located))
    return tuple(build._replace(distributions=build.distributions | nvidias) for build in builds)
