"""Imports the results from a sensor's card."""

from dataclasses import dataclass, field
from pathlib import Path
from time import time

from sqlalchemy import func, select

from tinamou.errors import UsageError
from tinamou.progress import progress
from tinamou.report.results import FOLDER, ResultsFile, mark_collected, read_results, result_files
from tinamou_tools.station.database import ingest, schema, totals
from tinamou_tools.station.database.connection import Database
from tinamou_tools.station.intake import IncomingMessages, RefusedMessage, SensorMessage, check_message


@dataclass
class CardImport:
    """The counts are of windows. `untimed` counts all stored ones of these sensors with no true time."""

    sensors: set[str] = field(default_factory=set)
    new: int = 0
    repeated: int = 0
    untimed: int = 0
    faults: list[str] = field(default_factory=list)
    marking_error: str | None = None  # why the files could not be marked as collected

    def sentences(self) -> list[str]:
        names = ", ".join(sorted(self.sensors)) or "No sensor"
        lines = [f"{names}: {self.new} new window(s), and {self.repeated} already stored."]
        if self.untimed:
            lines.append(
                f"{self.untimed} have no true time, because the sensor's clock was not set in their boot."
            )
        if self.marking_error:
            lines.append(
                f"The card is not marked as collected ({self.marking_error}), so it will not reuse the space."
            )
        return lines


def find_boot_folder(folder: Path) -> Path:
    """The boot folder, also if someone names its `results` folder or the one between."""
    for boot in (folder, *folder.absolute().parents[: len(FOLDER.parts)]):
        if (boot / FOLDER).absolute().is_relative_to(folder.absolute()) and result_files(boot):
            return boot
    raise UsageError(f"{folder} has no results in {FOLDER}. Name the card's boot partition, or a copy of it.")


def import_card(database: Database, boot: Path) -> CardImport:
    """Each file is a transaction, so that a running collector is not held up. It is safe to repeat."""
    imported, complete_files = CardImport(), []
    with progress(f"Importing {boot}", len(result_files(boot))) as advance:
        for results in read_results(boot):
            with database.writing() as db:
                stored = ingest.store_messages(db, incoming := _checked_messages(results), time())
                totals.recount_stale_hours(db)
            imported.sensors |= {item.sensor for item in incoming.items}
            imported.new, imported.repeated = imported.new + stored.new, imported.repeated + stored.repeated
            if results.fault:
                imported.faults.append(f"{results.path}: {results.fault}")
            elif refusals := stored.refusals:
                imported.faults.append(f"{results.path}: {len(refusals)} set aside. {refusals[0].reason}")
            else:
                complete_files.append(results.path)
            advance(1)
    totals.recount_all_stale_hours(database)
    with database.reading() as db:
        untimed = schema.windows.c.sensor.in_(imported.sensors), schema.windows.c.start_s.is_(None)
        imported.untimed = db.scalar(select(func.count()).where(*untimed)) or 0
    try:
        mark_collected(boot, complete_files)
    except OSError as fault:
        imported.marking_error = fault.strerror
    return imported


def _checked_messages(results: ResultsFile) -> IncomingMessages:
    incoming = IncomingMessages(by_card=True)
    items: list[SensorMessage] = [*results.setups, *results.windows]
    for item in items:
        try:
            check_message(item)
            incoming.items.append(item)
        except (ValueError, OverflowError) as fault:
            incoming.refusals.append(RefusedMessage("malformed", results.path.name, str(fault), b""))
    return incoming
