"""Our values as text in the state record, and as plain data for the cache and the helper.

A record lives on in running programs, so its form only gains keys.

The state record, GPUPROFILE_STATE, is `1:key=value:key=value`. Unknown keys are passed over.

    set.NAME, unset.NAME   what we set the variable to, or that we removed it
    sum.NAME               in place of `set` for a profile's `env`, which can be secret: the value's checksum
    was.NAME               its value before, if it had one
    script.NAME            what a script's mask came to inside the choice
    variable, job          the GPUPROFILE and the scheduler's job then
    choice.KEY, hold       a held choice, and the process that holds it
    claims, claim          the claimed cards, and the mark that descendants share them under
    claims_dir             the folder of those claims
"""

from __future__ import annotations

import os

from . import MASKS, ORDER, STATE, checksum
from .values import Answer, Assignment, Choice, Claimed, Hold, Outcome, Record, Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable, Mapping

# No shell, environment.d or registry gives these a meaning, nor `:`, `=` and `+`.
SAFE = "0123456789,_.-/ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
# How the variables begin that we set of our own accord. Any other comes from a profile's `env`.
FOR_FRAMEWORKS = ("TF_FORCE_GPU", "XLA_PYTHON_CLIENT_PRE", "CUPY_GPU", "PYTORCH_NVML")
FOR_GRAPHICS = (
    "OLLAMA_VULKAN",
    "GGML_VK",
    "VK_",
    "MESA_VK",
    "DRI_PRIME",
    "__NV_",
    "__GLX_",
    "EGL_",
    "MUJOCO_EGL",
)
OWN = (*MASKS, ORDER, "GPUPROFILE", *FOR_FRAMEWORKS, *FOR_GRAPHICS)
SUM = "gpuprofile-checksum-"  # stands for a value of ours that the user has since replaced


def read_fields(text: str | None) -> dict[str, str]:
    """The fields of `1:key=value:...`, where `+2f` stands for a byte. Anything else counts as absent."""
    if not text or text[:2] != "1:" or text.strip(SAFE + ":=+"):
        return {}
    fields = {}
    try:
        for field in text[2:].split(":"):
            key, value = field.split("=")
            value = _unescaped(value) if "+" in value else value
            if "\0" in value or "+" in key or key[-1] == ".":
                return {}
            fields[key] = value
    except (ValueError, IndexError):
        return {}
    return fields


def _unescaped(value: str) -> str:
    head, *escaped = value.encode().split(b"+")
    return os.fsdecode(head + b"".join(bytes([int(part[:2], 16)]) + part[2:] for part in escaped))


def encodable(text: str) -> str:
    """Text that this locale cannot spell reaches the environment as UTF-8, as it stands in its file."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode("utf-8", "surrogateescape"))
    return text


def write_fields(fields: Mapping[str, str]) -> str | None:
    def escaped(value: str) -> str:
        data = os.fsencode(encodable(value))
        return "".join(chr(byte) if chr(byte) in SAFE else f"+{byte:02x}" for byte in data)

    return "1" + "".join(f":{key}={escaped(value)}" for key, value in fields.items()) if fields else None


def number(fields: Mapping[str, str], key: str) -> int:
    """A field that should be a whole number, else 0."""
    text = fields.get(key, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else 0


def read_record(environ: Mapping[str, str]) -> Record:
    fields = read_fields(environ.get(STATE))
    assignments, held, scripts_masks = {}, {}, {}
    for key, value in fields.items():
        kind, _, name = key.partition(".")
        if name and kind in ("set", "unset"):
            assignments[name] = Assignment(value if kind == "set" else None, fields.get("was." + name))
        elif name and kind == "sum":
            present = environ.get(name.upper() if os.name == "nt" else name)
            if present is not None:
                assignments[name] = Assignment(present if _sum(present) == value else SUM + value)
        elif kind == "choice":
            held[name] = value
        elif kind == "script":
            scripts_masks[name] = value
    hold = Hold(number(fields, "hold"), read_choice(held)) if "hold" in fields else None
    slots = [slot for slot in fields.get("claims", "").split(",") if slot]
    claim = (
        Claimed(slots, fields.get("claim", ""), fields["claims_dir"])
        if slots and "claims_dir" in fields
        else None
    )
    return Record(assignments, fields.get("variable", ""), fields.get("job", ""), hold, claim, scripts_masks)


def write_record(record: Record) -> str | None:
    fields = {}
    for name, assignment in record.assignments.items():
        if assignment.value is not None and not name.startswith(OWN):
            fields[f"sum.{name}"] = _sum(assignment.value)
            continue
        fields[f"unset.{name}" if assignment.value is None else f"set.{name}"] = assignment.value or ""
        if assignment.before is not None:
            fields[f"was.{name}"] = assignment.before
    fields.update({f"script.{name}": mask for name, mask in record.scripts_masks.items()})
    fields.update(_given(variable=record.variable, job=record.job))
    if record.hold:  # last but for the claim: the warm path knows a held record by what stands before the pid
        fields.update({f"choice.{key}": value for key, value in choice_fields(record.hold.choice).items()})
        fields["hold"] = str(record.hold.pid)
    if record.claim:
        fields.update(
            claims=",".join(record.claim.slots), claim=record.claim.mark, claims_dir=record.claim.folder
        )
    return write_fields(fields)


def _sum(value: str) -> str:
    return value[len(SUM) :] if value.startswith(SUM) else checksum(os.fsencode(encodable(value))).hex()


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def choice_fields(choice: Choice) -> dict[str, str]:
    own = {**choice.fields(), "keys": None, "alternatives": None, "otherwise": choice.alternatives}
    return _given(**{**own, **choice.keys})


def read_choice(fields: Mapping[str, str | None]) -> Choice:
    keys = _given(**{**fields, "otherwise": None, "alternatives": fields.get("otherwise")})
    own = {name: keys.pop(name) for name in Choice.__annotations__ if name in keys and name != "keys"}
    return Choice(**own, keys=keys)


def outcome_fields(outcome: Outcome) -> dict[str, Any]:
    """As the warm path applies it."""
    return {"changes": outcome.changes, "choice": choice_fields(outcome.choice), "guarded": outcome.guarded}


def plain(value: Any) -> Any:
    """As data that marshal can write. A value becomes its fields, with its class's name under the key None."""
    if isinstance(value, Value):
        return {None: type(value).__name__, **plain(vars(value))}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return type(value)(map(plain, value)) if isinstance(value, (list, tuple)) else value


def restored(data: Any) -> Any:
    """What `plain` was given."""
    if isinstance(data, dict):
        fields = {key: restored(item) for key, item in data.items() if key is not None}
        kinds = (kind for kind in Value.__subclasses__() if kind.__name__ == data[None])
        return next(kinds)(**fields) if None in data else fields
    return type(data)(map(restored, data)) if isinstance(data, (list, tuple)) else data


def lifetime(answers: Iterable[Answer]) -> dict[str, object]:
    """What a cache entry that rests on these answers must say, for the warm path's reader to let it lapse."""
    limits = [pair for answer in answers for pair in [("boot", answer.boot), ("expires", answer.expires)]]
    return {name: limit for name, limit in limits if limit is not None}
