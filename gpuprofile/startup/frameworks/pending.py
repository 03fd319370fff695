"""Settles a choice that had to wait for a framework: an `auto`, or a card that is known only by name."""

from __future__ import annotations

import os
import sys

from .. import MASKS, ORDER, STATE, apply
from ..answers import asker
from ..helper import Helper, HelperError, RefusedError, ask_owner, driver_timeout
from ..queue.claims import ClaimsError
from ..queue.picker import Picker, claim_if_free, picked_plan, wait_for_cards
from ..record import read_record, recorded, write_record
from ..rules import decide
from ..text import say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..shapes import Answer, Bounds, Choice, Hook, Plan, Pool, Question, Terms

ABOUT_THE_MACHINE = ("slurm", "vendors")


def settle(hook: Hook) -> None:
    if hook.choice["pending"] == "name":
        _settle_name(hook)
    if hook.choice.get("pending") == "pick":
        try:
            apply(hook, decide(os.environ, lambda question: _pick(hook, question), hook.choice["device"]))
        except (ClaimsError, HelperError, RefusedError) as error:
            raise SystemExit(f"gpuprofile: {error}") from None


def _settle_name(hook: Hook) -> None:
    """Ask again, now with patience. The held choice goes first, and this start's sources after it."""
    from .imports import hold

    def ask(question: Question) -> Answer:
        if question[0] in ABOUT_THE_MACHINE:
            return asker(hook)(question)
        answer: Answer = ask_owner(hook.owner[0], "settle", hook.choice, _extras(), hook.files)
        return answer

    record = read_record(os.environ.get(STATE))
    unheld = write_record({key: value for key, value in record.items() if key != "hold"})
    outcome = decide({**os.environ, STATE: unheld or ""}, ask)
    outcome["changes"].setdefault(STATE, unheld)
    apply(hook, outcome)
    hold(hook)


def _extras() -> dict[str, str | None]:
    ours = recorded(read_record(os.environ.get(STATE)))
    return {name: value for name, value in ours.items() if name not in (*MASKS, ORDER)}


def _pick(hook: Hook, question: Question) -> Answer:
    if question[0] in ABOUT_THE_MACHINE:
        return asker(hook)(question)
    choice = {key: value for key, value in hook.choice.items() if key != "pending"}
    pool = RemotePool(hook.owner[0], choice, question[2])
    try:
        terms = pool.terms()
        program = " ".join(["python", *getattr(sys, "argv", [])])
        if not terms["labels"]:
            return {"plans": [_without_cards(pool, choice)]}
        if len(terms["labels"]) == 1:
            claim, keys = claim_if_free(terms, program), list(terms["labels"])
        else:
            timeout = float(choice["timeout"]) if "timeout" in choice else None
            claim = wait_for_cards(Picker(pool, program), timeout, "To go on without a card: GPUPROFILE=cpu")
            keys = claim.keys
        plan = picked_plan(pool, keys, claim, {"choice": choice, "extras": _extras()})
    finally:
        pool.rest()
    claim.keep_across_exec()
    hook.release = claim.close
    say(
        f"{choice['device']} took "
        + ", ".join(f"{terms['labels'][key]} ({terms['models'][key]})" for key in keys)
    )
    return {"plans": [plan]}


def _without_cards(pool: Pool, choice: Choice) -> Plan:
    plan = pool.plan([])
    if "require" in choice:
        raise SystemExit(f"gpuprofile: stopped, since a GPU is required: {plan['warning']}")
    warning = f"running on the CPU: {plan['warning']}"
    return {**plan, "choice": {**choice, "device": "cpu"}, "extras": _extras(), "warning": warning}


class RemotePool:
    """The resolver's pool, kept in a helper process for as long as it is asked often."""

    def __init__(self, python: str, choice: Choice, bounds: Bounds) -> None:
        self._python = python
        self._about = (choice, bounds)
        self._helper: Helper | None = None
        self._terms: Terms | None = None

    def _call(self, method: str, *arguments: object) -> Any:
        self._helper = self._helper or Helper(self._python)
        seconds = 2 * driver_timeout() + 30
        return self._helper.call(
            "pool", *self._about, method, arguments, seconds=seconds, waiting_for="the GPU driver"
        )

    def terms(self) -> Terms:
        terms: Terms = self._terms or self._call("terms")
        self._terms = terms
        return terms

    def survey(self, claimants: dict[str, list[int]]) -> tuple[list[str], dict[str, str]]:
        idle, busy = self._call("survey", claimants)
        return idle, busy

    def plan(self, keys: list[str]) -> Plan:
        plan: Plan = self._call("plan", keys)
        return plan

    def rest(self) -> None:
        if self._helper:
            self._helper.close()
            self._helper = None
