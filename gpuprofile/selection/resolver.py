"""Answers the questions that the rules ask: what does each source mean on this machine?"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from gpuprofile.errors import DriverError, GpuProfileError, NoSuchCardError
from gpuprofile.hardware.cards import Card, Inventory
from gpuprofile.hardware.machine import Machine, without_driver
from gpuprofile.profiles.quantities import show_memory, show_size
from gpuprofile.profiles.selectors import Selector, parse_device
from gpuprofile.selection import allocation
from gpuprofile.selection.matching import match
from gpuprofile.selection.remembered import recall, remember
from gpuprofile.selection.sources import Source, Sources
from gpuprofile.selection.variables import extras_for, masks_for
from gpuprofile.startup import MASKS, boot_id
from gpuprofile.startup.text import printable

if TYPE_CHECKING:
    from gpuprofile.startup.shapes import Answer, Bounds, Choice, Plan, Question


def selector_of(choice: Choice) -> Selector:
    selector = parse_device(choice.get("device", "unmanaged"))
    assert isinstance(selector, Selector)  # a profile's name has been followed by now
    return selector


def check_memory(choice: Choice, cards: list[Card]) -> None:
    memory = choice.get("memory", "")
    for card in cards:
        if memory.isdigit() and card.memory_total and not fits(int(memory), card):
            raise NoSuchCardError(
                f"memory = {show_memory(memory)} is more than the {show_size(card.memory_total)} of {card.label}",
                hint="a smaller size, or a share such as 80%",
            )


def fits(size: int, card: Card) -> bool:
    return card.memory_total is None or size <= card.memory_total


class Resolver:
    """`hurried` is for a Python start or a prompt, which puts off what needs a silent driver."""

    def __init__(self, sources: Sources, machine: Machine, hurried: bool = False) -> None:
        self.sources = sources
        self.machine = machine
        self.hurried = hurried

    def ask(self, question: Question) -> Answer:
        purpose, spelling, bounds = question
        if purpose == "slurm":
            return {"managed": allocation.slurm_manages_gpus(spelling), "boot": boot_id()}
        if purpose == "vendors":
            return {"cpu": masks_for([], without_driver())["masks"], "boot": boot_id()}
        plans: list[Plan] = []
        ranked = (
            [self.sources.spelled("variable", spelling)]
            if purpose == "request"
            else self.sources.ranked(spelling)
        )
        for source in ranked:
            try:
                plans.append(self.plan(source, bounds, with_device=purpose != "keys"))
                break
            except GpuProfileError as error:
                plans.append({"choice": source.choice(), "problem": printable(f"skipping {error}")})
        answer: Answer = {"plans": plans}
        if purpose == "keys":
            answer["cpu"] = masks_for([], without_driver())["masks"]
        if purpose == "keys" or self.machine.was_read or any("masks" in plan for plan in plans):
            answer["boot"] = boot_id()
        if self.machine.was_read and self.machine.inventory.driver.state not in ("works", "missing"):
            answer["expires"] = time.time() + 60
        return answer

    def plan(self, source: Source, bounds: Bounds, with_device: bool = True) -> Plan:
        """Raises GpuProfileError if the source cannot be used."""
        if source.error:
            raise source.error
        choice = source.choice()
        plan: Plan = {"choice": choice, "extras": extras_for(choice, source.profile.env)}
        if source.profile.typos:
            plan["warning"] = printable(str(source.profile.typos[0]))
        try:
            return {**plan, **self.masks(choice, bounds)} if with_device else plan
        except GpuProfileError as error:
            error.origin = error.origin or source.origin()
            raise

    def masks(self, choice: Choice, bounds: Bounds) -> Plan:
        selector = selector_of(choice)
        if selector.kind == "unmanaged":
            return {}
        if selector.kind == "cpu":
            hidden = masks_for([], without_driver())["masks"]
            return {"masks": hidden | {name: "-1" for name in MASKS if name in bounds}}
        if selector.kind == "auto":
            return {"choice": {**choice, "pending": "pick"}, **allocation.until_picked(bounds, self.machine)}
        if bounds.get("job"):
            return allocation.within_job(selector, bounds, self.machine)
        inventory = self.machine.inventory
        if not bounds:  # a request may be made inside a container, or a job, that has other cards
            remember(inventory)
        if self.hurried and inventory.driver.state == "hangs":
            inventory = recall() or inventory
        try:
            cards = match(selector, inventory)
        except DriverError:
            return self._without_driver(selector, choice, inventory)
        check_memory(choice, cards)
        return masks_for(cards, inventory)

    def _without_driver(self, selector: Selector, choice: Choice, inventory: Inventory) -> Plan:
        """Numbers are used as written. Anything else waits for a framework's import, or fails."""
        if selector.kind == "cards" and all(item.isdigit() for item in selector.items):
            return masks_for([Card("nvidia", int(item)) for item in selector.items], inventory)
        if self.hurried:
            return {"choice": {**choice, "pending": "name"}}
        if selector.kind == "all":
            return {}
        raise DriverError(f"cannot find {selector}: {inventory.driver.trouble}", hint="gpuprofile doctor")
