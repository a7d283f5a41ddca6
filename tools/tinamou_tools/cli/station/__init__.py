"""The station's commands, in the order of their use."""

import typer

from tinamou_tools.cli.station import broker, collect, dashboard, export

app = typer.Typer()
for command in broker.broker, collect.collect, dashboard.dashboard, export.export:
    app.command()(command)
