"""Answers the questions that the rules ask: what does each source mean on this machine?"""

import time

from gpuprofile.errors import DriverError, GpuProfileError, NoSuchCardError
from gpuprofile.hardware.cards import Card
from gpuprofile.hardware.machine import Machine, without_driver
from gpuprofile.profiles.keys import PROFILE_KEYS
from gpuprofile.profiles.quantities import show_memory, show_size
from gpuprofile.profiles.selectors import Selector, parse_device
from gpuprofile.selection import allocation
from gpuprofile.selection.matching import match
from gpuprofile.selection.remembered import recall, remember
from gpuprofile.selection.sources import Source, Sources
from gpuprofile.selection.variables import extras_for, masks_for
from gpuprofile.startup import boot_id
from gpuprofile.startup.text import printable
from gpuprofile.startup.values import Answer, Bounds, Choice, Masks, Plan, Question


def selector_of(choice: Choice) -> Selector:
    selector = parse_device(choice.device or "unmanaged")
    assert isinstance(selector, Selector)  # a profile's name has been followed by now
    return selector


def check_memory(choice: Choice, cards: list[Card]) -> None:
    memory = choice.memory or ""
    for card in cards:
        if memory.isdigit() and card.memory_total and not fits(int(memory), card):
            raise NoSuchCardError(
                f"memory = {show_memory(memory)} is more than the {show_size(card.memory_total)} of {card.label}",
                hint="a smaller size, or a share such as 80%",
            )


def fits(size: int, card: Card) -> bool:
    return card.memory_total is None or size <= card.memory_total


def _under_a_mask(plan: Plan) -> Plan:
    keys = {key: value for key, value in plan.choice.keys.items() if PROFILE_KEYS[key].survives_mask}
    return plan.replace(choice=plan.choice.replace(keys=keys))


class Resolver:
    """`hurried` is for a Python start or a prompt, which puts off what needs a silent driver."""

    def __init__(self, sources: Sources, machine: Machine, hurried: bool = False) -> None:
        self.sources = sources
        self.machine = machine
        self.hurried = hurried

    def ask(self, question: Question) -> Answer:
        if question.purpose == "slurm":
            return Answer(managed=allocation.slurm_manages_gpus(question.spelling), boot=boot_id())
        plans = [] if question.purpose == "vendors" else self._plans(question)
        cpu = masks_for([], without_driver()).usual if question.purpose in ("keys", "vendors") else {}
        on_hardware = cpu or self.machine.was_read or any(plan.masks.usual for plan in plans)
        in_doubt = self.machine.was_read and self.machine.inventory.driver.state not in ("works", "missing")
        return Answer(
            plans,
            cpu,
            boot=boot_id() if on_hardware else None,
            expires=time.time() + 60 if in_doubt else None,
        )

    def _plans(self, question: Question) -> list[Plan]:
        plans: list[Plan] = []
        for source in self.sources.ranked(question.spelling):
            try:
                plan = self.plan(source, question.bounds, with_device=question.purpose != "keys")
                return [*plans, _under_a_mask(plan) if question.purpose == "keys" else plan]
            except GpuProfileError as error:
                plans.append(Plan(source.choice(), problem=printable(f"skipping {error}")))
            if question.purpose == "request":
                break
        return plans

    def plan(self, source: Source, bounds: Bounds | None = None, with_device: bool = True) -> Plan:
        """Only a request has bounds. Raises GpuProfileError if the source cannot be used."""
        if source.error:
            raise source.error
        choice, typos = source.choice(), source.profile.typos
        extras = extras_for(choice, source.profile.env)
        plan = Plan(choice, extras=extras, warning=printable(str(typos[0])) if typos else "")
        try:
            return self.with_masks(plan, bounds) if with_device else plan
        except GpuProfileError as error:
            error.origin = error.origin or source.origin()
            raise

    def with_masks(self, plan: Plan, bounds: Bounds | None = None) -> Plan:
        selector = selector_of(plan.choice)
        if selector.kind == "auto":
            masks = allocation.until_picked(bounds or Bounds(), self.machine)
            return plan.replace(choice=plan.choice.replace(pending="pick"), masks=masks)
        try:
            return plan.replace(masks=self._masks(selector, plan.choice, bounds))
        except DriverError:
            if self.hurried:
                return plan.replace(choice=plan.choice.replace(pending="name"))
            if selector.kind == "all":
                return plan
            trouble = self.machine.inventory.driver.trouble
            raise DriverError(f"cannot find {selector}: {trouble}", hint="gpuprofile doctor") from None

    def _masks(self, selector: Selector, choice: Choice, bounds: Bounds | None) -> Masks:
        if selector.kind == "unmanaged":
            return Masks()
        if selector.kind == "cpu":
            foreign = dict.fromkeys(bounds.masks if bounds else (), "-1")
            return Masks({**masks_for([], without_driver()).usual, **foreign})
        if bounds and bounds.job:
            return allocation.within_job(selector, bounds, self.machine)
        inventory = self.machine.inventory
        if not bounds:  # a request may be made inside a container that has other cards
            remember(inventory)
        if self.hurried and inventory.driver.state == "hangs":
            inventory = recall() or inventory
        try:
            cards = match(selector, inventory)
        except DriverError:
            if selector.kind != "cards" or not all(item.isdigit() for item in selector.items):
                raise
            cards = [Card("nvidia", int(item)) for item in selector.items]  # numbers are used as written
        check_memory(choice, cards)
        return masks_for(cards, inventory)
