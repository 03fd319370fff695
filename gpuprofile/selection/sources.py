"""The sources of a choice, highest first: what each is called, and how it is read and taken back."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuprofile.errors import FileError, GpuProfileError, SelectorError, quoted
from gpuprofile.profiles.selectors import Selector, parse_device, suggest
from gpuprofile.profiles.store import Profile, Store, WrittenProfile, read_choice_file
from gpuprofile.startup import HOST, UNTRUSTED, find_files, folders
from gpuprofile.startup.formats import read_choice
from gpuprofile.startup.values import Choice
from gpuprofile.textfile import tilde


class Rank(NamedTuple):
    """The texts may hold {path}, {folder}, {profile}, {masks}, {mask_names} and {variable}."""

    origin: str  # in an error, or in doctor's findings
    chosen_by: str
    clear: str = ""
    names_profile: bool = False  # `chosen_by` is followed by the profile's name, if there is one


RANKS = {
    "run": Rank("gpuprofile run", "gpuprofile run", names_profile=True),
    "mask": Rank("", "{masks}, which gpuprofile did not set", "unset {mask_names}"),
    "scheduler": Rank("the scheduler", "the scheduler, for this job"),
    "variable": Rank("GPUPROFILE", "GPUPROFILE={variable}", "unset GPUPROFILE", names_profile=True),
    "project": Rank("{path}", "{path}", "gpuprofile use --clear, in {folder}", names_profile=True),
    "environment": Rank("{path}", "{path}", "gpuprofile use --env --clear", names_profile=True),
    "user": Rank("{path}", "profile {profile} in {path}", "gpuprofile remove default"),
    "system": Rank("{path}", "profile {profile} in {path}"),
    "none": Rank("", "nothing"),
}


def rank_of(source: str) -> Rank:
    """A held choice may come from a later version, with a source that this one does not know."""
    return RANKS.get(source, RANKS["run"])


def outranks(source: str, other: str) -> bool:
    order = list(RANKS.values())
    return order.index(rank_of(source)) < order.index(rank_of(other))


File = tuple[str, str, bytes | str]


class Source(NamedTuple):
    """One source, read. With an `error`, `profile` holds what could still be made out."""

    name: str  # run, variable, project, environment, user or system
    path: str | None
    profile: Profile
    origin: Callable[[], str | None]
    error: GpuProfileError | None = None

    def choice(self) -> Choice:
        keys = dict(self.profile.keys)
        if keys.get("device") in ("cpu", "unmanaged") and not self.error:
            keys.pop("require", None)
        return read_choice({"source": self.name, "path": self.path, **keys})


def store_path(system: bool = False) -> str:
    return os.path.join(folders()[0 if system else 1], "config.toml")


def files_here(prefix: str = "", script: str = "") -> list[File]:
    return find_files(folders(), prefix, script)


class Sources:
    """The files that were found, as one set of profiles and settings."""

    def __init__(self, files: Sequence[File]) -> None:
        self.files = {role: (path, content) for role, path, content in files if content != UNTRUSTED}
        self.ignored = [path for _, path, content in files if content == UNTRUSTED]
        self._stores: dict[str, Store | FileError | None] = {}

    def store(self, role: str) -> Store | None:
        """The `user` or `system` store. Raises FileError if it is broken."""
        if role not in self._stores:
            try:
                self._stores[role] = Store(role, *self.files[role], HOST) if role in self.files else None
            except FileError as error:
                self._stores[role] = error
        store = self._stores[role]
        if isinstance(store, FileError):
            raise store
        return store

    def working_stores(self) -> list[Store]:
        stores = []
        for role in ("user", "system"):
            with contextlib.suppress(FileError):
                stores.append(self.store(role))
        return [store for store in stores if store]

    def names(self) -> list[str]:
        """Of the profiles that can be found."""
        return list(dict.fromkeys(name for store in self.working_stores() for name in store.profiles))

    def settings(self) -> dict[str, str]:
        system = self.store("system")
        return system.settings() if system else {}

    def entry(self, name: str) -> WrittenProfile:
        for role in ("user", "system"):
            if (store := self.store(role)) and name in store.profiles:
                return store.profiles[name]
        hint = suggest(name, self.names()) or f"gpuprofile list, or gpuprofile set {quoted(name)} gpu:0"
        raise SelectorError(f"{quoted(name)} is neither a device nor a profile", hint=hint)

    def expand(self, profile: Profile, seen: tuple[str, ...] = ()) -> Profile:
        """The profile with the one that it names beneath it, its own keys winning."""
        keys = dict(profile.keys)
        if "device" in keys and isinstance(parse_device(keys["device"]), str):
            keys["profile"] = keys.pop("device")
        if "pool" in keys:
            keys["pool"] = str(self.cards_named(keys["pool"], seen))
        name = keys.get("profile")
        if name is None:
            return profile._replace(keys=keys)
        if name in seen or len(seen) > 32:
            raise SelectorError(f"the profile {quoted(name)} leads back to itself", hint="give it a device")
        base = self.expand(self.entry(name).read(), (*seen, name))
        return Profile(base.keys | keys, base.env | profile.env, profile.unknown + base.unknown)

    def expand_keys(self, keys: Mapping[str, str], name: str | None = None) -> dict[str, str]:
        """The same for the keys of a profile that is about to be stored as `name`."""
        return self.expand(Profile(dict(keys), {}), (name,) if name else ()).keys

    def cards_named(self, spelling: str, seen: tuple[str, ...] = ()) -> Selector:
        """A `pool` or `reserved`, which may be a profile's name."""
        selector = parse_device(
            self.expand(Profile({"device": spelling}, {}), seen).keys.get("device", "cpu")
        )
        if isinstance(selector, str) or not selector.names_cards:
            raise SelectorError(f"{quoted(spelling)} names no cards", hint="gpu:2-7")
        return selector

    def spelled(self, name: str, spelling: str) -> Source:
        """A selector or a profile's name, from a request or the variable."""

        def read() -> Profile:
            return Profile({"device": str(parse_device(spelling))}, {})

        source = self._read(name, None, read, lambda: "GPUPROFILE" if name == "variable" else None)
        profile = source.profile.keys.get("profile")
        return (
            source._replace(path=self.entry(profile).document.path)
            if profile and not source.error
            else source
        )

    def ranked(self, variable: str) -> Iterator[Source]:
        if variable:
            yield self.spelled("variable", variable)
        for role in ("project", "environment", "user", "system"):
            if role in self.files and (source := self._from_file(role)):
                yield source

    def _from_file(self, role: str) -> Source | None:
        path, content = self.files[role]
        try:
            store = self.store(role) if role in ("user", "system") else None
            entry = store.profiles.get("default") if store else read_choice_file(path, content)
        except FileError as error:
            return Source(role, path, Profile({}, {}), lambda: tilde(path), error)
        if entry is None:
            typos = [error for error in store.unknown_keys() if error.hint] if store else []
            return Source(role, path, Profile({}, {}), lambda: tilde(path), typos[0]) if typos else None
        source = self._read(
            role, path, entry.read, lambda: entry.origin("device") if store else _choice_origin(entry)
        )
        if source.error:
            return _keeping_require(source, entry)
        if not source.profile.keys and not source.profile.env:  # an empty file chooses nothing
            return source._replace(error=source.profile.typos[0]) if source.profile.typos else None
        if store:
            source.profile.keys["profile"] = "default"
        return source

    def _read(
        self, name: str, path: str | None, read: Callable[[], Profile], origin: Callable[[], str | None]
    ) -> Source:
        try:
            return Source(name, path, self.expand(read()), origin)
        except GpuProfileError as error:
            error.origin = error.origin or origin()
            return Source(name, path, Profile({}, {}), origin, error)


def _choice_origin(entry: WrittenProfile) -> str:
    return entry.origin("device" if "device" in entry.fields() else "profile")


def _keeping_require(source: Source, entry: WrittenProfile) -> Source:
    """`require` survives its source being skipped."""
    try:
        required = entry._replace(value={"require": entry.fields().get("require", False)}).read()
    except FileError:
        return source
    return source._replace(profile=required)
