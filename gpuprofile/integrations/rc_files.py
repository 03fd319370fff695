"""Where each shell loads the hook from. Every line does nothing once gpuprofile is uninstalled."""

import os
import re
import shutil
import sys
from pathlib import Path

import platformdirs

from gpuprofile.hardware.sysfs import read, rooted
from gpuprofile.integrations.changes import Block, OwnFile
from gpuprofile.integrations.dialects import DIALECTS
from gpuprofile.integrations.launcher import launcher


def config_home() -> Path:
    given = os.environ.get("XDG_CONFIG_HOME", "").strip()
    return Path(given) if os.path.isabs(given) else Path.home() / ".config"


def loading_line(shell: str) -> str:
    program = DIALECTS[shell].quote(launcher())
    if shell == "fish":
        return f"if test -x {program}; {program} init fish | source; end"
    if shell == "pwsh":
        return f"if (Test-Path -LiteralPath {program}) {{ & {program} init pwsh | Out-String | Invoke-Expression }}"
    return f'if [ -x {program} ]; then eval "$({program} init {shell})"; fi'


def _only_in_interactive_bash() -> str:
    """For files that sh reads too."""
    return f"case ${{BASH_VERSION:+bash}}$- in bash*i*) {loading_line('bash')} ;; esac"


def _fish(folder: Path) -> OwnFile:
    return OwnFile("fish", folder / "conf.d/gpuprofile.fish", os.fsencode(loading_line("fish") + "\n"))


def _bash_login() -> list[Block]:
    """A login shell, which tmux and macOS open, reads .bashrc only if its own file says so."""
    files = [Path.home() / name for name in (".bash_profile", ".bash_login", ".profile")]
    first = next((path for path in files if path.exists()), files[-1])
    text = (read(str(first)) or "") if first.is_file() else ""
    reads_bashrc = re.search(r"(?m)^[^#\n]*(?:\bsource|(?<![\w/.])\.)\s+\S*\.bashrc\b", text)
    return [] if reads_bashrc else [Block("bash as a login shell", first, _only_in_interactive_bash())]


def _powershell_profiles() -> dict[str, Path]:
    name = "Microsoft.PowerShell_profile.ps1"
    if sys.platform != "win32":
        return {"pwsh": config_home() / "powershell" / name}
    documents = platformdirs.user_documents_path()
    return {"pwsh": documents / "PowerShell" / name, "powershell": documents / "WindowsPowerShell" / name}


def user_rc_files() -> list[Block | OwnFile]:
    """For each shell that is installed."""
    changes: list[Block | OwnFile] = []
    if sys.platform != "win32":
        if shutil.which("bash"):
            changes += [Block("bash", Path.home() / ".bashrc", loading_line("bash")), *_bash_login()]
        if shutil.which("zsh"):
            folder = Path(os.environ.get("ZDOTDIR", "").strip() or Path.home()).absolute()
            changes.append(Block("zsh", folder / ".zshrc", loading_line("zsh")))
        if shutil.which("fish"):
            changes.append(_fish(config_home() / "fish"))
    profiles = _powershell_profiles().items()
    return changes + [
        Block(n, path, loading_line("pwsh"), wide_ok=True) for n, path in profiles if shutil.which(n)
    ]


def system_rc_files() -> list[Block | OwnFile]:
    etc = Path(rooted("/etc"))
    changes: list[Block | OwnFile] = []
    if sys.platform != "win32" and shutil.which("bash"):
        changes.append(
            OwnFile("bash", etc / "profile.d/gpuprofile.sh", os.fsencode(_only_in_interactive_bash() + "\n"))
        )
        if (etc / "bash.bashrc").exists():  # Debian's bash does not read profile.d unless it is a login shell
            changes.append(Block("bash", etc / "bash.bashrc", loading_line("bash")))
    if sys.platform != "win32" and shutil.which("zsh"):
        changes.append(
            Block("zsh", etc / ("zsh/zshrc" if (etc / "zsh").is_dir() else "zshrc"), loading_line("zsh"))
        )
    if sys.platform != "win32" and shutil.which("fish"):
        changes.append(_fish(etc / "fish"))
    pwsh = shutil.which("pwsh")
    if pwsh and (program := Path(pwsh).resolve()).with_name("pwsh.dll").exists():  # and not a wrapper
        profile = Path(rooted(str(program.with_name("profile.ps1"))))
        changes.append(Block("pwsh", profile, loading_line("pwsh"), wide_ok=True))
    return changes
