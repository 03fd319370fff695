"""Amounts of memory and of time, as people write them."""

import re

from gpuprofile.errors import SelectorError, quoted

MIB = 1 << 20
GIB = 1 << 30
_NUMBER = r"([0-9]{1,15}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_size(value: object) -> int:
    """Bytes. `4GB` means 4 GiB, as it does on a card's box."""
    match = re.fullmatch(_NUMBER + r" *([kmgt])(?:i?b|i)?", str(value).strip().lower())
    size = int(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1)) if match else 0
    if size < MIB:
        raise SelectorError(
            f"{quoted(value)} is not a size of 1 MiB or more, with its unit", hint="4GiB or 512MiB"
        )
    return size


def parse_memory(value: object) -> str:
    """`growth`, a share such as `80%`, or a number of bytes."""
    text = str(value).strip().lower()
    hint = "growth, a share such as 80%, or a size such as 4GiB"
    if text == "growth":
        return text
    if match := re.fullmatch(_NUMBER + r" *(%?)", text):
        percent = round(float(match[1]) * (1 if match[2] else 100), 4)
        if not match[2] and (percent > 100 or text == "1"):
            raise SelectorError(f"memory {quoted(value)} has no unit", hint=hint)
        if not 0 < percent <= 100:
            raise SelectorError(f"memory {quoted(value)} is not above 0 and at most 100%", hint=hint)
        return f"{percent:g}%"
    try:
        return str(parse_size(text))
    except SelectorError:
        raise SelectorError(f"{quoted(value)} is not an amount of memory", hint=hint) from None


def show_memory(memory: str) -> str:
    """A parsed `memory` as it is written in a file."""
    if not memory.isdigit():
        return memory
    size = int(memory)
    return f"{size / GIB:g}GiB" if size >= GIB and size % (GIB // 4) == 0 else f"{size // MIB}MiB"


def show_size(size: int) -> str:
    """`24 GiB`, `2.6 GiB` or `480 MiB`."""
    return f"{size / GIB:.1f}".removesuffix(".0") + " GiB" if size >= GIB else f"{size / MIB:.0f} MiB"


def parse_duration(value: object) -> float:
    """Seconds, from `90`, `90s`, `15 min` or `1h30m`."""
    text = str(value).lower().replace(" ", "")
    part = _NUMBER + r"(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?)"
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if len(text) > 60 or not re.fullmatch(f"(?:{part})+", text):
        raise SelectorError(f"{quoted(value)} is not a length of time", hint="90s, 15m or 2h")
    return sum(float(amount) * _SECONDS[unit[0]] for amount, unit in re.findall(part, text))
