"""The `tinamou-tools` command. Commands import their work when they run, so that `--help` is quick."""

from tinamou.cli.app import new_command_group, run_app
from tinamou_tools.cli import benchmarks, birdnet, card, demo, evaluation, labels, station, training

app = new_command_group(
    """Tinamou's host tools: train and judge models, prepare SD cards, and collect a fleet's results.

    \b
    Examples:
      tinamou-tools demo
      tinamou-tools train recordings/ --output owls
    """
)
for commands in (demo, labels, training, evaluation, birdnet, benchmarks, card, station):
    app.add_typer(commands.app)


def main() -> None:
    run_app(app)
