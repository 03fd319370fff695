"""`devices`: the cards, who is on them, and who is waiting."""

from gpuprofile.cli.parameters import JSON, flag, takes
from gpuprofile.errors import UsageError


@takes(
    JSON,
    flag("--watch", "Keep the view up to date, with bars for memory and load."),
    flag("--prometheus", "Print metrics for node_exporter's textfile collector."),
)
def devices(as_json: bool, watch: bool, prometheus: bool) -> None:
    """Show the cards, their memory and load, and who is using or waiting for them."""
    if [as_json, watch, prometheus].count(True) > 1:
        raise UsageError("--json, --watch and --prometheus do not go together", hint="one of them")

    from gpuprofile.cli.overview import look, report
    from gpuprofile.hardware.machine import Machine

    with Machine() as machine:
        if watch:
            from gpuprofile.cli.watch import keep_showing

            keep_showing(machine)
        elif prometheus:
            from gpuprofile.cli.metrics import show_metrics

            show_metrics(look(machine))
        else:
            report(look(machine), as_json)
