"""The format of a backup, and the checks that it must pass before any of it is used.

It is a ZIP file with these members:

    manifest.json    the format's version, and the list of all other members with their digests
    tables/NAME      each row as a MessagePack array, after its length in four bytes
    broker/PATH      a file of the folder that `broker` wrote
    fleet.csv

Rows are stored in place of a database's own files, so a backup of SQLite restores to PostgreSQL and back.
"""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec

from tinamou.errors import TinamouError
from tinamou.progress import progress

VERSION = 1
MANIFEST_MEMBER, FLEET_MEMBER = "manifest.json", "fleet.csv"
BROKER_PREFIX, TABLES_PREFIX = "broker/", "tables/"
MAX_BYTES = 16_000_000  # of a row or a file, each of which is held in memory
MAX_FILES_BYTES = 100_000_000  # of all files together
BROKER_FOLDERS = ("cards", "private", "mosquitto", "mosquitto/conf.d")
BROKER_QUEUES = "mosquitto/data"
_MOST_EXPANSION = 200  # a station's rows shrink by far less, and a ZIP bomb by about 1,000
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)


class BackupError(TinamouError):
    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(f"{path} is damaged, or is not a station's backup: {fault}. Use another backup.")


class RowDigest(msgspec.Struct):
    """The count of some rows and the sum of their SHA-256, which is the same in any order of the rows."""

    count: int = 0
    total: bytes = bytes(32)

    def add(self, packed: bytes) -> None:
        total = int.from_bytes(self.total) + int.from_bytes(hashlib.sha256(packed).digest())
        self.count, self.total = self.count + 1, (total % 2**256).to_bytes(32)


class TableEntry(msgspec.Struct, frozen=True):
    columns: list[str]
    rows: RowDigest


class FileEntry(msgspec.Struct, frozen=True):
    """`public` is whether every user could read the file. It is restored with the same access."""

    sha256: str
    public: bool

    @property
    def mode(self) -> int:
        return 0o644 if self.public else 0o600


class BackupManifest(msgspec.Struct, frozen=True):
    """`revision` is the database's. `tables` is by the table's name, and `files` by the member's."""

    version: int
    made: Annotated[datetime, msgspec.Meta(tz=True)]
    revision: Annotated[str, msgspec.Meta(pattern=r"\A[1-9][0-9]{0,5}\Z")]
    tables: dict[str, TableEntry]
    files: dict[str, FileEntry]

    @property
    def row_count(self) -> int:
        return sum(table.rows.count for table in self.tables.values())


class _ManifestVersion(msgspec.Struct):
    version: int


def is_broker_file(name: str) -> bool:
    """Whether a backup may hold this path within the broker's folder. No such path leads out of it."""
    folder, _, file = name.rpartition("/")
    if name in (*BROKER_FOLDERS, BROKER_QUEUES):
        return False
    return name == "ca.crt" or (
        folder in BROKER_FOLDERS and bool(re.fullmatch(r"\w[\w .,@+()-]{0,200}", file))
    )


class Backup:
    """A backup that has been read to its end, and whose every member matches the manifest."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path, self._archive = path, archive
        self._check_sizes()
        self.manifest = self._read_manifest()
        self._check_names()
        self.files = {name: self._read_file(name, entry) for name, entry in self.manifest.files.items()}
        with progress("Checking the backup", self.manifest.row_count) as advance:
            for table in self.manifest.tables:
                for _ in self.rows(table):
                    advance(1)

    @property
    def broker_files(self) -> dict[str, bytes]:
        """The files of the broker's folder, by their path within it."""
        names = (name for name in self.files if name.startswith(BROKER_PREFIX))
        return {name.removeprefix(BROKER_PREFIX): self.files[name] for name in names}

    def rows(self, table: str) -> Iterator[tuple[tuple[Any, ...], int]]:
        """Each row, with its size in bytes."""
        entry, digest = self.manifest.tables[table], RowDigest()
        decoder = msgspec.msgpack.Decoder(tuple[(Any,) * len(entry.columns)])  # type: ignore[misc]
        with _as_backup_error(self.path), self._archive.open(TABLES_PREFIX + table) as member:
            while head := member.read(4):
                if (size := int.from_bytes(head)) > MAX_BYTES:
                    raise BackupError(self.path, f"a row of {table[:80]!r} is too large")
                digest.add(packed := member.read(size))
                yield decoder.decode(packed), size
        if digest != entry.rows:
            raise BackupError(self.path, f"the rows of {table[:80]!r} are not those that were saved")

    def _check_sizes(self) -> None:
        """Python reads no more of a member than the size that is checked here."""
        members = self._archive.infolist()
        files = [member.file_size for member in members if not member.filename.startswith(TABLES_PREFIX)]
        allowed = MAX_FILES_BYTES + _MOST_EXPANSION * self.path.stat().st_size
        if (
            max(files, default=0) > MAX_BYTES
            or sum(files) > MAX_FILES_BYTES
            or sum(member.file_size for member in members) > allowed
        ):
            raise BackupError(self.path, "it would unpack to more than a backup can hold")
        if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise BackupError(self.path, "it is compressed by another method than Deflate")

    def _read_manifest(self) -> BackupManifest:
        if MANIFEST_MEMBER not in self._archive.namelist():
            raise BackupError(self.path, f"it has no {MANIFEST_MEMBER}")
        text = self._read_member(MANIFEST_MEMBER)
        with _as_backup_error(self.path):
            if msgspec.json.decode(text, type=_ManifestVersion).version > VERSION:
                raise TinamouError(f"{self.path} was written by a newer release. Upgrade Tinamou.")
            return msgspec.json.decode(text, type=BackupManifest)

    def _check_names(self) -> None:
        tables = [TABLES_PREFIX + name for name in self.manifest.tables]
        if sorted([MANIFEST_MEMBER, *tables, *self.manifest.files]) != sorted(self._archive.namelist()):
            raise BackupError(self.path, "its members are not those that it lists")
        for name in self.manifest.files:
            of_broker = name.startswith(BROKER_PREFIX) and is_broker_file(name.removeprefix(BROKER_PREFIX))
            if name != FLEET_MEMBER and not of_broker:
                raise BackupError(self.path, f"it holds the path {name[:80]!r}")

    def _read_file(self, name: str, entry: FileEntry) -> bytes:
        if hashlib.sha256(content := self._read_member(name)).hexdigest() != entry.sha256:
            raise BackupError(self.path, f"{name} is not the file that was saved")
        return content

    def _read_member(self, name: str) -> bytes:
        with _as_backup_error(self.path), self._archive.open(name) as member:
            return member.read(MAX_BYTES)


@contextmanager
def open_backup(path: Path) -> Iterator[Backup]:
    with path.open("rb") as file:
        with _as_backup_error(path):
            archive = zipfile.ZipFile(file)
        yield Backup(path, archive)


@contextmanager
def _as_backup_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_ZIP_FAULTS, msgspec.DecodeError, OSError) as fault:  # a damaged offset fails in `seek`
        raise BackupError(path, ascii(str(fault)[:120])[1:-1] or "it ends early") from None
