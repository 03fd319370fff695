"""What hooks ask of the installed gpuprofile, through a helper process."""

import os

from gpuprofile.errors import GpuProfileError
from gpuprofile.hardware.machine import Machine
from gpuprofile.hardware.masks import visible_cards
from gpuprofile.hook.asking import DRIVER_PATIENCE
from gpuprofile.hook.text import printable
from gpuprofile.hook.values import Answer, Choice, Plan, Question
from gpuprofile.selection.beyond_masks import beyond_masks
from gpuprofile.selection.remembered import recall
from gpuprofile.selection.resolver import Resolver
from gpuprofile.selection.sources import File, Sources


def resolve(question: Question, files: list[File], checks_cards: bool) -> Answer:
    """The files come with the question, so that the answer is of exactly the bytes that it is cached under.

    The remembered cards serve, unless a framework is about to use them, or a source does not work with them.
    """
    known = None if checks_cards or question.bounds else recall()
    with Machine(DRIVER_PATIENCE, known=known) as machine:
        answer = Resolver(Sources(files), machine, hurried=True).ask(question)
    if known and machine.was_read and any(plan.problem for plan in answer.plans):
        return resolve(question, files, checks_cards=True)
    return answer.replace(cards_stamp=machine.inventory.stamp if machine.was_read else "")


def settle(choice: Choice, extras: dict[str, str | None], files: list[File]) -> Answer:
    """A choice that was put off, or else the sources below it."""
    plan = Plan(choice.replace(pending=None), extras=extras)
    with Machine() as machine:
        resolver = Resolver(Sources(files), machine)
        try:
            return Answer([beyond_masks(resolver.with_masks(plan), machine)])
        except GpuProfileError as error:
            below = resolver.ask(Question("choose", os.environ.get("GPUPROFILE", "").strip())).plans
            return Answer(below or [plan.replace(problem=printable(f"skipping {error}"))])


def visible_memory() -> list[int]:
    """The total memory of each card that the caller can see."""
    with Machine() as machine:
        cards = visible_cards(machine.inventory, os.environ)
    return [card.memory_total - (card.memory_reserved or 0) for card in cards if card.memory_total]
