"""Applies the rules when the warm path has no outcome for this start, and leaves one for the next."""

import os

from . import RAW_ENVIRON, STATE, entry_for, find_files, getenv, read_entry
from .rules import decide

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .shapes import Answer, Ask, Entry, Hook, Outcome, Question


def asker(hook: "Hook", cached_only: bool = False) -> "Ask":
    """Answers from the cache if it can, and otherwise from the resolver, or with nothing that lasts."""

    def ask(question: "Question") -> "Answer":
        hook.files = find_files(hook.places, hook.prefix, hook.script)
        if not (hook.files or question[1] or (question[0] == "vendors" and getenv("GPUPROFILE"))):
            return {"plans": []}
        name, key = entry_for(hook, question)
        answer: Answer | None = read_entry(hook.places[2] + os.sep + name, key)
        if answer is None and cached_only:
            return {"plans": [], "expires": 0}
        if answer is None:
            from .cold import resolve

            answer = resolve(hook.owner, question, hook.files, name, key)
        return answer

    return ask


class _Traced:
    """The environment, noting each variable that is read: an outcome holds for as long as those do."""

    def __init__(self) -> None:
        self.names: dict[str, None] = {}

    def get(self, name: str, default: "str | None" = None) -> "str | None":
        self.names[name] = None
        return os.environ.get(name, default)

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def __getitem__(self, name: str) -> str:
        return self.get(name) or ""


def work_out(hook: "Hook", name: str, key: bytes) -> "Outcome":
    """`name` and `key` are those of the entry that the warm path looked for."""
    files, ask = hook.files, asker(hook)
    traced: Any = _Traced()
    answers: list[Answer] = []

    def ask_and_note(question: "Question") -> "Answer":
        answers.append(ask(question))
        return answers[-1]

    outcome = decide(traced, ask_and_note)
    # A hold or a job is over too soon to be worth an entry.
    passing = ":hold=" in os.environ.get(STATE, "") or outcome["choice"]["source"] == "scheduler"
    if answers and not passing and hook.files == files:
        from .cache import cache_folder, write_entry

        names: list[object] = [os.environ.encodekey(variable) for variable in traced.names]
        entry: Entry = {"outcome": outcome, "names": names, "values": list(map(RAW_ENVIRON.get, names))}
        for answer in answers:
            if "boot" in answer:
                entry["boot"] = answer["boot"]
            if "expires" in answer:
                entry["expires"] = answer["expires"]
        if cache_folder() == hook.places[2]:
            write_entry(hook.places[2] + os.sep + name, key, entry)
    return outcome
