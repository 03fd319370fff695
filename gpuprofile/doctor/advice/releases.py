"""The newest build of a framework that a card and a driver can run, and how to install it."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuprofile.doctor import tables
from gpuprofile.doctor.advice.commands import in_turn, pip_install, pip_uninstall
from gpuprofile.doctor.facts import TITLES, Build, Facts, Framework
from gpuprofile.doctor.findings import USE_CPU, Remedy
from gpuprofile.doctor.tables import Numbers, Release, dotted, major_of, numbers


class Offer(NamedTuple):
    framework: Framework
    version: str
    pythons: str
    release: Release

    @property
    def title(self) -> str:
        return f"{TITLES[self.framework]} {self.version} for CUDA {self.release.cuda}"


def driver_runs(facts: Facts, cuda: str | None) -> bool:
    """True also where it is not known. A forward-compatible libcuda counts for the driver."""
    floor = numbers(tables.driver_floor(cuda, facts.host.has_windows_driver))
    versions = [facts.driver.version, *(library.version for library in facts.host.libcuda[:1])]
    supported = facts.driver.cuda or ()
    return not numbers(versions[0]) or max(map(numbers, versions)) >= floor or supported >= numbers(cuda)[:2]


def offers(facts: Facts, framework: Framework, capability: Numbers) -> list[Offer]:
    """The published builds that have code for the card, best first, whatever the driver."""
    if facts.host.processor != "x86_64":
        return []

    def rank(offer: Offer) -> tuple[object, ...]:
        cuda = numbers(offer.release.cuda)
        native = tables.fit(offer.release.code, capability) == "runs"
        # Among one version's builds: the newest CUDA that the driver names, else the oldest.
        named = cuda <= (facts.driver.cuda or ())
        nearest = [part if named else -part for part in cuda]
        return native, _takes_python(offer, facts), numbers(offer.version), named, nearest

    fitting = [
        Offer(framework, version, pythons, release)
        for release in tables.releases(framework)
        if tables.support(release.code, release.cuda, capability) in ("runs", "ptx")
        and not tables.cudnn_drops(release.cudnn, capability)
        for version, pythons in tables.RELEASES[framework]["pythons"].items()
        if tables.within(numbers(version), release.versions)
        and (facts.host.system != "windows" or tables.has_gpu_on_windows(framework, version))
    ]
    return sorted(fitting, key=rank, reverse=True)


def _takes_python(offer: Offer, facts: Facts) -> bool:
    """A Python that is newer than the table is taken to suit the newest release."""
    python, known = facts.python.version, tables.RELEASES[offer.framework]["pythons"]
    is_newest = offer.version == max(known, key=numbers)
    span = offer.pythons.partition("-")[0] + "-99" if is_newest else offer.pythons
    return python is None or tables.within(python, span)


def driver_needed(
    facts: Facts, code: Sequence[str], cuda: str | None, capability: Numbers | None
) -> str | None:
    """The version that the driver falls short of, if it does. PTX needs its toolkit's own branch."""
    branch, driver = tables.for_cuda("ptx_branch", cuda), numbers(facts.driver.version)
    if branch and capability and () < driver < (branch,) and tables.support(code, cuda, capability) == "ptx":
        return str(branch)
    return None if driver_runs(facts, cuda) else tables.driver_floor(cuda, facts.host.has_windows_driver)


def runnable(facts: Facts, framework: Framework, capability: Numbers) -> Offer | None:
    fitting = offers(facts, framework, capability)
    return next(
        (o for o in fitting if not driver_needed(facts, o.release.code, o.release.cuda, capability)), None
    )


def better_build(facts: Facts, build: Build, capability: Numbers | None) -> Remedy:
    title = TITLES[build.framework]
    if not capability or facts.host.processor != "x86_64" or capability > tables.NEWEST_CAPABILITY:
        return Remedy(f"which build suits this machine is not known: see {title}'s installation guide")
    fitting = offers(facts, build.framework, capability)
    if not fitting:
        return Remedy(f"no {title} build that doctor knows can use this card, so use the CPU", USE_CPU)
    offer = runnable(facts, build.framework, capability)
    if offer is None:
        floor = driver_needed(facts, fitting[0].release.code, fitting[0].release.cuda, capability)
        advice, command = install(facts, build, fitting[0], capability)
        return Remedy(f"upgrade the driver to {floor} or later, then {advice}", command)
    advice, command = install(facts, build, offer, capability)
    newest = max(numbers(other.release.cuda)[0] for other in fitting)
    if not driver_runs(facts, str(newest)):
        advice += f" (this driver is too old for CUDA {newest})"
    return Remedy(advice, command)


def install(facts: Facts, build: Build, offer: Offer, capability: Numbers) -> Remedy:
    advice, release = f"install {offer.title}", offer.release
    if offer.framework == "tensorflow" and not tables.has_cuda_extra(offer.version):
        advice += f", with that CUDA and cuDNN {release.cudnn}"
    elif offer.framework == "torch":
        advice += ", which needs no CUDA toolkit"
    if not _takes_python(offer, facts):
        advice += f", in a new environment with Python {offer.pythons.replace('-', ' to ')}"
        facts = facts._replace(python=facts.python._replace(executable="python"))
        build = Build(build.framework)
    elif build.from_conda:
        advice = f"remove conda's build, and {advice}"
    arguments = requirements(offer.framework, f"{offer.version}.*", release.cuda)
    if release.takes_newest_cudnn and tables.cudnn_drops(tables.FIRST_NARROW_CUDNN, capability):
        arguments.append(older_cudnn(release.cuda))
    upgrades = offer.framework != "torch" and "-gpu" not in arguments[0]
    in_place = upgrades and set(build.own_distributions) <= {"tensorflow", "jax", "jaxlib"}
    return Remedy(advice, pip_install(facts, *arguments) if in_place else replace(facts, build, arguments))


def replace(facts: Facts, build: Build, arguments: list[str]) -> str:
    """pip takes `torch+cpu` for `torch`, and leaves a folder's other owners alone, so all go first."""
    old = [] if build.from_conda else sorted(build.own_distributions)
    arguments = [*arguments, *(name for name in old if name in ("torchvision", "torchaudio"))]
    return in_turn(facts.host, *([pip_uninstall(facts, *old)] if old else []), pip_install(facts, *arguments))


def requirements(framework: Framework, version: str | None, cuda: str | None) -> list[str]:
    """pip's arguments for a CUDA build. `version` may end in `.*`."""
    public = (version or "").partition("+")[0]
    pin, release = f"=={public}" if public else "", public.removesuffix(".*")
    if framework == "torch":
        index = tables.RELEASES["torch"]["index"] + "cu" + dotted(numbers(cuda)[:2]).replace(".", "")
        return [f"torch{pin}", *(["--index-url", index] if cuda else [])]
    if framework == "jax":
        return [f"jax[cuda{major_of(cuda) or 12}]{pin}"]
    if not release or tables.has_cuda_extra(release):
        return [f"tensorflow[and-cuda]{pin}"]
    plain = numbers(release) >= numbers(tables.RELEASES["tensorflow"]["plain_name_has_cuda"])
    return [f"tensorflow{'' if plain else '-gpu'}{pin}"]


def older_cudnn(cuda: str | None) -> str:
    return f"nvidia-cudnn-cu{major_of(cuda) or 12}<{tables.FIRST_NARROW_CUDNN}"


def first_with_code(framework: Framework, capability: Numbers) -> str | None:
    """`PyTorch 2.7 for CUDA 12.8`."""
    rows = [r for r in tables.releases(framework) if tables.fit(r.code, capability) == "runs"]
    first = min(rows, key=lambda row: numbers(row.versions.partition("-")[0]), default=None)
    return first and f"{TITLES[framework]} {first.versions.partition('-')[0]} for CUDA {first.cuda}"


def other_vendors_build(facts: Facts, build: Build, vendor: str) -> Remedy:
    """No table covers AMD's and Intel's builds, so only a name is given, or an index that has no version."""
    title = TITLES[build.framework]
    if build.framework == "torch" and vendor == "intel":
        index = tables.RELEASES["torch"]["index"] + "xpu"
        return Remedy("install PyTorch's XPU build", replace(facts, build, ["torch", "--index-url", index]))
    if vendor == "intel":
        extension = "TensorFlow" if build.framework == "tensorflow" else "OpenXLA"
        return Remedy(f"install Intel Extension for {extension}, in the version made for this {title}")
    return Remedy(f"install a ROCm build of {title}; AMD's compatibility matrix says which suits this card")
