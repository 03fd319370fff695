"""Compose reads the user's files into one model. Its services get the cards there, and Compose runs that copy."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from gpuprofile.errors import UnavailableError
from gpuprofile.hook import CUDA
from gpuprofile.hook.text import say
from gpuprofile.jobs.containers.allotment import CDI_KIND, GIVEN, NOTHING, Allotment, shows_every_card
from gpuprofile.jobs.containers.calls import EngineCall, EngineOption, read_options, read_variable, without

Fields = dict[str, Any]

USUAL_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
RUN_SWITCHES = (
    "d i t q P T build detach dry-run interactive no-deps no-tty no-TTY quiet quiet-build quiet-pull remove-orphans"
    " rm service-ports tty use-aliases"
)


class Project:
    """Exits with Compose's own error if the files cannot be read. `model` is empty under a Compose before 2."""

    def __init__(self, call: EngineCall, folder: Path) -> None:
        """The private `folder` is for copies."""
        self._folder = folder
        self._files = [option for option in call.options or () if option.name in ("f", "file")]
        self.call = _without_pipes(call, folder)
        self._has_pipes = self.call != call
        is_given = any(option.name == "project-directory" for option in call.options or ())
        self._home = [] if is_given else ["--project-directory", _project_folder(self._files)]
        self._warnings = b""  # such as of a variable that is not set
        self.model = self._read_model()
        if self.model:
            # Naming a service starts it whatever its profile, so those that are off get their cards too.
            active, whole = self.model["services"], self._read_model("--profile", "*") or self.model
            for service in active.values():
                service.pop("profiles", None)  # what has switched it on may be a file that the copy lacks
            self.model = {**whole, "services": whole["services"] | active}
        else:
            self._check_unread()
        self._tail = self._take_in_masks()
        self.asking = {name: one for name, one in self.model.get("services", {}).items() if _asks(one)}

    def _ask(self, *words: str) -> subprocess.CompletedProcess[bytes]:
        command = [*self.call.words[: self.call.verb_at], *(self._home if self._has_pipes else ()), *words]
        return subprocess.run(command, input=b"", capture_output=True)

    def _read_model(self, *options: str) -> Fields:
        answer = self._ask(*options, "config", "--format", "json")
        self._warnings = self._warnings if options else answer.stderr
        try:
            return {"services": {}, **json.loads(answer.stdout)} if not answer.returncode else {}
        except (ValueError, TypeError):
            return {}

    def _check_unread(self) -> None:
        answer = self._ask("config")
        if answer.returncode:
            sys.stderr.buffer.write(answer.stderr)
            sys.exit(answer.returncode)
        cannot = f"this {self.call.client} cannot print its files as JSON, so no service can be given cards"
        if self._has_pipes or re.search(rb"(?i)gpu|nvidia", answer.stdout):
            raise UnavailableError(cannot, hint="Docker Compose 2 or later, or gpuprofile run unmanaged")
        say(cannot)

    def _take_in_masks(self) -> list[str]:
        """Those of `run -e` would beat the copy, so they move into it. The result is the verb and what is left."""
        words, at = self.call.words, self.call.verb_at
        options = list(read_options(words, at + 1, RUN_SWITCHES)) if self.call.verb == "run" else []
        masks = [
            one
            for one in options
            if one.name in ("e", "env") and one.value.partition("=")[0] in (GIVEN, CUDA)
        ]
        for option in masks:
            service = self.model.get("services", {}).get("".join(words[options[-1].end :][:1]), {})
            name, value = read_variable(option.value)
            service.setdefault("environment", {})[name] = value
        return without(words, masks, at, len(words))

    @property
    def needs_copy(self) -> bool:
        return bool(self.asking or self._has_pipes)

    def give(self, allotment: Allotment) -> None:
        for name, service in self.asking.items():
            asker, mask = f"the service {name}", _variables(service).get(CUDA)
            _give(service, allotment.narrowed(_named(service), asker).under(mask, asker), self.call.is_podman)

    def command(self) -> list[str]:
        """The user's command, on a copy of the model."""
        os.write(2, self._warnings)  # the copy gives no cause for them
        for service in self.model["services"].values():
            _restore_zero_limits(service)
        path = self._folder / "compose.json"
        path.write_text(json.dumps(self.model, ensure_ascii=False), "utf-8")
        return [*self._head(), "--file", str(path), *self._home, *self._tail]

    def listing(self) -> list[str]:
        """The command that prints the ids of the containers that have cards. It reads no file."""
        states = [f"--status={state}" for state in ("running", "restarting", "paused")]
        return [*self._head(), "-p", self.model.get("name", ""), "ps", "-q", "--all", *states, *self.asking]

    def _head(self) -> list[str]:
        return without(self.call.words, self._files, 0, self.call.verb_at)


def _without_pipes(call: EngineCall, folder: Path) -> EngineCall:
    """A pipe can be read only once, so Compose is given a copy."""
    words = list(call.words)
    for option in call.options or ():
        is_input = option.value in ("-", "/dev/stdin")
        if option.name in ("f", "file", "env-file") and (is_input or Path(option.value).is_fifo()):
            copy = folder / f"piped-{option.start}"
            copy.write_bytes(sys.stdin.buffer.read() if is_input else Path(option.value).read_bytes())
            words[option.end - 1] = words[option.end - 1].removesuffix(option.value) + str(copy)
    return call._replace(words=words)


def _project_folder(files: list[EngineOption]) -> str:
    """That of the first file, as Compose finds it. Its `.env` is there."""
    listed = os.getenv("COMPOSE_FILE", "").partition(os.getenv("COMPOSE_PATH_SEPARATOR") or os.pathsep)[0]
    usual = (folder / name for folder in (Path.cwd(), *Path.cwd().parents) for name in USUAL_FILES)
    first = files[0].value if files else listed or next(filter(Path.is_file, usual), "")
    return os.path.abspath(os.path.dirname(first))


def _restore_zero_limits(service: Fields) -> None:
    """Compose prints a limit without its zeros, and refuses to read that."""
    for limits in (service.get("ulimits", {}), service.get("build", {}).get("ulimits", {})):
        limits |= {
            name: {"soft": 0, "hard": 0} | one for name, one in limits.items() if isinstance(one, dict)
        }


def _reservations(service: Fields) -> Fields:
    found: Fields = service.get("deploy", {}).get("resources", {}).get("reservations", {})
    return found


def _is_for_a_gpu(request: Fields) -> bool:
    is_by_cdi = any(name.startswith(CDI_KIND) for name in request.get("device_ids", ()))
    return is_by_cdi or request.get("driver") == "nvidia" or "gpu" in request.get("capabilities", ())


def _requests(service: Fields) -> list[Fields]:
    return [*service.get("gpus", ()), *filter(_is_for_a_gpu, _reservations(service).get("devices", ()))]


def _source(device: Fields | str) -> str:
    return device if isinstance(device, str) else str(device.get("source"))


def _devices(service: Fields, prefix: str | tuple[str, ...]) -> list[Any]:
    return [device for device in service.get("devices", ()) if _source(device).startswith(prefix)]


def _variables(service: Fields) -> dict[str, str]:
    return {name: value for name, value in service.get("environment", {}).items() if value is not None}


def _asks(service: Fields) -> bool:
    by_runtime = service.get("runtime") == "nvidia" or _variables(service).get(GIVEN, "") not in NOTHING
    return bool(by_runtime or _requests(service) or _devices(service, (CDI_KIND, "/dev/nvidia", "/dev/kfd")))


def _named(service: Fields) -> list[str]:
    names = [name for request in _requests(service) for name in request.get("device_ids", ())]
    names += map(_source, _devices(service, CDI_KIND))
    if not names and not _requests(service):  # a request beats the variable
        names = _variables(service).get(GIVEN, "").split(",")
    return [name.rpartition("=")[2] for name in names]


def _give(service: Fields, allotment: Allotment, is_podman: bool) -> None:
    requests, cdi_devices = _requests(service), _devices(service, CDI_KIND)
    cdi_names, cdi_is_loose = allotment.by_cdi()
    sees_others = is_podman or service.get("privileged") or _devices(service, "/dev/nvidia")
    for request in requests:
        request.pop("count", None)
        request["device_ids"] = cdi_names if request.get("driver") == "cdi" else allotment.uuids
    if cdi_devices:
        service["devices"] = [one for one in service["devices"] if one not in cdi_devices] + cdi_names
    if not allotment.cards:
        service.pop("gpus", None)
        reserved = _reservations(service)
        reserved["devices"] = [request for request in reserved.get("devices", ()) if request not in requests]
        for device in _devices(service, "/dev/kfd"):
            service["devices"].remove(device)
    uses_cdi = cdi_devices or any(request.get("driver") == "cdi" for request in requests)
    is_loose = cdi_is_loose if uses_cdi else shows_every_card()
    theirs = _variables(service)
    if service.get("runtime") == "nvidia" and not uses_cdi:
        theirs.setdefault(GIVEN, "all")  # as NVIDIA's images have it
    overriding = allotment.overriding(theirs, bool(sees_others or is_loose))
    ours = {name: value.replace("$", "$$") for name, value in allotment.variables.items()}
    service["environment"] = ours | service.get("environment", {}) | overriding
