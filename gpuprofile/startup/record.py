"""The state record: what we set, what was there before, and any hold. docs/architecture.md lists its fields."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .shapes import Changes, Choice, Record

# No shell, environment.d or registry gives these a meaning, nor `:`, `=` and `+`.
SAFE = "0123456789,_.-/ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def read_record(text: "str | None") -> "Record":
    """The fields of `1:key=value:...`, where `+2f` stands for a byte. Anything else counts as absent."""
    if not text or text[:2] != "1:" or text.strip(SAFE + ":=+"):
        return {}
    record = {}
    try:
        for field in text[2:].split(":"):
            key, value = field.split("=")
            if "+" in value:
                head, *rest = value.encode().split(b"+")
                value = os.fsdecode(head + b"".join([bytes([int(p[:2], 16)]) + p[2:] for p in rest]))
            if "\0" in value or "+" in key or key[-1] == ".":
                return {}
            record[key] = value
    except (ValueError, IndexError):
        return {}
    return record


def write_record(record: "Record") -> "str | None":
    text = "1"
    for key, value in record.items():
        if value.strip(SAFE):
            value = "".join([chr(b) if chr(b) in SAFE else f"+{b:02x}" for b in os.fsencode(value)])
        text += f":{key}={value}"
    return text if record else None


def recorded(record: "Record") -> "Changes":
    """The variables that we set or removed."""
    ours: Changes = {}
    for key, value in record.items():
        kind, _, name = key.partition(".")
        if name and kind in ("set", "unset"):
            ours[name] = value if kind == "set" else None
    return ours


def keys_of(name: str) -> "tuple[str, str, str]":
    """The fields that can be about one variable."""
    return "set." + name, "unset." + name, "was." + name


def hold_fields(choice: "Choice", holder: int) -> "Record":
    return {"hold": str(holder or os.getpid()), **{"choice." + key: value for key, value in choice.items()}}


def held_choice(record: "Record") -> "Choice":
    return {"source": "none", **{key[7:]: value for key, value in record.items() if key[:7] == "choice."}}
