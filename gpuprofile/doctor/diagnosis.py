"""Follows the chain from the card to the script, and names the first broken link."""

from collections.abc import Callable, Iterator

from gpuprofile.doctor.checks import access, builds, driver, libraries, masks, profiles, running, scripts
from gpuprofile.doctor.facts import Build, Facts
from gpuprofile.doctor.findings import CODES, USE_CPU, Finding, not_known
from gpuprofile.doctor.scene import Scene, scene_of

Check = Callable[[Scene], Iterator[Finding]]
BuildCheck = Callable[[Scene, Build], Iterator[Finding]]

_NVIDIA: tuple[Check, ...] = (
    access.no_card,
    access.container,
    access.wsl,
    driver.missing,
    driver.not_loaded,
    driver.mismatch,
    driver.hangs,
    access.permission,
    driver.lost,
    driver.stub,
    driver.cuda_start,
)
_OTHER_VENDORS: tuple[Check, ...] = (access.other_vendors_driver, access.permission)
_MASKS: tuple[Check, ...] = (
    masks.chosen_cpu,
    masks.foreign_mask,
    masks.chosen_card,
    masks.overridden,
    masks.order,
    masks.jax_platform,
)
_FIT: tuple[BuildCheck, ...] = (
    builds.capability,
    builds.gpu_support,
    builds.driver_version,
    libraries.missing,
    libraries.version,
    libraries.compiler,
    running.small_card,
)
# These fail a program on the CPU as well.
_ALSO_ON_CPU = ("install-broken", "probe-failed")


def chain(scene: Scene) -> Iterator[Finding]:
    """Each link takes the earlier ones to hold, so a caller reads no further than an error that blocks."""
    host, build = scene.facts.host, scene.build

    def of_build(*checks: BuildCheck) -> Iterator[Finding]:
        if build:
            yield from (
                f._replace(framework=build.framework) for check in checks for f in check(scene, build)
            )

    if host.system == "macos" and host.processor == "arm64":
        yield not_known("Apple's GPU has no driver or mask to check; gpuprofile doctor --probe tries it")
        yield from of_build(builds.install, running.probe)
        return
    for check in (*(_NVIDIA if scene.vendor == "nvidia" else _OTHER_VENDORS), *_MASKS):
        yield from check(scene)
    yield from of_build(builds.install, builds.windows)
    yield from builds.beyond_help(scene)
    yield from of_build(*_FIT)
    yield from running.busy(scene)
    yield from of_build(running.probe)


def _up_to_the_cause(scene: Scene) -> Iterator[Finding]:
    for finding in chain(scene):
        harmless = scene.on_cpu and (finding.command == USE_CPU or finding.code == "cpu-build")
        if harmless:  # the user has taken the advice
            yield finding._replace(severity="note", remedy=None)
        elif scene.on_cpu and finding.is_error and finding.framework and finding.code not in _ALSO_ON_CPU:
            yield finding._replace(severity="warning")
        else:
            yield finding
        if finding.is_error:
            return


def examined(facts: Facts) -> tuple[Build, ...]:
    """The frameworks that the script imports. If it is known to import none, all."""
    wanted = facts.script.frameworks if facts.script else ()
    return tuple(build for build in facts.builds if build.framework in wanted or not wanted)


def diagnose(facts: Facts) -> list[Finding]:
    """The cause first. A second cause, such as another framework's, follows it as a warning."""
    scenes = [scene_of(facts, build) for build in examined(facts)] or [scene_of(facts)]
    found = [finding for scene in scenes for finding in _up_to_the_cause(scene)]
    found += [*profiles.files(facts), *profiles.hook(facts)]
    once: dict[tuple[str, str], Finding] = {}
    for finding in found:
        once.setdefault((finding.code, finding.message), finding)
    ordered = sorted(once.values(), key=lambda finding: (not finding.is_error, CODES.index(finding.code)))
    ordered[1:] = [
        finding._replace(severity="warning") if finding.is_error else finding for finding in ordered[1:]
    ]
    if facts.script:
        ordered += scripts.check(scenes[0], facts.script)
    if facts.env_file:
        ordered += scripts.env_file(facts, facts.env_file)
    return sorted(ordered, key=lambda finding: ("error", "warning", "note").index(finding.severity))
