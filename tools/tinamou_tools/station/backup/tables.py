"""Rows from a database into a backup, and from a backup into an empty database.

Alembic's scripts say which tables each revision has, so nothing here names a table.
"""

import zipfile
from collections.abc import Iterator
from typing import Any

import msgspec
from sqlalchemy import Connection, MetaData, Table, TableClause, column, create_engine, func, inspect, select

from tinamou.errors import TinamouError
from tinamou.progress import progress
from tinamou_tools.station.backup.archive import TABLES_PREFIX, Backup, BackupError, RowDigest, TableEntry
from tinamou_tools.station.database import schema
from tinamou_tools.station.database.connection import migrate

ALEMBIC_TABLE = "alembic_version"
_ROWS_PER_FETCH = 200
_BYTES_PER_INSERT = 500_000


def tables_of_revision(revision: str, source: str) -> list[Table]:
    """The tables of a revision, in an order in which they can be filled. `source` is for errors."""
    if int(revision) > int(schema.REVISION):
        raise TinamouError(f"{source} was written by a newer release. Upgrade Tinamou.")
    engine, metadata = create_engine("sqlite://"), MetaData()
    with engine.begin() as db:
        migrate(db, revision)
        metadata.reflect(db)
    engine.dispose()
    return [table for table in metadata.sorted_tables if table.name != ALEMBIC_TABLE]


def other_tables(db: Connection, tables: list[Table]) -> list[str]:
    """The names of tables that someone else has put in the station's database."""
    return sorted(set(inspect(db).get_table_names()) - {ALEMBIC_TABLE, *(table.name for table in tables)})


def save_tables(db: Connection, tables: list[Table], archive: zipfile.ZipFile) -> dict[str, TableEntry]:
    entries = {}
    total = sum(db.scalar(select(func.count()).select_from(table)) or 0 for table in tables)
    with progress("Copying the database", total) as advance:
        for table in tables:
            entries[str(table.name)] = entry = TableEntry(list(map(str, table.c.keys())), RowDigest())
            with archive.open(TABLES_PREFIX + table.name, "w", force_zip64=True) as member:
                for packed in _packed_rows(db, table, entry.columns):
                    member.write(len(packed).to_bytes(4) + packed)
                    entry.rows.add(packed)
                    advance(1)
    return entries


def tables_of_backup(backup: Backup) -> list[Table]:
    """Raises unless the backup has just the tables and columns of its revision."""
    tables = tables_of_revision(backup.manifest.revision, str(backup.path))
    saved = {name: sorted(entry.columns) for name, entry in backup.manifest.tables.items()}
    if saved != {table.name: sorted(table.c.keys()) for table in tables}:
        raise BackupError(backup.path, "its tables are not a station's")
    return tables


def load_tables(db: Connection, backup: Backup) -> None:
    """Makes the tables of the backup's revision, fills them, and reads them back to compare."""
    tables = tables_of_backup(backup)
    migrate(db, backup.manifest.revision)
    for table in reversed(tables):  # the scripts put in some rows, such as a new station's id
        db.execute(table.delete())
    with progress("Restoring the database", backup.manifest.row_count) as advance:
        for table in tables:
            for batch in _batches(backup, table.name):
                _insert(db, table, batch, backup)
                advance(len(batch))
    with progress("Checking the database", backup.manifest.row_count) as advance:
        for table in tables:
            entry, digest = backup.manifest.tables[table.name], RowDigest()
            for packed in _packed_rows(db, table, entry.columns):
                digest.add(packed)
                advance(1)
            if digest != entry.rows:
                raise TinamouError(
                    f"The table '{table.name}' did not read back as it is in {backup.path}, so nothing was "
                    "restored. Restore to the kind of database that the backup came from."
                )


def _packed_rows(db: Connection, table: Table, columns: list[str]) -> Iterator[bytes]:
    query = select(*(table.c[name] for name in columns))
    for row in db.execute(query, execution_options={"yield_per": _ROWS_PER_FETCH}):
        yield msgspec.msgpack.encode(tuple(row))


def _batches(backup: Backup, table: str) -> Iterator[list[dict[str, Any]]]:
    columns = backup.manifest.tables[table].columns
    batch, batch_bytes = [], 0
    for row, size in backup.rows(table):
        batch.append(dict(zip(columns, row, strict=True)))
        if (batch_bytes := batch_bytes + size) >= _BYTES_PER_INSERT:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch


def _insert(db: Connection, table: Table, batch: list[dict[str, Any]], backup: Backup) -> None:
    """Columns have no types here, so a value that was damaged in SQLite is restored as it was."""
    try:
        db.execute(TableClause(table.name, *map(column, batch[0])).insert(), batch)
    except OverflowError:
        raise BackupError(backup.path, f"a value does not fit its column of '{table.name}'") from None
