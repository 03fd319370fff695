"""The way that every choice takes: read, resolve, pick, apply. Hooks, commands and the API all enter here."""

from __future__ import annotations

import os

from . import MASKS
from .formats import read_record
from .rules import decide
from .rules.inheritance import Inheritance, find_job
from .values import Answer, Question, SchedulerJob

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Collection, Mapping, Protocol

    from .values import Outcome, Record

    class Resolves(Protocol):
        def ask(self, question: Question) -> Answer: ...


def read(
    environ: Mapping[str, str], resolver: Resolves, request: str | None = None, record: Record | None = None
) -> Inheritance:
    """The facts for the rules. `record` stands in for the environment's own."""
    record = record or read_record(environ)
    job = find_job(environ, record)
    if job.doubtful_node and not resolver.ask(Question("slurm", job.doubtful_node)).managed:
        job = SchedulerJob()
    counted: Collection[str] = MASKS
    if not job.name and any(environ.get(name) not in (None, record.ours.get(name)) for name in MASKS[1:]):
        # AMD's or Intel's variable hides nothing where there is no such card, and so decides nothing.
        counted = resolver.ask(Question("vendors")).cpu or MASKS
    return Inheritance(environ, record, job, counted, request)


def choose(
    environ: Mapping[str, str], resolver: Resolves, holder: int = 0, record: Record | None = None
) -> Outcome:
    """What the sources come to, with nothing picked. A new request is held by `holder`, or this process."""
    found = read(environ, resolver, record=record)
    question = found.question
    return decide(found, resolver.ask(question) if question else Answer(), holder or os.getpid())
