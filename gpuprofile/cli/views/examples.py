"""The examples at the end of a command's help."""

from importlib.resources import files

from rich.console import Console
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from gpuprofile.system.toml import parse_toml


def examples_of(command: str) -> dict[str, str]:
    examples: dict[str, str] = parse_toml(files("gpuprofile.cli").joinpath("examples.toml").read_text())[
        command
    ]
    return examples


def show_examples(command: str) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold cyan", no_wrap=True)
    for line, purpose in examples_of(command).items():
        table.add_row(Text(line), Text(purpose))
    Console().print(Panel(table, title="Examples", title_align="left", border_style="dim"))
