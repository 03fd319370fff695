"""Settles a choice that had to wait for a framework: an `auto`, or a card that is known only by name."""

from __future__ import annotations

import os
import sys

from .. import MASKS, ORDER
from ..flow import read
from ..formats import read_answer, read_record
from ..helper import HelperError, RefusedError, ask_owner
from ..queue.claims import ClaimsError
from ..queue.picker import Picker, claim_if_free, picked_plan, wait_for_cards
from ..queue.remote import RemotePool
from ..rules import decide
from ..text import say
from ..values import Answer, Plan

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..program import Program
    from ..values import Bounds, Changes


def settle(program: Program) -> None:
    if program.choice.pending == "name":
        _settle_name(program)
    if program.choice.pending == "pick":
        found = read(os.environ, program.resolver(), request=program.choice.device)
        try:
            plan = _pick(program, found.bounds)
        except (ClaimsError, HelperError, RefusedError) as error:
            raise SystemExit(f"gpuprofile: {error}") from None
        program.apply(decide(found, Answer([plan]), os.getpid()))


def _settle_name(program: Program) -> None:
    """Ask again, now with patience. The held choice goes first, and this start's sources after it."""
    resolver = program.resolver()
    found = read(os.environ, resolver, record=read_record(os.environ).replace(hold=None))
    answer = read_answer(ask_owner(program.owner, "settle", program.choice, _extras(), resolver.files))
    program.apply(decide(found, answer, os.getpid()))
    program.hold()


def _extras() -> Changes:
    return {
        name: value for name, value in read_record(os.environ).ours.items() if name not in (*MASKS, ORDER)
    }


def _pick(program: Program, bounds: Bounds) -> Plan:
    unpicked = Plan(program.choice.replace(pending=None), extras=_extras())
    pool = RemotePool(program.owner, unpicked.choice, bounds)
    try:
        terms = pool.terms()
        command = " ".join(["python", *getattr(sys, "argv", [])])
        if not terms.labels:
            return _without_cards(pool.plan([]), unpicked)
        if len(terms.labels) == 1:
            claim, keys = claim_if_free(terms, command), list(terms.labels)
        else:
            way_out = "To go on without a card: GPUPROFILE=cpu"
            claim = wait_for_cards(Picker(pool, command), unpicked.choice.timeout, way_out)
            keys = claim.keys
        plan = picked_plan(pool, keys, claim, unpicked)
    finally:
        pool.rest()
    claim.keep_across_exec()
    program.hook.release = claim.close
    cards = ", ".join(f"{terms.labels[key]} ({terms.models[key]})" for key in keys)
    say(f"{plan.choice.device} took {cards}")
    return plan


def _without_cards(empty: Plan, unpicked: Plan) -> Plan:
    if unpicked.choice.require:
        raise SystemExit(f"gpuprofile: stopped, since a GPU is required: {empty.warning}")
    choice = unpicked.choice.replace(device="cpu")
    return Plan(choice, empty.masks, unpicked.extras, warning=f"running on the CPU: {empty.warning}")
