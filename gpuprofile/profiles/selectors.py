"""Selectors: every spelling of a device, read into one form."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from gpuprofile.errors import SelectorError, nearest, quoted

MAX_CARDS = 1024
FIRST_NAME_NUMBER = 100  # gpu:4090 is a name
VENDORS = ("nvidia", "amd", "intel")
WORDS = ("cpu", "gpu", "auto", "unmanaged", "none", "all", "cuda", *VENDORS)
PREFIXES = ("gpu", "cuda", "auto", "mig", "pci", "cpu", *VENDORS)
EXAMPLES = "cpu, gpu, gpu:0, gpu:0,1, 'gpu:RTX 4090' or auto"

# Patterns are compiled at their first use: `run auto` needs none of them.
_UUID = r"(?i)(gpu|mig|mig-gpu)-([0-9a-f][0-9a-f/-]{0,45})"
_PCI = r"(?i)(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2})(\.[0-7])?"
_RANGE = r"([0-9]+)(?: ?- ?([0-9]+))?"
_INSTANCE = r"([0-9]{1,4})\.([0-9]{1,4})"


class Selector(NamedTuple):
    """`items` are numbers (`2`), MIG instances (`0.1`), UUID prefixes or PCI addresses, or one name."""

    kind: Literal["cpu", "all", "cards", "name", "auto", "unmanaged"]
    items: tuple[str, ...] = ()
    vendor: str = ""
    number: int = 1  # of cards, for auto

    def __str__(self) -> str:
        """The canonical spelling."""
        if self.kind == "auto" and self.number > 1:
            return f"auto:{self.number}"
        if self.kind in ("cpu", "auto", "unmanaged"):
            return self.kind
        if self.kind == "cards" and all(map(is_instance, self.items)):
            return "mig:" + ",".join(self.items)
        items = [f"mig:{item}" if self.kind == "cards" and is_instance(item) else item for item in self.items]
        return f"{self.vendor or 'gpu'}:{','.join(items)}".rstrip(":")

    @property
    def names_cards(self) -> bool:
        return self.kind in ("all", "cards", "name")


CPU = Selector("cpu")


def is_instance(item: str) -> bool:
    return "." in item and ":" not in item


@lru_cache(maxsize=256)  # a choice carries its device as text, which is read once however often it is used
def parse_device(text: str) -> Selector | str:
    """A selector, or else the name of a profile, in lower case."""
    if not text.isascii():  # an East Asian keyboard types full-width letters
        text = re.sub("[\uff01-\uff5e]", lambda match: chr(ord(match[0]) - 0xFEE0), text)
    spelled = " ".join(text.split())
    word = spelled.lower()
    if word == "off":
        raise SelectorError("'off' is ambiguous", hint="cpu to hide every GPU, or unmanaged to set nothing")
    if not spelled or len(spelled) > 50 * MAX_CARDS or not spelled.isprintable():
        raise SelectorError(f"{quoted(spelled)} is not a device", hint=EXAMPLES)
    if word in ("cpu", "none", "-1"):
        return CPU
    if word in ("gpu", "all", "cuda", *VENDORS):
        return Selector("all", vendor=word if word in VENDORS else "")
    if word in ("auto", "unmanaged"):
        return Selector("auto" if word == "auto" else "unmanaged")
    if re.fullmatch(r"\w[\w .+-]*", word) and not re.fullmatch(r"[0-9][0-9 .-]*|" + _UUID[4:], word):
        return word
    return _parse_compound(re.sub(r"(?i)^/(device:)?", "", re.sub(r" ?([:,]) ?", r"\1", spelled)))


def _parse_compound(text: str) -> Selector:
    prefix, colon, rest = text.partition(":")
    prefix = prefix.lower()
    if not colon or prefix not in PREFIXES:
        first = text.partition(",")[0]
        if not (first[:1].isdigit() or re.fullmatch(_UUID, first) or re.fullmatch(_PCI, first)):
            raise SelectorError(f"{quoted(text)} is not a device", hint=suggest(text) or EXAMPLES)
        return _parse_list(text, "gpu", text)
    if prefix == "cpu":
        if rest != "0":
            raise SelectorError(f"{quoted(text)} is not a device", hint="cpu")
        return CPU
    if prefix == "auto":
        if not re.fullmatch(r"[0-9]{1,4}", rest) or not 1 <= int(rest) <= MAX_CARDS:
            raise SelectorError(
                f"{quoted(text)} needs a number of cards from 1 to {MAX_CARDS}", hint="auto:2"
            )
        return Selector("auto", number=int(rest))
    vendor = prefix if prefix in VENDORS else ""
    if prefix not in ("mig", "pci"):
        if rest.lower() == "all":
            return Selector("all", vendor=vendor)
        if rest.lower() in ("auto", "none", "cpu", "-1"):
            raise SelectorError(f"{quoted(text)} is not a device", hint=str(parse_device(rest)))
        if _is_name(rest):
            return Selector("name", (rest,), vendor)
    return _parse_list(text, prefix, rest)


def _is_name(text: str) -> bool:
    if re.fullmatch(r"[0-9]{1,9}", text):
        return int(text) >= FIRST_NAME_NUMBER
    return (
        bool(re.search(r"[^\W\d_]", text)) and not re.search(r"[,:]", text) and not re.fullmatch(_UUID, text)
    )


def _parse_list(text: str, prefix: str, rest: str) -> Selector:
    vendors = {prefix} & set(VENDORS)
    items: dict[str, None] = {}
    for entry in rest.removesuffix(",").split(","):
        own, colon, bare = entry.partition(":")
        if colon and own.lower() in ("gpu", "cuda", "mig", "pci", *VENDORS):
            prefix, entry = own.lower(), bare
            vendors |= {prefix} & set(VENDORS)
        if len(vendors) > 1:
            break
        for item in _parse_entry(text, prefix, entry):
            if item in items:
                raise SelectorError(f"{quoted(text)} lists card {item} twice", hint="name each card once")
            items[item] = None
        if len(items) > MAX_CARDS:
            raise SelectorError(
                f"{quoted(text)} lists more than {MAX_CARDS} cards", hint="gpu, for every card"
            )
    if any(map(is_instance, items)):  # they are NVIDIA's, which then goes without saying
        vendors = set() if vendors <= {"nvidia"} else {"nvidia", *vendors}
    if len(vendors) > 1:
        raise SelectorError(
            f"{quoted(text)} spans vendors, and a framework drives one vendor's cards at a time",
            hint="one job for each vendor",
        )
    first = next(iter(items))
    if len(items) == 1 and first.isdigit() and int(first) >= FIRST_NAME_NUMBER:
        return Selector("name", (first,), "".join(vendors))
    return Selector("cards", tuple(items), "".join(vendors))


def _parse_entry(text: str, prefix: str, entry: str) -> Iterable[str]:
    if prefix != "pci" and (match := re.fullmatch(_UUID, entry)):
        return [f"{match[1].upper()}-{match[2].lower()}"]
    if prefix == "mig":
        if match := re.fullmatch(_INSTANCE, entry):
            return [f"{int(match[1])}.{int(match[2])}"]
        raise SelectorError(f"{quoted(text)} is not a MIG instance", hint="mig:0.1, for instance 1 of card 0")
    if address := pci_address(entry):
        return [address]
    if prefix == "pci":
        raise SelectorError(f"{quoted(text)} is not a PCI address", hint="pci:01:00.0")
    match = re.fullmatch(_RANGE, entry)
    if not match:
        numbers = dict.fromkeys(re.findall(r"[0-9]+", entry)[:8])
        meant = f"mig:{entry}" if re.fullmatch(_INSTANCE, entry) else "gpu:" + ",".join(numbers or "0")
        raise SelectorError(f"{quoted(text)} is not a list of cards", hint=meant)
    first, last = (int(digits) if len(digits) < 10 else 10**9 for digits in (match[1], match[2] or match[1]))
    if first > last:
        raise SelectorError(f"the range in {quoted(text)} runs backwards", hint=f"gpu:{last}-{first}")
    if last >= MAX_CARDS and (entry != text or match[2] or last == 10**9):
        hint = "gpu, for every card" if match[2] else "one name, such as gpu:4090, or a list of numbers"
        raise SelectorError(f"{quoted(text)} goes past card {MAX_CARDS - 1}", hint=hint)
    return map(str, range(first, last + 1))


def pci_address(text: str) -> str | None:
    """`0000:0a:00.0` for any of its spellings."""
    match = re.fullmatch(_PCI, text)
    return f"{int(match[1] or '0', 16):04x}:{match[2].lower()}{match[3] or '.0'}" if match else None


def suggest(text: str, profiles: Iterable[str] = ()) -> str | None:
    """The nearest valid spelling of a mistyped selector or profile name."""
    word = text.lower().strip("'\"[]()/ ")
    if match := re.fullmatch(r"([a-z]*)[ _=.;:-]*([0-9][0-9,.-]*)|([a-z]+):(.+)", word):
        prefix = nearest(match[1] or match[3] or "gpu", PREFIXES)
        if prefix:
            return "cpu" if prefix == "cpu" else f"{prefix}:{match[2] or match[4]}"
    if re.match(r"(nvidia |geforce |tesla |quadro |radeon |rtx|gtx|[ahvtlb][0-9])", word):
        return nearest(word, profiles) or f"'gpu:{text}'"
    return nearest(word, [*profiles, *WORDS])


def parse_name(text: str) -> str:
    """The name to give a profile."""
    try:
        name = parse_device(text)
    except SelectorError:
        name = CPU
    if isinstance(name, Selector) or len(name) > 100:
        raise SelectorError(
            f"{quoted(text)} cannot name a profile: it reads as a selector, or is not a plain word",
            hint="a name such as default or train",
        )
    return name
