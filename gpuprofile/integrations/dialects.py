"""How each shell spells a variable. Users' text is quoted here and nowhere else.

The prompt loads this module, so it imports next to nothing.
"""

from gpuprofile.errors import GpuProfileError
from gpuprofile.startup.formats import SAFE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping


class Posix:
    """bash, zsh and sh."""

    ASSIGN = "export {name}={value};"
    REMOVE = "unset {name};"

    def quote(self, text: str) -> str:
        return "'" + text.replace("'", "'\\''") + "'"

    def assign(self, name: str, value: str) -> str:
        return self.ASSIGN.format(name=name, value=self.quote(value))

    def remove(self, name: str) -> str:
        return self.REMOVE.format(name=name)

    def keep(self, name: str, items: "Iterable[str]") -> str:
        """A list for the hook's own use, not exported."""
        return f"{name}=({' '.join(map(self.quote, items))});"

    def script(self, changes: "Mapping[str, str | None]") -> str:
        # A name can come from a state record, which anything may have written.
        names = [name for name in changes if name.isascii() and name.isidentifier()]
        lines = [
            self.remove(name) if (value := changes[name]) is None else self.assign(name, value)
            for name in names
        ]
        return "".join(line + "\n" for line in lines if line)


class Fish(Posix):
    ASSIGN = "set -gx {name} {value};"
    REMOVE = "set -eg {name}; or true;"

    def quote(self, text: str) -> str:
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"

    def keep(self, name: str, items: "Iterable[str]") -> str:
        return f"set -g {name} {' '.join(map(self.quote, items))};"


class PowerShell(Posix):
    ASSIGN = "$env:{name} = {value};"
    REMOVE = "Remove-Item -ErrorAction Ignore Env:{name};"

    def quote(self, text: str) -> str:
        """In ASCII: the console's code page is unknown, and curly quotes end a string too."""
        if text.isascii() and text.isprintable():
            return "'" + text.replace("'", "''") + "'"
        data = text.encode("utf-16-le", "surrogatepass")
        units = [str(int.from_bytes(data[at : at + 2], "little")) for at in range(0, len(data), 2)]
        return f"(-join [char[]]({','.join(units)}))"

    def keep(self, name: str, items: "Iterable[str]") -> str:
        return f"$global:{name} = @({', '.join(map(self.quote, items))});"


class Tcsh(Posix):
    ASSIGN = "setenv {name} {value};"
    REMOVE = "unsetenv {name};"

    def quote(self, text: str) -> str:
        return super().quote(text).replace("!", "\\!").replace("\n", "\\\n")


class Cmd(Posix):
    """For a batch file."""

    REMOVE = '@set "{name}="'

    def quote(self, text: str) -> str:
        if '"' in text or not text.isprintable():
            raise GpuProfileError(f"cmd cannot hold the value {text!r}", hint="PowerShell, or gpuprofile run")
        return '"' + text.replace("%", "%%") + '"'

    def assign(self, name: str, value: str) -> str:
        return "@set " + self.quote(f"{name}={value}")


class Dotenv(Posix):
    ASSIGN = "{name}={value}"
    REMOVE = ""

    def quote(self, text: str) -> str:
        if not text.strip(SAFE + ":=+%"):
            return text  # Docker's --env-file would keep the quotes
        if not {"'", "\\", "\n", "\r"} & set(text):
            return f"'{text}'"
        escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"}
        return '"' + "".join(escapes.get(character, character) for character in text) + '"'


DIALECTS = {
    "bash": Posix(),
    "zsh": Posix(),
    "sh": Posix(),
    "fish": Fish(),
    "pwsh": PowerShell(),
    "tcsh": Tcsh(),
    "cmd": Cmd(),
    "dotenv": Dotenv(),
}
ALIASES = {"powershell": "pwsh", "csh": "tcsh", ".env": "dotenv", "env": "dotenv", "dash": "sh", "ksh": "sh"}


def shell_named(text: str) -> str | None:
    """The dialect's name for `PowerShell`, `-bash` or `/bin/zsh`."""
    name = text.strip().lower().replace("\\", "/").rpartition("/")[2].lstrip("-").removesuffix(".exe")
    name = ALIASES.get(name, name)
    return name if name in DIALECTS else None
