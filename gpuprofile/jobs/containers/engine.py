"""`_engine HOW VARIABLES COMMAND`: one call of a container engine's client, under a job's choice."""

import functools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gpuprofile.errors import UnavailableError
from gpuprofile.hardware.interfaces import VULKAN
from gpuprofile.hardware.machine import Machine
from gpuprofile.hook import CUDA, read_file
from gpuprofile.hook.ancestors import is_in_a_script
from gpuprofile.hook.cache import cache_folder, host_file, write_private
from gpuprofile.hook.formats import read_record
from gpuprofile.hook.rules.strict import inside
from gpuprofile.hook.text import say
from gpuprofile.jobs.containers.allotment import Allotment
from gpuprofile.jobs.containers.calls import APPTAINERS, EngineCall, read_call
from gpuprofile.jobs.containers.compose import Project
from gpuprofile.jobs.containers.detached import ids_in, keep_claim, listed_by, on_claimed_cards
from gpuprofile.jobs.containers.docker import ContainerRun
from gpuprofile.jobs.containers.stand_ins import ALL_ARE_LISTED, has_cards_to_hand_over, real_path
from gpuprofile.jobs.launch.keeper import shell_status
from gpuprofile.jobs.launch.launcher import become
from gpuprofile.jobs.launch.stopping import pass_signals_to
from gpuprofile.selection.situation import Selection, Situation

COMPOSE_STARTS = ("up", "run", "scale", "watch")
COMPOSE_SHOWS = ("create", "config", "convert")
REUSES = ("exec", "start", "restart")  # a container that has its cards already
APPTAINER_STARTS = {"exec", "run", "shell", "instance", "test"}
MASK_IN_A_LIST = re.compile(rf"(?<=\b{CUDA}=)[\w,-]*?(?=,\w+=|[^\w,-]|$)")
APPTAINER_SWITCHES = {"nvidia": "_NV", "amd": "_ROCM"}  # the variables for --nv and --rocm


def main() -> None:
    how, names, *command = sys.argv[2:]
    os.environ["PATH"] = real_path(os.environ)
    call, hold = read_call(command), read_record(os.environ).hold
    head = hold.pid if hold else os.getppid()
    is_typed = how == "typed" or (how == "line" and not is_in_a_script(head))
    if call and has_cards_to_hand_over(os.environ):
        variables = {name: os.environ[name] for name in names.split("=") if name in os.environ}
        if call.client in APPTAINERS:
            command = _for_apptainer(call, variables, is_typed, head)
        elif call.is_compose and call.verb in (*COMPOSE_STARTS, *COMPOSE_SHOWS):
            with tempfile.TemporaryDirectory() as folder:  # private, since the model may have secrets
                _run_compose(Project(call, Path(folder)), variables, is_typed)
        elif call.makes_one_container:
            command = _for_docker(ContainerRun(call), variables, is_typed)
        elif call.verb in ("start", "restart") and not call.is_compose and (ids := on_claimed_cards(call)):
            status, _ = _run(command)
            keep_claim(call, ids & listed_by(call.listing), call.listing)
            sys.exit(status)
        elif call.verb in REUSES and is_typed:
            say(f"{call.client} {call.verb} is not handed the cards: a container keeps its own")
    become(command, os.environ)


@functools.cache
def _situation() -> Situation:
    return Situation(os.environ, Machine())


def _selection() -> Selection:
    """The job's cards, as far as its script has narrowed them."""
    with _situation().machine:
        return _situation().selection()


def _hides_a_card() -> bool:
    """Whether a container that helps itself to a GPU might take one outside the choice."""
    chosen, inventory = _selection().cards, _situation().machine.inventory
    vendors = {card.vendor for card in chosen}
    others = [card for card in inventory.cards if card.usable and card not in chosen]
    is_unknown = not chosen and inventory.has("nvidia")
    return is_unknown or any(card.vendor in vendors or not card.integrated for card in others)


def _allotment(variables: dict[str, str]) -> Allotment:
    selection = _selection()
    if not selection.cards and selection.device != "cpu":
        raise UnavailableError("no card can be handed to the container", hint="gpuprofile doctor")
    if any(card.vendor != "nvidia" or not card.uuid for card in selection.cards):
        message = "only NVIDIA cards that have a UUID can be handed to a container"
        raise UnavailableError(message, hint="the engine's own --device, without gpuprofile run")
    return Allotment(selection.cards, variables)


def _for_docker(container: ContainerRun, variables: dict[str, str], is_typed: bool) -> list[str]:
    call, gets_cards = container.call, is_typed or container.may_use_a_gpu
    if is_typed:
        container.refuse_other_cards()
    try:
        allotment = _allotment(variables)
    except UnavailableError:
        if (is_typed and _selection().device) or (gets_cards and _hides_a_card()):
            raise
        return call.words
    command = container.with_cards(allotment, is_typed)
    if container.is_detached and gets_cards and allotment.cards:
        status, output = _run(command, subprocess.PIPE)
        keep_claim(call, ids_in(output), call.listing)
        sys.stdout.buffer.write(output)
        sys.exit(status)
    return command


def _run_compose(project: Project, variables: dict[str, str], is_typed: bool) -> None:
    """Returns if the command is to run as it is."""
    if project.asking:
        try:
            allotment = _allotment(variables)
            if not allotment.is_jetson:
                project.give(allotment)
        except UnavailableError:
            if _hides_a_card():
                raise
    elif project.model and is_typed:
        say("no service asks for a GPU, so none is handed the cards (try: gpus: all, in the service)")
    if project.needs_copy:
        status, _ = _run(project.command())
        if project.asking and project.call.verb in COMPOSE_STARTS:
            keep_claim(project.call, listed_by(project.listing()), project.listing())
        sys.exit(status)


def _for_apptainer(call: EngineCall, variables: dict[str, str], is_typed: bool, holder: int) -> list[str]:
    """It shows the container all of the host's cards, so the masks hold there. Only a prefix survives --cleanenv."""
    if APPTAINER_STARTS.isdisjoint(call.words):
        return call.words
    selection = _selection()
    passed = variables | selection.variables
    # The image has a Vulkan loader and layers, and so an order, of its own.
    if VULKAN.all_cards[0] in passed.keys() - variables:
        passed |= VULKAN.no_card
    settings = {f"ENV_{name}": value for name, value in passed.items()}
    if is_typed and selection.cards and selection.cards[0].vendor in APPTAINER_SWITCHES:
        settings[APPTAINER_SWITCHES[selection.cards[0].vendor]] = "1"
    prefixed = {client.upper() + name: value for client in APPTAINERS for name, value in settings.items()}
    told = host_file(cache_folder() or os.devnull, "told")
    if not is_typed and read_file(told, True) != str(holder).encode():
        write_private(told, str(holder).encode())
        say(ALL_ARE_LISTED)
    words = list(call.words)
    for at in range(1, len(words)):  # its own --env would beat the prefix
        if CUDA in passed and (words[at - 1] == "--env" or words[at].startswith("--env=")):
            words[at] = MASK_IN_A_LIST.sub(lambda mask: inside(mask[0], passed[CUDA]), words[at])
    if call.client_at:  # sudo would drop them
        pairs = (f"{name}={value}" for name, value in prefixed.items())
        return [*words[: call.client_at], "env", *pairs, *words[call.client_at :]]
    os.environ.update(prefixed)
    return words


def _run(command: Sequence[str], stdout: int | None = None) -> tuple[int, bytes]:
    """As a child, since there is more to do after it. It gets the signals that it would have got in our place."""
    child = subprocess.Popen(command, stdout=stdout, close_fds=False)
    pass_signals_to(child)
    output, _ = child.communicate()
    return shell_status(child.returncode), output
