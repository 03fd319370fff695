"""Finds the command that was typed and calls it, or answers the options that stand without one."""

import gpuprofile
from gpuprofile.cli.arguments import parse
from gpuprofile.cli.commands import COMMANDS, GROUPS, load
from gpuprofile.errors import UsageError, nearest, quoted

ALIASES = {"--show-completion": "init"}  # the shell hook brings completion with it


def serve(words: list[str]) -> None:
    if words[:1] == ["--json"]:
        words = [*(words[1:2] or ["status"]), "--json", *words[2:]]
    name = ALIASES.get(words[0], words[0]) if words else "status"
    if name in COMMANDS:
        command = load(name)
        command.function(**parse(name, command, words[1:]))
    elif name == "--install-completion":
        from gpuprofile.cli.setup import install_completion

        install_completion()
    elif name == "--version":
        print(f"gpuprofile {gpuprofile.__version__}")
    elif name in ("-h", "--help", "help"):
        _show_help()
    else:
        meant = nearest(name, [*COMMANDS, "--version"])
        kind = "option" if name.startswith("-") else "command"
        raise UsageError(f"there is no {kind} {quoted(name)}", hint=f"gpuprofile {meant or '--help'}")


def _show_help() -> None:
    from gpuprofile.cli.output import show

    show("usage: gpuprofile [--version] [COMMAND] [OPTIONS]")
    show()
    show("Say once which GPU to use, and every program obeys.")
    show("Start with: ", ("gpuprofile set default gpu:0", "bold"))
    for title, group in GROUPS.items():
        show()
        show((title, "bold"))
        for name in group:
            show((f"  {name:<10}", "cyan"), (load(name).function.__doc__ or "").partition("\n")[0].strip())
    show()
    show("With no command it shows the status. For a command's options: gpuprofile COMMAND --help")
