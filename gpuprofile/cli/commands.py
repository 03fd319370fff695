"""The table of commands, in the order of the help screen. A module is imported only when it is needed."""

from importlib import import_module

from gpuprofile.cli.parameters import Command

# Each command's module in this package, and its function there.
GROUPS = {
    "Choose": {
        "set": "choose.set_profile",
        "use": "choose.use",
        "shell": "choose.shell",
        "list": "listing.list_profiles",
        "remove": "choose.remove",
    },
    "Look": {
        "status": "status.status",
        "devices": "devices.devices",
        "doctor": "doctor.doctor",
    },
    "Run": {
        "run": "run.run",
        "batch": "batch.batch",
        "compare": "compare.compare",
        "jobs": "jobs.jobs",
        "logs": "jobs.logs",
        "cancel": "jobs.cancel",
    },
    "Run a server": {
        "reserve": "server.reserve",
        "config": "server.config",
    },
    "Reach every program": {
        "setup": "setup.setup",
        "env": "shell_code.env",
        "init": "shell_code.init",
    },
}
COMMANDS = {name: place for group in GROUPS.values() for name, place in group.items()}


def load(name: str) -> Command:
    module, _, function = COMMANDS[name].partition(".")
    command: Command = getattr(import_module(f"gpuprofile.cli.{module}"), function)
    return command
