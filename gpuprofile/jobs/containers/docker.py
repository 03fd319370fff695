"""Rewrites the options of `docker run` and `podman run`."""

import re

from gpuprofile.errors import UnavailableError
from gpuprofile.hook import CUDA, MASKS
from gpuprofile.jobs.containers.allotment import CDI_KIND, GIVEN, NOTHING, Allotment, shows_every_card
from gpuprofile.jobs.containers.calls import EngineCall, EngineOption, read_options, read_variable, without
from gpuprofile.system.files import text_of

RUN_SWITCHES = (
    "d i t P q detach disable-content-trust env-host help http-proxy init interactive no-healthcheck no-hosts"
    " no-hostname oom-kill-disable passwd privileged publish-all quiet read-only read-only-tmpfs replace rm"
    " rmi rootfs sig-proxy tls-verify tty unsetenv-all use-api-socket"
)
EVERY_CARD = (("gpus", "all"), ("gpus", "count=all"), ("gpus", "-1"), ("device", f"{CDI_KIND}=all"))
GPU_DEVICES = ("nvidia.com/", "amd.com/gpu", "/dev/nvidia", "/dev/kfd", "/dev/dri")


class ContainerRun:
    def __init__(self, call: EngineCall) -> None:
        self.call = call
        self.options = list(read_options(call.words, call.verb_at + 1, RUN_SWITCHES))
        self._gpus = ",".join(option.value for option in self._given("gpus"))
        self._cdi = [option for option in self._given("device") if option.value.startswith(CDI_KIND)]
        in_files = [
            line.lstrip() for file in self._given("env-file") for line in text_of(file.value).splitlines()
        ]
        pairs = map(read_variable, [*in_files, *(option.value for option in self._given("e", "env"))])
        self._variables = {name: value for name, value in pairs if value is not None}
        devices = [option for option in self._given("device") if option.value.startswith(GPU_DEVICES)]
        self._sees_others = bool(self._given("privileged", "env-host") or set(devices) - set(self._cdi))
        self.is_detached = call.verb == "run" and bool(self._given("d", "detach"))
        by_runtime = any(option.value == "nvidia" for option in self._given("runtime"))
        by_variable = self._variables.get(GIVEN, "") not in NOTHING
        self._asks_engine = bool(self._gpus or self._cdi or by_runtime or by_variable)
        self.may_use_a_gpu = self._asks_engine or self._sees_others

    def _given(self, *names: str) -> list[EngineOption]:
        return [option for option in self.options if option.name in names and option.value != "false"]

    def refuse_other_cards(self) -> None:
        """For a line that the user has typed, and so can mend."""
        for option in self._given("gpus", "device", "e", "env", "env-host", "privileged"):
            if (option.name, option.value.strip("\"' ")) not in EVERY_CARD and (why := _how_it_picks(option)):
                raise UnavailableError(
                    f"{option} {why}", hint="leave it out: gpuprofile run hands the cards over"
                )

    def with_cards(self, allotment: Allotment, is_typed: bool) -> list[str]:
        """A script's container that asks for no GPU is offered the cards, in a way that needs no NVIDIA toolkit."""
        call, asker = self.call, f"{self.call.client} {self.call.verb}"
        allotment = allotment.narrowed(self._named(), asker).under(self._variables.get(CUDA), asker)
        request = [f"--env={GIVEN}={','.join(allotment.uuids)}"] if allotment.cards else []
        sees_others = False
        if allotment.cards and (is_typed or self._asks_engine):
            request, sees_others = self._request(allotment)
        # A name alone keeps the value out of the process list, but sudo would drop the variable.
        variables = [
            f"--env={n}={v}" if call.client_at else f"--env={n}" for n, v in allotment.variables.items()
        ]
        overriding = allotment.overriding(self._variables, sees_others or self._sees_others)
        start = call.verb_at + 1
        end = self.options[-1].end if self.options else start
        theirs = without(call.words, self._given("gpus") + self._cdi, start, end)
        last = [f"--env={name}={value}" for name, value in overriding.items()]  # a later value wins
        return [*call.words[:start], *request, *variables, *theirs, *last, *call.words[end:]]

    def _named(self) -> list[str]:
        named = re.findall(r'device=((?:[\w:-]+(?:,|"|$))+)', self._gpus)
        named += [option.value.partition("=")[2] for option in self._cdi]
        for text in (",".join(named), self._variables.get(GIVEN, "")):
            if text not in ("", "all"):
                return re.findall(r"[\w:-]+", text)
        return []

    def _request(self, allotment: Allotment) -> tuple[list[str], bool]:
        """The options, and whether the container will see other cards too."""
        if self._cdi or self.call.is_podman:
            names, sees_others = allotment.by_cdi()
            return [f"--device={name}" for name in names], sees_others
        if allotment.is_jetson:
            return ["--runtime=nvidia", f"--env={GIVEN}=all"], False
        capabilities = re.findall(r'"capabilities=[^"]*"|capabilities=\w+', self._gpus)
        devices = f'"device={",".join(allotment.uuids)}"'  # the quotes are part of Docker's syntax
        return ["--gpus", ",".join([devices, *capabilities])], shows_every_card()


def _how_it_picks(option: EngineOption) -> str | None:
    if option.name == "gpus" or (option.name == "device" and option.value.startswith(GPU_DEVICES)):
        return "would give the container other cards than the chosen ones"
    if option.name in ("e", "env") and option.value.partition("=")[0] in (GIVEN, *MASKS):
        return "would count cards differently inside the container"
    if option.name == "env-host":
        return "would pass on a mask that counts this machine's cards, not the container's"
    return "gives the container every card" if option.name == "privileged" else None
