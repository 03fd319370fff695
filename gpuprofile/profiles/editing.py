"""Changes stores, pins and project files, keeping their comments, order and encoding."""

import contextlib
import os
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import filelock
import tomlkit

from gpuprofile.errors import FileError, SelectorError, nearest, quoted
from gpuprofile.profiles.document import VERSION, Document
from gpuprofile.profiles.keys import PROFILE_KEYS, fold, read_env
from gpuprofile.profiles.selectors import parse_device
from gpuprofile.profiles.store import WrittenProfile
from gpuprofile.startup import MAX_FILE, UNTRUSTED, checksum, read_file
from gpuprofile.startup.cache import cache_folder
from gpuprofile.textfile import tilde, write_error, write_file, writing

Table = MutableMapping[str, Any]

# New values by key. None removes a key, and `env` maps names to values in the same way.
Updates = Mapping[str, Any]

LOCK_PATIENCE = 120


@contextlib.contextmanager
def locked(lock_path: str, path: str) -> Iterator[None]:
    """Keep other writers of `path` out."""
    try:
        os.makedirs(os.path.dirname(lock_path), exist_ok=True)
        lock = filelock.FileLock(lock_path, timeout=LOCK_PATIENCE)
        lock.acquire()
    except filelock.Timeout:
        raise FileError(f"another gpuprofile is still writing {tilde(path)}", hint="end it") from None
    except OSError as error:
        raise write_error(path, error) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _editing(path: str, is_store: bool) -> Iterator[tomlkit.TOMLDocument]:
    # A store's lock stands beside it, for homes that machines share. A project is not littered with one.
    name = "writing-" + checksum(os.fsencode(os.path.realpath(path))).hex()[-1]
    folder = None if is_store else cache_folder()
    with locked(os.path.join(folder, name) if folder else path + ".lock", path):
        dangling = os.path.islink(path) and not os.path.lexists(os.path.realpath(path))
        content = None if dangling else read_file(path, is_store)
        if content == UNTRUSTED:
            raise FileError(
                f"it {UNTRUSTED}, so it would not count", origin=tilde(path), hint="chown or remove it"
            )
        before = Document(
            path, f"version = {VERSION}\n".encode() if content is None and is_store else content or b""
        )
        document = tomlkit.parse(before.text)
        yield document
        text = document.as_string()
        if not is_store and not text.strip() and not os.path.islink(path):
            with writing(path), contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            return
        data = before.style.mark + before.style.encode(text)
        if len(data) > MAX_FILE:
            raise FileError("it would grow past 1 MiB", origin=tilde(path), hint="remove some profiles")
        Document(path, data)  # never save what could not be read back
        if data != content:
            write_file(path, data)


def _key(table: Table, wanted: str, exact: bool = False) -> str:
    """The file's own spelling of a key, or of a name if `exact`."""
    same = (lambda text: " ".join(text.lower().split())) if exact else fold
    return next((key for key in table if same(key) == same(wanted)), wanted)


def _child(path: str, table: Table, name: str, exact: bool = False, holds_tables: bool = True) -> Table:
    key = _key(table, name, exact)
    if key not in table:
        inline = isinstance(table, tomlkit.items.InlineTable)
        table[key] = tomlkit.inline_table() if inline else tomlkit.table(is_super_table=holds_tables)
    child = table[key]
    if not isinstance(child, MutableMapping):
        raise FileError(f"{key} is not a table", origin=tilde(path), hint="mend or remove that key")
    return child


def _profiles(path: str, document: Table, host: str | None) -> Table:
    section = _child(path, _child(path, document, "hosts"), host, exact=True) if host else document
    return _child(path, section, "profiles")


def _update(table: Table, updates: Updates) -> None:
    for name, value in updates.items():
        key = _key(table, name)
        if isinstance(value, Mapping):
            if not isinstance(table.get(key), MutableMapping):
                table[key] = tomlkit.inline_table()
            for variable, text in value.items():
                _put(table[key], variable, text)
            value = table[key] or None
        if value is None or not isinstance(value, Mapping):
            _put(table, key, value)


def _put(table: Table, key: str, value: object) -> None:
    if value is not None:
        table[key] = value
    elif key in table:
        del table[key]


def save_profile(path: str, name: str, updates: Updates, host: str | None = None) -> None:
    """Make or change a profile. Keys that are not named stay as they are."""
    with _editing(path, is_store=True) as document:
        profiles = _profiles(path, document, host)
        key = _key(profiles, name, exact=True)
        if key in profiles and not isinstance(profiles[key], MutableMapping):  # the short form
            changes = {k: v for k, v in updates.items() if v is not None}
            if set(changes) == {"device"}:
                profiles[key] = changes["device"]
                return
            table = tomlkit.inline_table()
            table["device"] = str(profiles[key])
            profiles[key] = table
        _update(_child(path, profiles, key, exact=True, holds_tables=False), updates)


def remove_profile(path: str, name: str, host: str | None = None) -> None:
    with _editing(path, is_store=True) as document:
        profiles = _profiles(path, document, host)
        _put(profiles, _key(profiles, name, exact=True), None)


def save_choice(path: str, updates: Updates) -> None:
    """Change a project file or pin. One that is left empty is deleted."""
    with _editing(path, is_store=False) as document:
        _update(document, updates)


def read_updates(
    device: str | None, given: Mapping[str, object], env: list[str], unset: list[str]
) -> dict[str, Any]:
    """Values as they are to be written. None removes a key."""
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
    if device is not None:
        chosen = parse_device(device)
        is_name = isinstance(chosen, str)
        updates |= {"device": None if is_name else str(chosen), "profile": chosen if is_name else None}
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
