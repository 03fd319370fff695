"""Points in time, as people write them. Without a zone they are in this machine's."""

import re
from datetime import date, datetime, time, timedelta

from gpuprofile.errors import SelectorError, quoted
from gpuprofile.profiles.quantities import parse_duration

WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
LATEST = datetime(3000, 1, 1)


def parse_moment(text: str, after: float | None = None) -> float:
    """The Unix time of a date, such as `2031-05-04 09:00`.

    Given `after`, also `now`, a length of time from then, and the next `18:00`, `tomorrow` or `fri 9:30`.
    """
    words = " ".join(text.lower().split())
    try:
        if after is None or re.match(r"\d{4}-", words):
            moment = datetime.fromisoformat(re.sub(" ?(Z|UTC)$", "+00:00", words.upper())).timestamp()
        else:
            moment = _relative(words, after)
        if 0 < moment < LATEST.timestamp():
            return float(int(moment))
    except (ValueError, OverflowError, OSError, SelectorError):
        pass
    hint = "2031-05-04 09:00" if after is None else "8h, 18:00, 'fri 09:00' or '2031-05-04 09:00'"
    raise SelectorError(f"{quoted(text)} is not a time", hint=hint)


def _relative(words: str, after: float) -> float:
    if words == "now":
        return after
    named = re.fullmatch(r"(?P<day>[a-z]{3,9})? ?(?P<clock>\d\d?(:\d\d){1,2}|\d\d?(:\d\d)? ?[ap]m)?", words)
    if not named or not words:
        if not words[-1:].isalpha():  # a bare 18 is more likely an hour than 18 seconds
            raise ValueError
        return after + parse_duration(words.removeprefix("in ").removeprefix("+"))
    day, clock, start = named["day"], _clock(named["clock"] or "0:00"), datetime.fromtimestamp(after)
    if day in ("today", "tomorrow"):
        return datetime.combine(date.today() + timedelta(1 if day == "tomorrow" else 0), clock).timestamp()
    for days in range(8):
        moment = datetime.combine(start.date() + timedelta(days), clock)
        if moment > start and WEEKDAYS[moment.weekday()].startswith(day or ""):
            return moment.timestamp()
    raise ValueError


def _clock(words: str) -> time:
    hour, minute, second, *_ = map(int, [*re.findall(r"\d+", words), 0, 0])
    if words.endswith("m") and hour <= 12:
        hour = hour % 12 + (12 if words.endswith("pm") else 0)
    return time(hour, minute, second)


def show_moment(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}"
