"""The files that a CUDA build loads: found where it looks, and new enough."""

import ntpath
import re
from collections.abc import Iterator

from gpuprofile.doctor import tables
from gpuprofile.doctor.advice import releases
from gpuprofile.doctor.advice.commands import pip_install, search_first, stop_searching
from gpuprofile.doctor.facts import Build, Facts, Library
from gpuprofile.doctor.findings import Finding, Remedy, lines
from gpuprofile.doctor.scene import Scene
from gpuprofile.doctor.tables import dotted, major_of, numbers

_NEEDS_NVML_FROM = (2, 22)  # TensorFlow


def missing(scene: Scene, build: Build) -> Iterator[Finding]:
    facts = scene.facts
    if scene.has_run_on_gpu or scene.vendor != "nvidia" or build.backend != "cuda":
        return
    if absent := [library for library in build.libraries if not library.path]:
        evidence = [
            f"{library.elsewhere} is in a folder that this build does not search"
            if library.elsewhere
            else f"there is {', '.join(library.others)}, which does not serve for {library.name}"
            for library in absent
            if library.elsewhere or library.others
        ]
        built_for = " and ".join(
            lines(build.cuda and f"CUDA {build.cuda}", build.cudnn and f"cuDNN {build.cudnn}")
        )
        yield Finding(
            "library-missing",
            f"{build.title} cannot find {', '.join(library.name for library in absent)}",
            lines(built_for and f"it is built for {built_for}", *evidence[:4]),
            _supply(facts, build, absent),
        )
    needs_nvml = build.framework == "tensorflow" and numbers(build.version) >= _NEEDS_NVML_FROM
    if needs_nvml and facts.driver.state == "missing":
        remedy = Remedy(
            "install the driver's NVML library; in a container, add utility to NVIDIA_DRIVER_CAPABILITIES"
        )
        yield Finding("library-missing", f"{build.title} lists no GPU without libnvidia-ml.so.1", (), remedy)


def _supply(facts: Facts, build: Build, absent: list[Library]) -> Remedy:
    host = facts.host
    if all(library.elsewhere for library in absent):
        folders = list(dict.fromkeys(ntpath.dirname(library.elsewhere or "") for library in absent))
        return Remedy("put the folder on the search path", search_first(folders, host))
    if any(library.name.lower().startswith(("msvcp", "vcruntime")) for library in absent):
        return Remedy("install the Visual C++ runtime", "winget install Microsoft.VCRedist.2015+.x64")
    if _pip_has_libraries(facts, build):
        wanted = releases.requirements(build.framework, build.version, build.cuda)
        # pip believes that a package whose files are gone is still there.
        again = ["--force-reinstall"] if build.has_pip_libraries else []
        return Remedy("install it with NVIDIA's libraries", pip_install(facts, *again, *wanted))
    parts, packages = [], []
    if build.cuda and any("cudnn" not in library.name for library in absent):
        parts.append(f"CUDA {build.cuda}")
        packages.append(f"cudatoolkit={build.cuda}" if numbers(build.cuda) < (12,) else "cuda-libraries")
    if build.cudnn and any("cudnn" in library.name for library in absent):
        parts.append(f"cuDNN {dotted(numbers(build.cudnn)[:2])}")
        packages.append(f"cudnn={major_of(build.cudnn)}")
    if numbers(build.cuda) >= (12,):
        packages.append(f"cuda-version={major_of(build.cuda)}")
    path = "PATH" if host.system == "windows" else "LD_LIBRARY_PATH"
    advice = f"install {' and '.join(parts) or 'them'}, on {path}"
    if others := _tensorflows_for(facts, build, absent):
        advice += f", or TensorFlow {others}, which wants the files that are here"
    command = f"conda install -c conda-forge {' '.join(packages)}" if packages else ""
    return Remedy(f"{advice}; in a conda environment" if command else advice, command)


def _pip_has_libraries(facts: Facts, build: Build) -> bool:
    if build.from_conda or facts.host.system == "windows":
        return False
    if build.framework == "tensorflow":
        return tables.has_cuda_extra(build.version)
    return build.framework == "torch" or any(name.startswith("jax-cuda") for name in build.distributions)


def _tensorflows_for(facts: Facts, build: Build, absent: list[Library]) -> str | None:
    """`2.5 to 2.10`: the releases that ask for the libraries' other versions, and for the rest as they are."""
    if build.framework != "tensorflow":
        return None
    here = [lib.name for lib in build.libraries if lib.path] + [path for lib in absent for path in lib.others]
    parts = [match[1] for lib in build.libraries if (match := re.match(r"(?:lib)?(cu[a-zL]+)", lib.name))]
    on_windows, versions = facts.host.system == "windows", []
    for row in tables.releases("tensorflow"):
        names = tables.library_names(tables.suffixes_of(parts, row.cuda, row.cudnn), on_windows)
        if all(any(path.endswith(name) for path in here) for name in names):
            versions += row.versions.split("-")
    if on_windows and versions:
        last = tables.LAST_TENSORFLOW_ON_WINDOWS
        versions = [
            min(each, last, key=numbers) for each in versions if numbers(versions[0]) <= numbers(last)
        ]
    return " to ".join(dict.fromkeys([versions[0], versions[-1]])) if versions else None


def version(scene: Scene, build: Build) -> Iterator[Finding]:
    facts = scene.facts
    runtime = build.distributions.get("nvidia-cuda-runtime-cu12") or build.cuda
    for part, title, oldest in (("cudnn", "cuDNN", build.cudnn), ("nvJitLink", "nvJitLink", runtime)):
        library, wanted = build.library(part), numbers(oldest)[:2]
        found = numbers(library.version)[:2] if library else ()
        serves = found >= wanted and found[:1] == wanted[:1]
        if serves or not (library and library.path and len(found) == 2 and wanted):
            continue
        folder = ntpath.dirname(library.path)
        advice = f"put {title} {dotted(wanted)}, or a later {wanted[0]}.x, first on the search path"
        remedy = Remedy(advice)
        if "site-packages" in folder:
            package = f"nvidia-{part.lower()}-cu{major_of(build.cuda)}"
            remedy = Remedy(f"upgrade {title}", pip_install(facts, f"{package}~={dotted(wanted)}"))
        elif build.has_pip_libraries and facts.host.system == "linux":
            advice = f"take {folder} off LD_LIBRARY_PATH, so that pip's {title} is found"
            remedy = Remedy(advice, stop_searching(folder, facts.host))
        yield Finding(
            "library-version",
            f"{build.title} needs {title} {dotted(wanted)} or a later {wanted[0]}.x, and finds {library.version}",
            (f"{library.path} is found first",),
            remedy,
        )


def compiler(scene: Scene, build: Build) -> Iterator[Finding]:
    if build.absent_compilers and scene.vendor == "nvidia":
        major = (*numbers(build.cuda), 12)[0]
        package = f"nvidia-cuda-nvcc-cu{major}" if major < 13 else "nvidia-cuda-nvcc"
        remedy = Remedy("install CUDA's compiler", pip_install(scene.facts, package))
        if major < 12 or build.from_conda:
            advice = "install the CUDA toolkit's compiler, and name the toolkit's folder"
            remedy = Remedy(advice, "export XLA_FLAGS=--xla_gpu_cuda_data_dir=FOLDER")
        message = f"{build.title} will not find {' or '.join(build.absent_compilers)}, so what XLA compiles may fail"
        yield Finding("compiler-missing", message, (), remedy, "warning")
