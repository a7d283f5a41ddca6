"""`tinamou-tools backup` and `tinamou-tools restore`."""

from pathlib import Path
from typing import Annotated

import typer

from tinamou.cli.options import output_option
from tinamou.errors import require_extra
from tinamou_tools.cli.station.options import DATABASE, DatabaseOption, FleetOption

_MODULES = ("sqlalchemy", "alembic", "cryptography", "jinja2")


def backup(
    output: Annotated[Path, output_option("FILE", "The new file to write.")],
    database: DatabaseOption = DATABASE,
    broker_folder: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="What 'broker' wrote: the accounts and keys.")
    ] = None,
    fleet: FleetOption = None,
) -> None:
    """Save a running station in one file, and check that file.

    \b
    Example:
      sudo tinamou-tools backup --broker-folder /srv/tinamou --fleet fleet.csv --output 2027-03-14.zip
    """
    require_extra("station", *_MODULES)
    from tinamou_tools.station.backup.save import save_backup

    print(*save_backup(database, broker_folder, fleet, output), sep="\n")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What 'backup' wrote.")],
    database: Annotated[
        str | None, typer.Option(metavar="URL", help="A new SQLite file, or an empty PostgreSQL database.")
    ] = None,
    broker_folder: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A new folder for the broker's accounts and keys.")
    ] = None,
    fleet: Annotated[Path | None, typer.Option(metavar="FILE", help="A new file for the fleet CSV.")] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whom Mosquitto runs as.  [default: as before]")
    ] = None,
) -> None:
    """Check a backup, or restore it.

    It restores each part that you give a place, and never overwrites anything.

    \b
    Examples:
      tinamou-tools restore 2027-03-14.zip
      sudo tinamou-tools restore 2027-03-14.zip --database station.sqlite --broker-folder /srv/tinamou
    """
    require_extra("station", *_MODULES)
    from tinamou_tools.station.backup.restore import RestoreDestinations, restore_backup

    print(*restore_backup(file, RestoreDestinations(database, broker_folder, fleet, user)), sep="\n")
