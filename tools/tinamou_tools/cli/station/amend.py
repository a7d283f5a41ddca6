"""`tinamou-tools amend`."""

from typing import Annotated, Any

import typer

from tinamou.errors import UsageError, require_extra
from tinamou_tools.cli.station.options import DATABASE, DatabaseOption, FleetOption


def _option(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


def amend(
    sensor: Annotated[str | None, _option("--sensor", "NAME", "Whose windows to amend.")] = None,
    first: Annotated[
        str | None, _option("--from", "DATE", "The first local day, or a time such as 2027-04-01T06:30.")
    ] = None,
    last: Annotated[
        str | None, _option("--to", "DATE", "The last local day, or the time before which they start.")
    ] = None,
    stream: Annotated[str | None, _option("--stream", "ID", "Only those of this stream.")] = None,
    setup: Annotated[str | None, _option("--setup", "ID", "Only those of this setup.")] = None,
    boot: Annotated[str | None, _option("--boot-id", "ID", "Only those of this boot.")] = None,
    withdraw: Annotated[bool, _option("--withdraw", None, "Leave them out of pages and exports.")] = False,
    shift: Annotated[str | None, _option("--shift", "LENGTH", "Move them, such as by +2h or -365d.")] = None,
    boot_start: Annotated[
        str | None, _option("--boot-start", "TIME", "Date a boot whose clock was never set.")
    ] = None,
    new_site: Annotated[str | None, _option("--to-site", "NAME", "Place them at this site.")] = None,
    new_sensor: Annotated[str | None, _option("--to-sensor", "NAME", "Give them to this sensor.")] = None,
    note: Annotated[str, _option("--note", "TEXT", "Why, for the list of amendments.")] = "",
    apply: Annotated[
        bool, _option("--apply", None, "Make the change. Without it, it is only shown.")
    ] = False,
    undo: Annotated[
        int | None, typer.Option(metavar="NUMBER", min=1, max=2**31 - 1, help="Take one back.")
    ] = None,
    show_list: Annotated[
        bool, _option("--list", None, "Show the amendments, and boots with no time.")
    ] = False,
    database: DatabaseOption = DATABASE,
    fleet: FleetOption = None,
) -> None:
    """Withdraw, re-date or reassign a sensor's windows.

    \b
    Examples:
      tinamou-tools amend --sensor valley-01 --from 2027-04-01 --to 2027-04-03 --withdraw
      tinamou-tools amend --sensor valley-01 --from 2027-04-10 --to 2027-04-12 --shift -2h --apply
      tinamou-tools amend --sensor valley-02 --from 2027-03-14T11:00 --to-site "Old quarry" --apply
      tinamou-tools amend --undo 2 --apply
    """
    require_extra("station", "sqlalchemy", "alembic")
    from tinamou_tools.fleet import read_fleet
    from tinamou_tools.station import amend as amending
    from tinamou_tools.station.database import totals
    from tinamou_tools.station.database.connection import Database

    chosen = sensor or "", first, last, stream, setup, boot
    changes = withdraw, shift, boot_start, new_sensor, new_site, note
    options = amending.AmendOptions(*chosen, *changes)
    modes = [options != amending.AmendOptions(""), undo is not None, show_list]
    if modes.count(True) != 1 or not (sensor or undo or show_list):
        raise UsageError("Give one of these: --sensor with a change, --undo NUMBER, or --list.")
    table = read_fleet(fleet) if fleet else None
    with Database(database):  # a mistyped name must not make a new database
        pass
    with Database(database, writable=apply) as opened:
        with opened.writing() if apply else opened.reading() as db:
            if show_list:
                lines = amending.list_amendments(db)
            elif undo:
                lines = amending.undo_amendment(db, undo, apply)
            else:
                lines = amending.make_amendment(db, options, table, apply)
        print(*lines, sep="\n", flush=True)
        if apply:
            totals.recount_all_stale_hours(opened)
