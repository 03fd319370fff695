"""Suggests what was meant."""

from collections.abc import Iterable


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    matches = difflib.get_close_matches(word.lower()[:100], list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def quoted(text: object) -> str:
    """A user's words inside a message, cut short if they run on."""
    words = str(text)
    return f"'{words}'" if len(words) <= 60 else f"'{words[:57]}...'"
