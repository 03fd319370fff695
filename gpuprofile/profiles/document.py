"""One TOML file, parsed within limits, that can say on which line a key stands."""

import re
from functools import cached_property
from typing import Any

from gpuprofile.errors import FileError, quoted
from gpuprofile.profiles.keys import fold, fold_name
from gpuprofile.system.files import decode, tilde
from gpuprofile.system.toml import parse_toml

VERSION = 1
MAX_DEPTH = 32
LONGEST_WORD = 500  # outside quotes. Python refuses to print a number of thousands of digits.

# Each alternative matches wherever it starts, so that no text takes more than linear time.
_LONG_STRING = r'"""(?:\\.?|[^\\])*?(?:"""|\Z)' + r"|\'\'\'.*?(?:\'\'\'|\Z)"
_STRING = r'"(?:\\.|[^"\\\n])*"?' + r"|'[^'\n]*'?"
_STRING_OR_COMMENT = rf"{_LONG_STRING}|{_STRING}|#[^\n]*"
_TOKEN = rf"(?s){_STRING_OR_COMMENT}|[\w-]+|[][{{}}.,=\n]"
_QUOTES = "\"'\u201c\u201d\u2018\u2019"
_BADLY_QUOTED = rf"\s*(\w+)\s*[=:]\s*[{_QUOTES}]?([^{_QUOTES}#{{[]+?)[{_QUOTES}]?\s*"
_ODD_BLANKS = "[\u00a0\u2000-\u200b\u202f\u3000\ufeff\x1a]"
# What TOML forbids but people type, outside strings: odd blanks, and `True`.
_SLIPS = f"(?s)(?P<keep>{_STRING_OR_COMMENT})|(?P<flag>=[ \t]*(?:True|False|TRUE|FALSE)\\b)|{_ODD_BLANKS}"


def _mend(match: re.Match[str]) -> str:
    return match["keep"] or (match["flag"] or " ").lower()


def _comparable(key: str) -> str:
    return fold(fold_name(key))


class Document:
    """Raises FileError, with the line, unless the file is TOML of a version that we know."""

    def __init__(self, path: str, content: bytes | str) -> None:
        self.path = path
        if isinstance(content, str):
            raise FileError(f"it {content}", origin=tilde(path), hint="mend or remove it")
        text, self.style = decode(content, path)
        self.text = re.sub(_SLIPS, _mend, text)
        self._check_limits()
        self.table = self._parse()
        self.top = self.entries(self.table)
        version = self.top.get("version", VERSION)
        if str(version).strip() not in (str(VERSION), f"{VERSION}.0"):
            newer = isinstance(version, int) and version > VERSION
            message = f"it has version {quoted(version)}, and this gpuprofile reads version {VERSION}"
            raise self.error(
                message, "version", hint="upgrade gpuprofile" if newer else f"version = {VERSION}"
            )

    def _check_limits(self) -> None:
        """Before parsing, since the parser recurses, and is quadratic in a dotted key's length."""
        depth = dots = 0
        for match in re.finditer(_TOKEN, self.text):
            token, excess = match[0], ""
            if token in "[]{}.,=\n":
                depth += (token in "[{") - (token in "]}")
                dots = dots + 1 if token == "." else 0
            elif len(token) > LONGEST_WORD and token[0] not in "#'\"":
                excess = f"it has a word of more than {LONGEST_WORD} characters"
            if depth + dots > MAX_DEPTH:
                excess = f"it nests deeper than {MAX_DEPTH} levels"
            if excess:
                line = self.text.count("\n", 0, match.start()) + 1
                raise FileError(excess, origin=self._at(line), hint="mend that line")

    def _parse(self) -> dict[str, Any]:
        try:
            return parse_toml(self.text)
        except ValueError as error:
            reason, _, place = str(error).rpartition(" (at ")
            lines = self.text.rstrip("\n").split("\n")
            named = re.match(r"line (\d+)", place)
            number = min(int(named[1]), len(lines)) if named else len(lines)
            unquoted = re.fullmatch(_BADLY_QUOTED, lines[number - 1][:200])
            meant = f'{unquoted[1]} = "{unquoted[2]}"' if unquoted else ""
            hint = meant if meant and meant != lines[number - 1].strip() else "mend that line"
            raise FileError(f"not valid TOML: {reason[:100]}", origin=self._at(number), hint=hint) from None

    def entries(self, table: object, *where: str, names: bool = False) -> dict[str, Any]:
        """A table by its folded keys, or by lower-case names if the keys are the user's own words."""
        if not isinstance(table, dict):
            raise self.error(f"{where[-1][:100]} is not a table", *where, hint=f"[{'.'.join(where)[:100]}]")
        found: dict[str, Any] = {}
        for spelled, value in table.items():
            key = fold_name(spelled) if names else fold(spelled)
            if key in found:
                raise self.error(f"{quoted(key)} is given twice", *where, key, hint="keep one")
            found[key] = value
        return found

    def error(self, message: str, *keys: str, hint: str | None) -> FileError:
        return FileError(message, origin=self.origin(*keys), hint=hint)

    def origin(self, *keys: str) -> str:
        """`~/a.toml, line 3`: the line of this dotted key, or else of the nearest table that holds it."""
        path = tuple(map(_comparable, keys))
        while path and path not in self._lines:
            path = path[:-1]
        return self._at(self._lines[path]) if path else tilde(self.path)

    @cached_property
    def _lines(self) -> dict[tuple[str, ...], int]:
        """Where each dotted key is first written. No TOML library tells."""
        lines: dict[tuple[str, ...], int] = {}
        line, in_value = 1, False
        words: tuple[str, ...] = ()
        table = key = words
        open_values: list[tuple[str, ...]] = []  # the keys of the arrays and inline tables around this place
        for token in re.findall(_TOKEN, self.text):
            if token == "=":
                key, in_value = (*(open_values[-1] if open_values else table), *words), True
            elif token in "[{" and in_value:
                open_values.append(key)
            elif token in "]}" and open_values:
                open_values.pop()
            elif token == "]" and words:
                table = key = words
            elif token == "\n":
                in_value = bool(open_values)
            if token in "=]":
                for length in range(1, len(key) + 1):
                    lines.setdefault(key[:length], line)
            if token in "[]{},=\n":
                words = ()
            elif token[0] not in ".#":
                words += (_comparable(token.strip("'\"")),)
            line += token.count("\n")
        return lines

    def _at(self, line: int) -> str:
        return f"{tilde(self.path)}, line {line}"
