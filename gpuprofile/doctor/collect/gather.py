"""Collects all the facts. The driver's answers are read last, so that the wait is filled with work."""

import os
from collections.abc import Callable, Mapping

from gpuprofile.doctor.collect.builds import read_builds
from gpuprofile.doctor.collect.driver import DriverQuestions
from gpuprofile.doctor.collect.holders import read_holders
from gpuprofile.doctor.collect.host import SYSTEM, read_host
from gpuprofile.doctor.collect.loader import Loader
from gpuprofile.doctor.collect.packages import Packages
from gpuprofile.doctor.collect.setting import read_setting
from gpuprofile.doctor.facts import Build, Facts, Python, Script
from gpuprofile.doctor.scripts.env_file import read_env_file
from gpuprofile.hardware.sysfs import read
from gpuprofile.integrations.discovery import python_on_path
from gpuprofile.integrations.interpreters import Interpreter, ask
from gpuprofile.selection.situation import Situation
from gpuprofile.startup.helper import this_python
from gpuprofile.textfile import tilde


def gather_machine(questions: DriverQuestions, asker: int) -> Facts:
    """All but the setting, the Python and its frameworks."""
    host = read_host(questions.environ)
    inventory = questions.machine.inventory
    holders = read_holders(inventory.cards, questions.environ, asker)
    return Facts(host, inventory.driver, inventory.cards, questions.cuda(), holders)


def gather(
    questions: DriverQuestions,
    python: str | None,
    script_path: str | None,
    on_probe: Callable[[Build], None] | None = None,
) -> Facts:
    """With `on_probe`, each framework is run as well, and announced to it first."""
    environ = questions.environ
    script = _read_script(script_path) if script_path else None
    interpreter = ask("", python) if python else python_on_path() or ask("", this_python())
    packages = Packages(interpreter.sites, Loader(SYSTEM, environ), str(interpreter.executable))
    builds = read_builds(packages)
    facts = gather_machine(questions, os.getpid())
    started = script_path if script and script_path and not script.is_shell else ""
    situation = Situation(environ, questions.machine, str(interpreter.prefix), script=started)
    if on_probe and "hangs" not in (facts.driver.state, facts.cuda.state):
        builds = tuple(_probed(build, interpreter, situation.environ, on_probe) for build in builds)
    return facts._replace(
        setting=read_setting(situation, environ),
        python=_describe(interpreter),
        builds=builds,
        script=script,
        env_file=read_env_file(script_path or ""),
    )


def _read_script(path: str) -> Script:
    from gpuprofile.doctor.scripts.reading import read_script

    return read_script(path, SYSTEM)


def _probed(
    build: Build, interpreter: Interpreter, environ: Mapping[str, str], announce: Callable[[Build], None]
) -> Build:
    from gpuprofile.doctor.collect.probe import run_probe

    announce(build)
    return build._replace(probe=run_probe(build.framework, str(interpreter.executable), environ))


def _describe(interpreter: Interpreter) -> Python:
    made_by_uv = "\nuv = " in (read(str(interpreter.prefix / "pyvenv.cfg")) or "")
    return Python(
        str(interpreter.executable) if SYSTEM == "windows" else tilde(interpreter.executable),
        interpreter.version,
        interpreter.is_hooked,
        "uv" if made_by_uv else "pip",
        interpreter.is_supported,
    )
