"""The `tinamou` command. Commands import their work when they run, so that `--help` is quick."""

from tinamou.cli import analyze, sensor
from tinamou.cli.app import new_command_group, run_app

app = new_command_group(
    """An acoustic biodiversity sensor: every second is accounted for, and no score is lost.

    \b
    Examples:
      tinamou check --config tinamou.yaml
      tinamou analyze dawn.wav --model birdnet
    """
)
app.add_typer(sensor.app)
app.add_typer(analyze.app)


def main() -> None:
    run_app(app)
