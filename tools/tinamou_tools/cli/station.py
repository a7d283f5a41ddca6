"""`tinamou-tools collect`, `dashboard`, `export` and `broker`."""

import signal
import sys
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tinamou.cli.options import output_option
from tinamou.errors import TinamouError, UsageError, require_extra

if TYPE_CHECKING:
    from tinamou_tools.station.database import Database

app = typer.Typer()

DATABASE = "station.sqlite"
DatabaseOption = Annotated[
    str,
    typer.Option(
        metavar="URL", envvar="TINAMOU_DATABASE", help="An SQLite file, or postgresql://user@host/name."
    ),
]
FleetOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="TINAMOU_FLEET", help="The fleet CSV, for sites and coordinates."),
]
PrefixOption = Annotated[
    str, typer.Option(metavar="TOPIC", envvar="TINAMOU_PREFIX", help="The sensors' mqtt.prefix.")
]
Day = datetime | None


class Version(StrEnum):
    new = "5"
    old = "3.1.1"


class Format(StrEnum):
    csv = "csv"
    occupancy = "occupancy"
    dwca = "dwca"


@app.command()
def collect(
    broker: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="TINAMOU_BROKER", help="Such as mqtts://user@host:8884."),
    ] = None,
    cards: Annotated[
        list[Path] | None,
        typer.Option("--import", metavar="FOLDER", help="Import a card's boot folder, and exit. Repeatable."),
    ] = None,
    database: DatabaseOption = DATABASE,
    password_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Holds the password for the broker.")
    ] = None,
    ca_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", envvar="TINAMOU_CA_FILE", help="The broker's authority, if private."),
    ] = None,
    prefix: PrefixOption = "tinamou",
    republish: Annotated[
        str | None,
        typer.Option(
            metavar="TOPIC", envvar="TINAMOU_REPUBLISH", help="Send batches on as JSON, under this prefix."
        ),
    ] = None,
    mqtt_version: Annotated[
        Version, typer.Option(envvar="TINAMOU_MQTT_VERSION", help="What the broker speaks.")
    ] = Version.new,
) -> None:
    """Store a fleet's windows, and ask again for missing ones.

    \b
    Examples:
      tinamou-tools collect --broker mqtt://localhost:1883
      tinamou-tools collect --import /media/bootfs
    """
    require_extra("station", "sqlalchemy", "alembic")
    if cards:
        _import(cards, database)
        return
    if not broker:
        raise UsageError("Give --broker URL, or --import FOLDER for a card.")
    from tinamou.system.service import set_up_logging
    from tinamou_tools.station.collector import Collector, broker_settings

    mqtt, again = broker_settings(
        broker, prefix, republish, password_file=password_file, ca_file=ca_file, version=mqtt_version.value
    )
    with _writable(database) as opened:
        set_up_logging()
        collector = Collector(opened, mqtt, again)
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: collector.stopping.set())
        collector.run()


def _writable(address: str) -> "Database":
    """A new one is announced, since a typing error or another working folder makes one too."""
    from tinamou_tools.station.database import Database

    if (database := Database(address, writable=True)).is_new:
        place = database.file.absolute() if database.file else database.name
        print(f"Made a new database, {place}. If you meant one that exists, check --database.", flush=True)
    return database


def _import(folders: list[Path], address: str) -> None:
    from tinamou_tools.station import cards

    boots, faults = [cards.find_boot(folder) for folder in folders], 0
    with _writable(address) as database:
        for boot in boots:
            imported = cards.import_card(database, boot)
            print(f"{boot}:", *imported.sentences(), sep="\n  ")
            sys.stderr.writelines(f"{fault}\n" for fault in imported.faults)
            faults += len(imported.faults)
    if faults:
        raise TinamouError(f"{faults} file(s), named above, were not imported whole. The others were.")


@app.command()
def dashboard(
    database: DatabaseOption = DATABASE,
    fleet: FleetOption = None,
    listen: Annotated[
        str,
        typer.Option(metavar="ADDRESS", envvar="TINAMOU_LISTEN", help="Any but loopback needs a password."),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", envvar="TINAMOU_PORT", help="0 picks a free one.")
    ] = 8080,
    password_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Holds the pages' password.  [default: $TINAMOU_PASSWORD]"),
    ] = None,
) -> None:
    """Show which sensors need a visit, and what was heard.

    \b
    Example:
      tinamou-tools dashboard --database station.sqlite --fleet fleet.csv
    """
    require_extra("station", "sqlalchemy", "starlette", "uvicorn", "jinja2")
    from tinamou_tools.station.dashboard import server
    from tinamou_tools.station.database import Database

    password = server.read_password(password_file)
    with server.listening(listen, port, password) as socket, Database(database) as opened:
        pages = server.new_server(opened, fleet, password)
        print(f"The dashboard is at {server.address_of(socket)}", flush=True)
        with suppress(KeyboardInterrupt):
            pages.run([socket])


@app.command()
def export(
    output: Annotated[Path, output_option("FILE", "The file to write.")],
    form: Annotated[
        Format, typer.Option("--format", help="Tidy rows, detection histories or a Darwin Core Archive.")
    ] = Format.csv,
    database: DatabaseOption = DATABASE,
    fleet: FleetOption = None,
    first: Annotated[
        Day, typer.Option("--from", formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="The first local day.")
    ] = None,
    last: Annotated[
        Day, typer.Option("--to", formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="The last local day.")
    ] = None,
    sensor: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this. Repeatable.")] = None,
    names: Annotated[
        list[str] | None, typer.Option("--class", metavar="NAME", help="Only this. Repeatable.")
    ] = None,
    untimed: Annotated[
        bool, typer.Option("--untimed", help="csv: add the windows that have no true time.")
    ] = False,
    occasion_days: Annotated[
        int, typer.Option(min=1, max=366, metavar="N", help="occupancy: the days in an occasion.")
    ] = 1,
    exact: Annotated[bool, typer.Option("--exact", help="dwca: exact coordinates, and site names.")] = False,
) -> None:
    """Write results for analysis, with the effort behind them.

    \b
    Examples:
      tinamou-tools export --fleet fleet.csv --output windows.csv
      tinamou-tools export --fleet fleet.csv --format occupancy --occasion-days 7 --output histories.csv
      tinamou-tools export --fleet fleet.csv --format dwca --from 2027-04-01 --output archive.zip
    """
    require_extra("station", "sqlalchemy", "jinja2")
    from tinamou_tools.fleet import read_fleet
    from tinamou_tools.station.database import Database
    from tinamou_tools.station.export import run, selection

    if untimed and form != Format.csv:
        raise UsageError(f"--format {form} is by date, so it has no place for --untimed. Use --format csv.")
    wishes = selection.Wishes(first and first.date(), last and last.date(), sensor or (), names or ())
    layout = run.Layout(form, untimed, occasion_days, exact)
    with Database(database) as opened:
        notes = run.export(opened, read_fleet(fleet) if fleet else None, wishes, layout, output)
    print(*notes, sep="\n", file=sys.stderr)


@app.command()
def broker(
    fleet: Annotated[Path, typer.Option(metavar="FILE", envvar="TINAMOU_FLEET", help="The fleet CSV.")],
    host: Annotated[
        list[str], typer.Option(metavar="NAME", help="The name or address that sensors use. Repeatable.")
    ],
    out: Annotated[Path, output_option("FOLDER", "Where the set-up is to stay.")],
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="For sensors.")] = 8883,
    staff_port: Annotated[
        int, typer.Option(min=1, max=65535, metavar="N", help="For staff and the collector.")
    ] = 8884,
    listen: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="The broker's own address.  [default: all]")
    ] = None,
    prefix: PrefixOption = "tinamou",
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whom Mosquitto runs as.  [default: mosquitto, or you]")
    ] = None,
    home_assistant: Annotated[
        bool, typer.Option("--home-assistant", help="Let each sensor announce itself to Home Assistant.")
    ] = False,
) -> None:
    """Set up Mosquitto, with TLS and a login for each sensor.

    Run it again when the fleet changes. Certificates and passwords that are on cards stay valid.

    \b
    Example:
      sudo tinamou-tools broker --fleet fleet.csv --host broker.example.org --output /srv/tinamou
    """
    require_extra("station", "cryptography", "jinja2", "sqlalchemy")
    from tinamou_tools.fleet import read_fleet
    from tinamou_tools.station.broker import Plan, write_setup
    from tinamou_tools.station.collector import topic_prefix

    table = read_fleet(fleet)
    plan = Plan(host, port, staff_port, topic_prefix("--prefix", prefix), listen, user, home_assistant)
    write_setup(table, plan, out)
    print(f"Wrote a set-up for {len(table.active)} sensor(s).")
    print(f"  Start or restart the broker:  mosquitto -c {out / 'mosquitto/mosquitto.conf'}")
    print(f"  For 'tinamou-tools card':     {out / 'cards/fleet.csv'}")
    print(f"  For the collector:            {out / 'private/collect.env'}")
    print(f"  For the user 'staff':         {out / 'private/staff.password'}, on port {staff_port}")
