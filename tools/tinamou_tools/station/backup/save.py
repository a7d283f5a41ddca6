"""`tinamou-tools backup`: one file, which gets its name only after it has been read back and checked."""

import hashlib
import os
import stat
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from tinamou.errors import TinamouError, UsageError
from tinamou_tools.drafts import draft_of
from tinamou_tools.fleet import read_fleet
from tinamou_tools.station.backup import archive, broker_files, tables
from tinamou_tools.station.backup.restore import check_backup, describe_backup
from tinamou_tools.station.database.connection import Database, revision_of


def save_backup(address: str, broker_folder: Path | None, fleet_file: Path | None, output: Path) -> list[str]:
    """Returns sentences that say what was saved and left out. The collector can go on writing meanwhile."""
    _check_output(output, broker_folder)
    paths, left_out = _files_to_save(broker_folder, fleet_file)
    with draft_of(output) as draft:
        draft.touch(0o600)
        with (
            zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as members,
            Database(address, any_revision=True) as database,
            database.reading() as db,  # one transaction, so all tables are of one moment
        ):
            made, files = datetime.now(UTC).replace(microsecond=0), _save_files(paths, members)
            if not (revision := revision_of(db) or "").isdigit():
                raise TinamouError(f"{database.name} is not a station's database. Check --database.")
            own = tables.tables_of_revision(revision, database.name)
            left_out += [f"the table {name!r}" for name in tables.other_tables(db, own)]
            entries = tables.save_tables(db, own, members)
            manifest = archive.BackupManifest(archive.VERSION, made, revision, entries, files)
            members.writestr(archive.MANIFEST_MEMBER, msgspec.json.format(msgspec.json.encode(manifest)))
        with archive.open_backup(draft) as backup:
            check_backup(backup)
    sentences = [f"Wrote and checked {output}.", describe_backup(manifest)]
    if left_out:
        sentences.append(f"Left out, as no part of a station: {', '.join(left_out)}.")
    if broker_folder:
        return [*sentences, "It holds passwords and keys. Keep it secret, and on another machine."]
    return [*sentences, "It has none of the broker's accounts and keys. For those, add --broker-folder."]


def _check_output(output: Path, broker_folder: Path | None) -> None:
    if os.path.lexists(output) or not output.parent.is_dir():
        raise UsageError(f"{output} is not a new file in a folder that exists. Check --output.")
    if broker_folder and broker_folder.resolve() in output.resolve().parents:
        raise UsageError(f"{output} is in the folder that it is a backup of. Give --output another place.")


def _files_to_save(broker_folder: Path | None, fleet_file: Path | None) -> tuple[dict[str, Path], list[str]]:
    """The files by their names in the backup, and those that are left out."""
    paths = {archive.FLEET_MEMBER: read_fleet(fleet_file, read_dates=False).path} if fleet_file else {}
    if broker_folder is None:
        return paths, []
    names, others = broker_files.list_files(broker_folder)
    if fault := broker_files.find_fault({name: (broker_folder / name).read_bytes() for name in names}):
        raise TinamouError(
            f"{broker_folder} is not a whole set-up: {fault}. Mend it, and run 'broker' again."
        )
    paths |= {archive.BROKER_PREFIX + name: broker_folder / name for name in names}
    return paths, list(map(str, others))


def _save_files(paths: dict[str, Path], members: zipfile.ZipFile) -> dict[str, archive.FileEntry]:
    entries = {}
    for name, path in paths.items():
        members.writestr(name, content := path.read_bytes())  # unpacked by hand, only its owner may read it
        public = bool(path.stat().st_mode & stat.S_IROTH)
        entries[name] = archive.FileEntry(hashlib.sha256(content).hexdigest(), public)
    return entries
