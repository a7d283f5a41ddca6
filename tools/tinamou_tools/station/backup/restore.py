"""`tinamou-tools restore`. It writes only where there is nothing, so it cannot overwrite anything.

Files are written to temporary paths, and are moved into place only when the database is complete.
"""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

from sqlalchemy import inspect

from tinamou.errors import UsageError
from tinamou_tools.drafts import draft_of
from tinamou_tools.station.access import broker
from tinamou_tools.station.backup import broker_files, tables
from tinamou_tools.station.backup.archive import (
    BROKER_PREFIX,
    FLEET_MEMBER,
    Backup,
    BackupError,
    BackupManifest,
    open_backup,
)
from tinamou_tools.station.database.connection import Database


@dataclass(frozen=True)
class RestoreDestinations:
    """A part with no destination is not restored. `user` replaces the account that Mosquitto ran as."""

    database: str | None = None
    broker_folder: Path | None = None
    fleet_file: Path | None = None
    user: str | None = None


def restore_backup(path: Path, to: RestoreDestinations) -> list[str]:
    """Returns sentences on what was restored. With no destination, it only checks the backup."""
    file = Database(to.database, writable=True, any_revision=True).file if to.database else None
    _check_not_nested(file, to.broker_folder, to.fleet_file)
    _check_nothing_there(file, to)
    with open_backup(path) as backup, ExitStack() as stack:
        check_backup(backup)
        if to.broker_folder:
            folder = to.broker_folder.absolute()
            _restore_broker(backup, stack.enter_context(draft_of(folder)), folder, to.user)
        if to.fleet_file:
            _restore_fleet(backup, stack.enter_context(draft_of(to.fleet_file)))
        if file:
            _restore_database(backup, str(draft := stack.enter_context(draft_of(file))))
            if broker.is_root():  # the services have their own account, which could not open root's file
                os.chown(draft, file.parent.stat().st_uid, file.parent.stat().st_gid)
        elif to.database:
            _restore_database(backup, to.database)
        _check_nothing_there(file, to)  # a collector may have started meanwhile
    return [f"{path} is sound.", describe_backup(backup.manifest), *_describe_restore(backup.manifest, to)]


def check_backup(backup: Backup) -> None:
    """Raises `BackupError` unless the backup holds a station's tables and a usable broker set-up."""
    tables.tables_of_backup(backup)
    if backup.broker_files and (fault := broker_files.find_fault(backup.broker_files)):
        raise BackupError(backup.path, fault)


def describe_backup(manifest: BackupManifest) -> str:
    parts = [f"a database of {manifest.row_count:,} rows"]
    parts += ["the broker's accounts and keys"] * bool(manifest.files.keys() - {FLEET_MEMBER})
    parts += ["the fleet CSV"] * (FLEET_MEMBER in manifest.files)
    return f"It holds the station as of {manifest.made:%Y-%m-%d %H:%M} UTC: {'; '.join(parts)}."


def _check_not_nested(*destinations: Path | None) -> None:
    for inner, outer in permutations(filter(None, destinations), 2):
        if inner.resolve().is_relative_to(outer.resolve()):
            raise UsageError(f"{inner} is at or within {outer}. Give each part a place of its own.")


def _check_nothing_there(database_file: Path | None, to: RestoreDestinations) -> None:
    # SQLite would apply a log that an earlier database left behind to the restored one.
    files = [Path(f"{database_file}{end}") for end in ("", "-wal", "-journal")] if database_file else []
    taken = [path for path in (*files, to.fleet_file) if path and os.path.lexists(path)]
    folder = to.broker_folder
    if folder and (folder.is_symlink() or folder.is_file() or (folder.exists() and any(folder.iterdir()))):
        taken.append(folder)
    if taken:
        raise UsageError(
            f"A restore overwrites nothing, and found {', '.join(map(str, taken))}. "
            "Stop the services and move that aside, or restore to another place."
        )


def _restore_broker(backup: Backup, draft: Path, folder: Path, user: str | None) -> None:
    if not (files := backup.broker_files):
        raise UsageError(f"{backup.path} has none of the broker's files. Leave out --broker-folder.")
    user = user or broker_files.saved_user(files)
    broker.check_folder_and_user(folder, user)
    broker.make_folders(draft)
    for name, content in broker_files.rewrite_folder_and_user(files, folder, user).items():
        broker.write_file(draft / name, content, backup.manifest.files[BROKER_PREFIX + name].mode)
    broker.give_to_mosquitto(draft, user)


def _restore_fleet(backup: Backup, draft: Path) -> None:
    if FLEET_MEMBER not in backup.files:
        raise UsageError(f"{backup.path} has no fleet CSV. Leave out --fleet.")
    broker.write_file(draft, backup.files[FLEET_MEMBER], backup.manifest.files[FLEET_MEMBER].mode)


def _restore_database(backup: Backup, address: str) -> None:
    with Database(address, writable=True, any_revision=True) as database, database.writing() as db:
        if inspect(db).get_table_names():
            raise UsageError(
                f"A restore overwrites nothing, and {database.name} has tables. Make a new, empty database."
            )
        tables.load_tables(db, backup)
    with Database(address, writable=True):
        pass  # opening it upgrades an older revision


def _describe_restore(manifest: BackupManifest, to: RestoreDestinations) -> list[str]:
    sentences = []
    if to.database:
        sentences.append("Restored the database. The collector will ask the sensors for what came later.")
    if to.fleet_file:
        sentences.append(f"Restored {to.fleet_file}.")
    if to.broker_folder:
        sentences.append(
            f"Restored {to.broker_folder}. A password that was revoked after {manifest.made:%Y-%m-%d %H:%M} "
            "UTC works again. Before you start Mosquitto, revoke each of those with 'broker'."
        )
    if not sentences:
        return ["Nothing was restored. To restore a part, give --database, --broker-folder or --fleet."]
    return sentences
