"""The options that several commands share, so that each has one name and one meaning."""

import re
from datetime import timedelta, timezone, tzinfo
from typing import Annotated, Any

import typer

from tinamou.errors import UsageError
from tinamou.system.times import named_zone

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
ChannelOption = Annotated[int, typer.Option("--channel", min=1, metavar="N", help="The channel to score.")]
ZoneOption = Annotated[
    str | None,
    typer.Option(
        "--timezone", metavar="ZONE", help="The zone of times in file names, such as Europe/Madrid or UTC-3."
    ),
]


def output_option(metavar: str, text: str, **checks: Any) -> Any:
    return typer.Option("--output", "--out", metavar=metavar, help=text, **checks)


def model_option(text: str) -> Any:
    return typer.Option("--model", metavar="BUNDLE", help=f"A folder or a shipped name. Repeatable. {text}")


def parse_zone(text: str) -> tzinfo:
    wanted = text.strip().lower().replace(" ", "_")
    if offset := re.fullmatch(r"(?:utc|gmt)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?", wanted):
        east = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(east if offset[1] == "+" else -east)
    try:
        return named_zone(text)
    except ValueError as fault:
        raise UsageError(f"--timezone: {fault} An offset such as UTC-3 also works.") from None
