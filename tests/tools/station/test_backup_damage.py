"""A damaged or forged backup is refused in words, and nothing of it is written."""

import hashlib
import json
import zipfile

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigs.broker_setup import PLAN
from rigs.station import setup, store, window
from tinamou.errors import TinamouError
from tinamou_tools.fleet import read_fleet
from tinamou_tools.station.access.broker import write_broker_folder
from tinamou_tools.station.backup import archive
from tinamou_tools.station.backup.restore import RestoreDestinations, restore_backup
from tinamou_tools.station.backup.save import save_backup
from tinamou_tools.station.database.connection import Database


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backup")
    (folder / "fleet.csv").write_text("sensor\ns1\n")
    write_broker_folder(read_fleet(folder / "fleet.csv"), PLAN, folder / "out")
    with Database(str(folder / "station.sqlite"), writable=True) as database:
        store(database, setup(), window(1), window(2))
        save_backup(database.name, folder / "out", folder / "fleet.csv", folder / "backup.zip")
    return folder / "backup.zip"


def forge(sound, path, change):
    """`change` is given the manifest and the other members, both as dictionaries."""
    with zipfile.ZipFile(sound) as source:
        members = {name: source.read(name) for name in source.namelist()}
    change(manifest := json.loads(members.pop("manifest.json")), members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as forged:
        for name, content in (members | {"manifest.json": json.dumps(manifest)}).items():
            forged.writestr(name, content)
    return path


def with_file(name, content=b"text"):
    def change(manifest, members):
        members[name] = content
        manifest["files"][name] = {
            "sha256": hashlib.sha256(content).hexdigest(),
            "public": True,
        }

    return change


def with_facts(*rows):
    def change(manifest, members):
        digest, members["tables/facts"] = archive.RowDigest(), b""
        for packed in map(msgspec.msgpack.encode, rows):
            digest.add(packed)
            members["tables/facts"] += len(packed).to_bytes(4) + packed
        manifest["tables"]["facts"]["rows"] = msgspec.to_builtins(digest)

    return change


def without(part, key, member):
    return lambda manifest, members: (manifest[part].pop(key), members.pop(member))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (with_file("broker/../escaped"), "holds the path"),
        (with_file("broker/private/../../escaped"), "holds the path"),
        (with_file("broker/private/.."), "holds the path"),
        (with_file("broker//escaped"), "holds the path"),
        (with_file("broker/private/a\\..\\b"), "holds the path"),
        (with_file("broker/mosquitto/data"), "holds the path"),
        (with_file("broker/mosquitto/conf.d"), "holds the path"),
        (with_file("broker/private/large", bytes(archive.MAX_BYTES + 1)), "more than a backup can hold"),
        (with_file("broker/ca.crt"), "not a certificate and its key"),
        (without("files", "broker/private/ca.key", "broker/private/ca.key"), "has no private/ca.key"),
        (without("tables", "facts", "tables/facts"), "tables are not a station's"),
        (lambda _, members: members.pop("tables/windows"), "not those that it lists"),
        (lambda _, members: members.update({"fleet.csv": b"sensor\ns2\n"}), "not the file that was saved"),
        (lambda _, members: members.update({"tables/windows": b""}), "not those that were saved"),
        (lambda _, members: members.update({"tables/windows": b"\xff" * 4}), "is too large"),
        (lambda manifest, _: manifest.update(version=2, tables=None), "newer release"),
        (lambda manifest, _: manifest.update(revision="999"), "newer release"),
        (lambda manifest, _: manifest.update(revision="head"), "is damaged"),
        (with_facts(("id",)), "is damaged"),
        (with_facts(("id", 2**64 - 1)), "does not fit its column"),
        (with_facts(("id", "1")), "did not read back"),
    ],
)
def test_a_forged_backup_is_refused_and_nothing_is_written(sound, tmp_path, change, words):
    path = forge(sound, tmp_path / "forged.zip", change)
    with pytest.raises(TinamouError, match=words):
        restore_backup(
            path, RestoreDestinations(str(tmp_path / "new.sqlite"), tmp_path / "new", tmp_path / "new.csv")
        )
    assert list(tmp_path.iterdir()) == [path]


def test_a_restore_that_fails_halfway_leaves_postgresql_empty(sound, tmp_path, postgres):
    path, address = forge(sound, tmp_path / "forged.zip", with_facts(("id", "x"))), postgres.empty_database()
    with pytest.raises(TinamouError):
        restore_backup(path, RestoreDestinations(address))
    assert "Restored the database" in restore_backup(sound, RestoreDestinations(address))[-1]


def contents(path):
    with archive.open_backup(path) as backup:
        return backup.files, {name: list(backup.rows(name)) for name in backup.manifest.tables}


@settings(max_examples=300, deadline=None, derandomize=True)
@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), cut=st.booleans())
def test_a_flipped_bit_or_a_cut_is_refused_unless_it_changes_nothing(sound, place, bit, cut):
    content = bytearray(sound.read_bytes())
    content[at := int(place * len(content))] ^= 1 << bit
    (path := sound.with_name("damaged.zip")).write_bytes(content[:at] if cut else content)
    try:
        found = contents(path)
    except archive.BackupError:
        return
    assert found == contents(sound)
