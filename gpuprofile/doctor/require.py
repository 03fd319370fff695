"""Doctor's checks for other commands: `require`, and the warning of `set` and `status`.

Every command imports this module, so the checks themselves are imported when they are needed.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from gpuprofile.errors import UnavailableError
from gpuprofile.hardware.masks import HIP, LEVEL_ZERO

if TYPE_CHECKING:
    from gpuprofile.doctor.facts import Build
    from gpuprofile.hardware.cards import Card
    from gpuprofile.startup.values import Choice


def check(choice: Choice, framework: str, python: str, path: Sequence[str]) -> None:
    """Raises if the framework would not get a GPU. It runs in a helper of the importing process."""
    from gpuprofile.doctor.collect.builds import read_builds
    from gpuprofile.doctor.collect.host import SYSTEM
    from gpuprofile.doctor.collect.loader import Loader, loaded_by
    from gpuprofile.doctor.collect.packages import Packages

    loader = Loader(SYSTEM, os.environ, loaded_by(os.getppid()))
    builds = read_builds(Packages(path, loader, python), [framework])
    _require(choice, os.environ, os.getppid(), next(iter(builds), None), python)


def check_machine(choice: Choice, environ: Mapping[str, str]) -> None:
    """Raises if no program could get a GPU in `environ`, which has the choice applied."""
    try:
        _require(choice, environ, os.getpid())
    except UnavailableError as error:
        raise UnavailableError(f"a GPU is required, but {error.message}", hint=error.hint) from None


def _require(
    choice: Choice,
    environ: Mapping[str, str],
    asker: int,
    build: Build | None = None,
    python: str = "python",
) -> None:
    from gpuprofile.doctor.checks.masks import is_cpu_worker
    from gpuprofile.doctor.collect.driver import DriverQuestions
    from gpuprofile.doctor.collect.gather import gather_machine
    from gpuprofile.doctor.collect.setting import setting_of
    from gpuprofile.doctor.diagnosis import chain
    from gpuprofile.doctor.facts import Python
    from gpuprofile.doctor.scene import scene_of

    setting = setting_of(choice, environ)
    if setting.instead_of:
        raise UnavailableError("this Slurm job was given no GPU", hint="--gres=gpu:1")
    if setting.device == "cpu":
        message = f"the choice that asked for it was skipped, and {setting.origin or 'the next'} chooses cpu"
        raise UnavailableError(message, hint="gpuprofile status")
    if is_cpu_worker(setting, "nvidia") and HIP not in environ and LEVEL_ZERO not in environ:
        return  # and the driver is not disturbed
    with DriverQuestions(environ) as questions:
        facts = gather_machine(questions, asker)._replace(setting=setting, python=Python(python))
    scene = scene_of(facts, build)
    if is_cpu_worker(setting, scene.vendor):
        return
    if cause := next((finding for finding in chain(scene) if finding.stops), None):
        raise UnavailableError(f"{cause.message} [{cause.code}]", hint=cause.fix or "gpuprofile doctor")


def too_old_warnings(cards: Sequence[Card], sites: Sequence[str]) -> list[str]:
    """One line for each kind among the cards that a framework in `sites` has no code for."""
    if not any(card.capability for card in cards):
        return []

    from gpuprofile.doctor.collect.builds import read_builds
    from gpuprofile.doctor.collect.host import SYSTEM
    from gpuprofile.doctor.collect.loader import Loader
    from gpuprofile.doctor.collect.packages import Packages

    builds = [b for b in read_builds(Packages(sites, Loader(SYSTEM, os.environ))) if b.backend == "cuda"]
    if not builds:
        return []

    from gpuprofile.doctor.checks.builds import one_of_each, unfit
    from gpuprofile.doctor.collect.host import this_processor
    from gpuprofile.doctor.facts import Facts, Host
    from gpuprofile.doctor.tables import completed
    from gpuprofile.hardware.cards import Driver

    facts = Facts(Host(SYSTEM, this_processor()), Driver("unasked"))
    found = [unfit(facts, completed(build), card) for build in builds for card in one_of_each(cards)]
    return [
        f"{each.message} (try: gpuprofile doctor)" for each in found if each and each.code == "gpu-too-old"
    ]
