"""One TOML file, parsed within limits, that can say on which line a key stands."""

import re
from typing import Any

from gpuprofile.errors import FileError, quoted
from gpuprofile.profiles.keys import fold
from gpuprofile.textfile import decode, parse_toml, tilde

VERSION = 1
MAX_DEPTH = 32

_STRING_OR_COMMENT = (
    r'''(?s)"""(?:\\.|[^\\])*?(?:"""|\Z)|\'\'\'.*?(?:\'\'\'|\Z)|"(?:\\.|[^"\\\n])*"?|'[^'\n]*'?|#[^\n]*'''
)
_QUOTES = "\"'\u201c\u201d\u2018\u2019"
_BADLY_QUOTED = rf"\s*(\w+)\s*[=:]\s*[{_QUOTES}]?([^{_QUOTES}#{{[]+?)[{_QUOTES}]?\s*"
_ODD_BLANKS = "[\u00a0\u2000-\u200b\u202f\u3000\ufeff\x1a]"


def tidy(text: str) -> str:
    """Mend what TOML forbids but people type, outside strings: odd blanks, and `True`."""

    def mend(match: re.Match[str]) -> str:
        return match["keep"] or (match["flag"].lower() if match["flag"] else " ")

    if not re.search(_ODD_BLANKS + "|True|False|TRUE|FALSE", text):
        return text
    pattern = (
        f"(?s)(?P<keep>{_STRING_OR_COMMENT[4:]})|(?P<flag>=[ \t]*(?:True|False|TRUE|FALSE)\\b)|{_ODD_BLANKS}"
    )
    return re.sub(pattern, mend, text)


class Document:
    """Raises FileError, with the line, unless the file is TOML of a version that we know."""

    def __init__(self, path: str, content: bytes | str) -> None:
        self.path = path
        if isinstance(content, str):
            raise FileError(f"it {content}", origin=tilde(path), hint="mend or remove it")
        text, self.style = decode(content, path)
        self.text = tidy(text)
        self._check_depth()
        self.table = self._parse()
        version = self.entries(self.table).get("version", VERSION)
        if str(version).strip() not in (str(VERSION), f"{VERSION}.0"):
            newer = isinstance(version, int) and version > VERSION
            raise FileError(
                f"it has version {quoted(version)}, and this gpuprofile reads version {VERSION}",
                origin=self.origin("version"),
                hint="upgrade gpuprofile" if newer else f"version = {VERSION}",
            )

    def _check_depth(self) -> None:
        """Before parsing, since the parser recurses, and is quadratic in a dotted key's length."""
        if sum(map(self.text.count, "[{.")) <= MAX_DEPTH:
            return
        bare = re.sub(_STRING_OR_COMMENT, lambda match: "\n" * match[0].count("\n"), self.text)
        depth = dots = 0
        for match in re.finditer(r"[][{}.,=\n]", bare):
            depth += (match[0] in "[{") - (match[0] in "]}")
            dots = dots + 1 if match[0] == "." else 0
            if depth + dots > MAX_DEPTH:
                line = bare.count("\n", 0, match.start()) + 1
                raise FileError(
                    f"it nests deeper than {MAX_DEPTH} levels", origin=self._at(line), hint="flatten it"
                )

    def _parse(self) -> dict[str, Any]:
        try:
            return parse_toml(self.text)
        except ValueError as error:
            reason, _, place = str(error).partition(" (at ")
            lines = self.text.rstrip("\n").split("\n")
            number = (
                min(int(match[1]), len(lines)) if (match := re.match(r"line (\d+)", place)) else len(lines)
            )
            unquoted = re.fullmatch(_BADLY_QUOTED, lines[number - 1][:200])
            meant = f'{unquoted[1]} = "{unquoted[2]}"' if unquoted else ""
            hint = meant if meant and meant != lines[number - 1].strip() else "mend that line"
            raise FileError(f"not valid TOML: {reason[:100]}", origin=self._at(number), hint=hint) from None

    def entries(self, table: object, *where: str, names: bool = False) -> dict[str, Any]:
        """A table by its folded keys, or by lower-case names if the keys are the user's own words."""
        if not isinstance(table, dict):
            raise FileError(
                f"{where[-1]} is not a table", origin=self.origin(*where), hint=f"[{'.'.join(where)}]"
            )
        found: dict[str, Any] = {}
        for spelled, value in table.items():
            key = " ".join(spelled.lower().split()) if names else fold(spelled)
            if key in found:
                raise FileError(
                    f"{quoted(key)} is given twice", origin=self.origin(*where, key), hint="keep one"
                )
            found[key] = value
        return found

    def origin(self, *keys: str) -> str:
        """`~/a.toml, line 3`: the line of the last of `keys` that follows the others."""
        text = re.sub(_STRING_OR_COMMENT, lambda match: "" if match[0][0] == "#" else match[0], self.text)
        position = -1
        for key in keys:
            word = re.escape(key).replace("_", "[-_ ]")
            pattern = re.compile(rf"(?im)(?:^|[\[.{{,])[ \t]*[\"']?[ \t]*{word}[ \t]*[\"']?[ \t]*(?=[].=])")
            if match := pattern.search(text, max(position, 0)):
                position = match.end()
        return self._at(text.count("\n", 0, position) + 1) if position >= 0 else tilde(self.path)

    def _at(self, line: int) -> str:
        return f"{tilde(self.path)}, line {line}"
