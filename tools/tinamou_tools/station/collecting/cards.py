"""The import of a card that was carried back."""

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
class Imported:
    """In windows. `untimed` counts all that the database has of these sensors without a true time."""

    sensors: set[str] = field(default_factory=set)
    new: int = 0
    repeated: int = 0
    untimed: int = 0
    faults: list[str] = field(default_factory=list)
    unmarked: str | None = None  # why the card could not be told

    def sentences(self) -> list[str]:
        names = ", ".join(sorted(self.sensors)) or "No sensor"
        lines = [f"{names}: {self.new} new window(s), and {self.repeated} already stored."]
        if self.untimed:
            lines.append(
                f"{self.untimed} have no true time, because the sensor's clock was not set in their boot."
            )
        if self.unmarked:
            lines.append(
                f"The card is not marked as collected ({self.unmarked}), so it will not reuse the space."
            )
        return lines


def find_boot_folder(folder: Path) -> Path:
    """The boot folder, also if someone names its `results` folder or the one between."""
    for boot in (folder, *folder.absolute().parents[: len(Path(FOLDER).parts)]):
        if (
            folder.is_dir()
            and (boot / FOLDER).absolute().is_relative_to(folder.absolute())
            and result_files(boot)
        ):
            return boot
    raise UsageError(f"{folder} has no results in {FOLDER}. Name the card's boot partition, or a copy of it.")


def import_card(database: Database, boot: Path) -> Imported:
    """A file at a time, so that a running collector gets its turns. Safe to repeat."""
    imported, whole = Imported(), []
    with progress(f"Importing {boot}", len(result_files(boot))) as advance:
        for results in read_results(boot):
            with database.writing() as db:
                receipt = ingest.store_messages(db, delivery := _delivery(results), time())
                totals.refresh(db)
            imported.sensors |= {item.sensor for item in delivery.items}
            imported.new, imported.repeated = imported.new + receipt.new, imported.repeated + receipt.repeated
            if results.fault:
                imported.faults.append(f"{results.path}: {results.fault}")
            elif refusals := receipt.refusals:
                imported.faults.append(f"{results.path}: {len(refusals)} set aside. {refusals[0].reason}")
            else:
                whole.append(results.path)
            advance(1)
    totals.refresh_all(database)
    with database.reading() as db:
        untimed = schema.windows.c.sensor.in_(imported.sensors), schema.windows.c.start_s.is_(None)
        imported.untimed = db.scalar(select(func.count()).where(*untimed)) or 0
    try:
        mark_collected(boot, whole)
    except OSError as fault:
        imported.unmarked = fault.strerror
    return imported


def _delivery(results: ResultsFile) -> IncomingMessages:
    delivery = IncomingMessages(by_card=True)
    items: list[SensorMessage] = [*results.setups, *results.windows]
    for item in items:
        try:
            check_message(item)
            delivery.items.append(item)
        except (ValueError, OverflowError) as fault:
            delivery.refusals.append(RefusedMessage("malformed", results.path.name, str(fault), b""))
    return delivery
