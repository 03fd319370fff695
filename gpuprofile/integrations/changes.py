"""The kinds of change that setup makes. Each knows whether it is needed, and records itself."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gpuprofile.errors import FileError
from gpuprofile.integrations.manifest import Manifest
from gpuprofile.integrations.undo import BEGIN, END, find_block
from gpuprofile.textfile import Style, decode, tilde, write_file

MARK = "gpuprofile"  # every file of ours has it in its text


class Change(Protocol):
    @property
    def subject(self) -> str:
        """What it reaches, such as `bash`."""

    @property
    def place(self) -> Path | str: ...

    def is_needed(self, manifest: Manifest) -> bool:
        """Raises FileError if it cannot be made."""

    def make(self, manifest: Manifest) -> None: ...


def current_bytes(path: Path) -> bytes | None:
    if not os.path.exists(path):
        return None
    if not path.is_file():
        raise FileError(f"{tilde(path)} is not a regular file", hint="move it away")
    try:
        return path.read_bytes()
    except OSError as error:
        raise FileError(f"cannot read {tilde(path)}: {error.strerror}", hint="check who owns it") from None


@dataclass(frozen=True)
class OwnFile:
    """A file that is ours alone."""

    subject: str
    place: Path
    data: bytes

    def is_needed(self, manifest: Manifest) -> bool:
        return current_bytes(self.place) != self.data or not manifest.find(self.place)

    def make(self, manifest: Manifest) -> None:
        old = current_bytes(self.place)
        previous = old.hex() if old is not None and MARK.encode() not in old.lower() else None
        with manifest.changing("file", self.place, previous=previous):
            write_file(self.place, self.data)


@dataclass(frozen=True)
class Block:
    """Lines between markers in a file of the user's, in that file's own encoding."""

    subject: str
    place: Path
    body: str
    wide_ok: bool = False  # only PowerShell reads UTF-16

    def _edit(self) -> tuple[bytes | None, bytes, bytes, Style]:
        """The old bytes, the new, what was added, and the style."""
        old = current_bytes(self.place)
        data = old or b""
        text, style = decode(data, str(self.place))
        if not self.wide_ok:
            if style.encoding != "utf-8":
                raise FileError(
                    f"{self.subject} cannot read {style.encoding}",
                    origin=tilde(self.place),
                    hint="save it as UTF-8",
                )
            style = style._replace(newline="\n")  # a shell would take a CR for part of the command
        block = style.encode(f"{BEGIN}\n{self.body}\n{END}\n")
        if span := find_block(data, style.encoding):
            return old, data[: span[0]] + block + data[span[1] :], block, style
        if BEGIN in text or END in text:
            raise FileError(
                "it has half of gpuprofile's block", origin=tilde(self.place), hint="delete those lines"
            )
        added = (style.encode("\n") if text and not text.endswith("\n") else b"") + block
        return old, data + added, added, style

    def is_needed(self, manifest: Manifest) -> bool:
        old, new, _, _ = self._edit()
        return old != new or not manifest.find(self.place)

    def make(self, manifest: Manifest) -> None:
        old, new, added, style = self._edit()
        earlier = bytes.fromhex((manifest.find(self.place) or {}).get("added", ""))
        line_end = style.encode("\n")
        if earlier.startswith(line_end) and not added.startswith(line_end):
            added = line_end + added
        with manifest.changing(
            "block", self.place, added=added.hex(), encoding=style.encoding, created=old is None
        ):
            if new != old:
                write_file(self.place, new)
