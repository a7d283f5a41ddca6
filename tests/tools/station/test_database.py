import fcntl
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import delete, event, text

from rigs.mosquitto import free_port
from rigs.station import store, stored, window
from tinamou.errors import TinamouError
from tinamou_tools.station.database import schema
from tinamou_tools.station.database.connection import Database, DatabaseError


def test_migrations_make_the_schema_and_a_reader_cannot_write_or_open_a_newer_one(address, either):
    store(either, window(1))
    with Database(address) as reader:
        with reader.reading() as db:
            assert compare_metadata(MigrationContext.configure(db), schema.metadata) == []
        with pytest.raises(DatabaseError, match=r"read-?only"), reader.reading() as db:
            db.execute(delete(schema.windows))
        assert stored(reader) == [window(1)]
    with either.writing() as db:
        db.execute(text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(DatabaseError, match="newer release"):
        Database(address, writable=True)


def test_a_failed_transaction_leaves_nothing(either):
    def clear():
        with either.writing() as db:
            db.execute(delete(schema.windows))
            db.execute(text("SELECT * FROM nowhere"))

    store(either, window(1))
    with pytest.raises(DatabaseError):
        clear()
    assert stored(either) == [window(1)]


def test_an_sqlite_writer_keeps_others_out_through_its_commit_and_no_longer(tmp_path):
    def is_free():
        with (tmp_path / "station.sqlite-turn").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    with Database(str(tmp_path / "station.sqlite"), writable=True) as database:
        at_commit = []
        event.listen(database.engine, "commit", lambda _: at_commit.append(is_free()))
        store(database, window(1))
        assert (set(at_commit), is_free()) == ({False}, True)


def test_a_wrong_address_is_named_and_changes_nothing(tmp_path):
    with closing(sqlite3.connect(other := tmp_path / "store.sqlite")) as db:
        db.execute("CREATE TABLE windows (id)")
    (notes := tmp_path / "notes.txt").write_text("These are somebody's notes.")
    before = other.read_bytes(), notes.read_bytes()
    for address, writable, words in (
        (other, True, "not a station's database"),
        (notes, True, "not a database"),
        (tmp_path / "typo.sqlite", False, "does not exist"),
        ("mysql://a:secret@127.0.0.1/b", True, "--database must be"),
        ("postgresql:/a:secret@127.0.0.1/b", True, "--database must be"),
        ("postgresql//a:secret@127.0.0.1/b", True, "--database must be"),
        ("sqlite://folder/typo.sqlite", True, "--database must be"),
        (f"postgres://a:secret@127.0.0.1:{free_port()}/b", True, "127.0.0.1"),
    ):
        with pytest.raises(TinamouError, match=words) as fault:
            Database(str(address), writable)
        assert "secret" not in str(fault.value)
    assert (other.read_bytes(), notes.read_bytes()) == before
    assert not (tmp_path / "typo.sqlite").exists()
