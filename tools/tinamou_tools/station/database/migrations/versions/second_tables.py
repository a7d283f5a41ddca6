"""Reused window numbers, amendments, replayed recordings, clones, and class lists that setups share."""

import hashlib
import json
import zlib
from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text, text

revision = "2"
down_revision = "1"


def _key(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, primary_key=True, autoincrement=False) for name in names]


def _filled(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    _upgrade_windows()
    _upgrade_boots()
    _upgrade_setups()
    op.create_table(
        "recording_parts",
        *_key(Text, "sensor", "recording", "stream"),
        *_key(BigInteger, "seq"),
        *_filled(Double, "replayed_s", "began_s", "offset_s"),
    )
    op.create_table(
        "amendments", *_key(Integer, "number"), Column("undone_s", BigInteger), *_filled(Text, "body")
    )
    op.create_table("clone_hours", *_key(Text, "sensor"), *_key(BigInteger, "hour_s"))
    # The rules for overlapping windows have changed, so the collector counts every hour again.
    op.execute(
        "INSERT INTO stale_hours SELECT sensor, hour_s FROM hours "
        "EXCEPT SELECT sensor, hour_s FROM stale_hours"
    )


def _upgrade_windows() -> None:
    """SQLite cannot change a primary key in place."""
    op.create_table(
        "new_windows",
        *_key(Text, "sensor", "stream"),
        *_key(BigInteger, "seq"),
        *_key(Integer, "reuse"),
        *_filled(Text, "setup", "boot"),
        *_filled(BigInteger, "uptime_s"),
        Column("reported_s", BigInteger),
        *_filled(Text, "clock"),
        *_filled(Double, "received_s"),
        *_filled(LargeBinary, "body"),
        Column("owner", Text),
        Column("start_s", BigInteger),
        Column("reassigned_by", Integer),
    )
    op.execute(
        "INSERT INTO new_windows SELECT sensor, stream, seq, 0, setup, boot, uptime_s, start_s, clock, "
        "received_s, body, sensor, start_s, NULL FROM windows"
    )
    op.drop_table("windows")
    op.rename_table("new_windows", "windows")
    op.create_index("windows_by_time", "windows", ["owner", "start_s"])


def _upgrade_boots() -> None:
    op.create_table(
        "new_boots",
        *_key(Text, "boot", "sensor"),
        *_filled(BigInteger, "utc_s"),
        *_filled(Double, "known_at_s"),
    )
    op.execute(
        "INSERT INTO new_boots SELECT boot, sensor, utc_s, coalesce(newest_s, 0) FROM boots LEFT JOIN "
        "(SELECT boot, sensor, max(uptime_s) AS newest_s FROM windows GROUP BY boot, sensor) AS newest "
        "USING (boot, sensor)"
    )
    op.drop_table("boots")
    op.rename_table("new_boots", "boots")


def _upgrade_setups() -> None:
    rows = op.get_bind().execute(text("SELECT * FROM setups ORDER BY sensor, id")).all()
    op.drop_table("setups")
    setups = op.create_table(
        "setups",
        *_key(Text, "sensor", "id"),
        *_filled(Text, "deployment"),
        *_filled(Integer, "number"),
        *_filled(Text, "class_list"),
        *_filled(LargeBinary, "body"),
    )
    class_lists = op.create_table("class_lists", *_key(Text, "id"), *_filled(LargeBinary, "body"))
    lists, upgraded = {}, []
    for number, row in enumerate(rows, 1):
        try:
            setup = json.loads(row.body)
            classes, body = json.dumps(setup["classes"]), json.dumps(setup | {"classes": []})
        except (ValueError, KeyError, TypeError):  # it stays damaged, and the collector names it
            classes, body = "[]", str(row.body)
        list_id = hashlib.sha256(classes.encode()).hexdigest()[:16]
        lists[list_id] = {"id": list_id, "body": zlib.compress(classes.encode())}
        changed = {"number": number, "class_list": list_id, "body": zlib.compress(body.encode())}
        upgraded.append({**row._mapping, **changed})
    op.bulk_insert(class_lists, list(lists.values()))
    op.bulk_insert(setups, upgraded)
