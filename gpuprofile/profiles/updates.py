"""From a command's options to the changes to a profile's keys."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuprofile.errors import SelectorError
from gpuprofile.profiles.keys import PROFILE_KEYS, fold, read_env
from gpuprofile.profiles.selectors import Selector, spell
from gpuprofile.profiles.spelling import nearest, quoted
from gpuprofile.profiles.store import WrittenProfile


def read_updates(
    device: Sequence[Selector | str], given: Mapping[str, object], env: list[str], unset: list[str]
) -> dict[str, Any]:
    """Values as they are to be written. None removes a key. `device` has the alternatives that were given."""
    updates: dict[str, Any] = {}
    variables: dict[str, str | None] = {}
    for key in unset:
        if key.lower().startswith("env."):
            variables[key[4:]] = None
        elif fold(key) in (*PROFILE_KEYS, "env"):
            updates[fold(key)] = None
        else:
            keys = [*PROFILE_KEYS, "env"]
            raise SelectorError(f"{quoted(key)} is not a key", hint=nearest(key, keys) or ", ".join(keys))
    if len(device) == 1 and isinstance(device[0], str):
        updates |= {"device": None, "profile": device[0]}
    elif device:
        updates["device"] = spell(device)
    updates |= {key: PROFILE_KEYS[key].as_written(value) for key, value in given.items()}
    for assignment in env:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise SelectorError(f"--env {quoted(assignment)} has no value", hint="--env NAME=VALUE")
        variables |= read_env({name: text})
    return updates | {"env": variables} if variables else updates


def keys_after(old: WrittenProfile | None, updates: Mapping[str, Any]) -> dict[str, str]:
    """The canonical keys that a profile will have. A bad value that is being replaced does not matter."""
    kept = {key: value for key, value in old.fields().items() if key not in updates} if old else {}
    keys = old._replace(value=kept).read().keys if old else {}
    return keys | {
        key: PROFILE_KEYS[key].parse(value)
        for key, value in updates.items()
        if key != "env" and value is not None
    }
