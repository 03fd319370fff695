"""Messages, and other people's text made safe to print in them."""

import sys


def say(message: str) -> None:
    try:
        sys.stderr.write(f"gpuprofile: {message}\n")
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):  # stderr is closed, or None under pythonw
        pass


def printable(text: str) -> str:
    """The text with control characters, escape codes and undecodable bytes spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def duration(seconds: float) -> str:
    """`45s`, `12m`, `3h05m` or `2d04h`."""
    minutes, rest = divmod(max(int(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m" if minutes else f"{rest}s"
