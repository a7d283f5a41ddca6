"""The first tables."""

import secrets
from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

revision = "1"
down_revision = None


def _key(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, primary_key=True, autoincrement=False) for name in names]


def _filled(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "windows",
        *_key(Text, "sensor", "stream"),
        *_key(BigInteger, "seq"),
        *_filled(Text, "setup", "boot"),
        *_filled(BigInteger, "uptime_s"),
        Column("start_s", BigInteger),
        *_filled(Text, "clock"),
        *_filled(Double, "received_s"),
        *_filled(LargeBinary, "body"),
    )
    op.create_index("windows_by_time", "windows", ["sensor", "start_s"])
    op.create_table("boots", *_key(Text, "boot", "sensor"), *_filled(BigInteger, "utc_s"))
    op.create_table("setups", *_key(Text, "sensor", "id"), *_filled(Text, "deployment", "body"))
    op.create_table(
        "streams",
        *_key(Text, "sensor", "stream"),
        *_filled(Text, "holder"),
        *_filled(BigInteger, "first", "settled", "sent", "made", "top", "stored"),
    )
    op.create_table(
        "sensors",
        *_key(Text, "sensor"),
        Column("state", Text),
        Column("status", Text),
        Column("seen_s", BigInteger),
        *_filled(BigInteger, "skew_s", "newest_s"),
        Column("setup", Text),
        *_filled(Boolean, "deaf", "replays"),
    )
    op.create_table(
        "hours",
        *_key(Text, "sensor"),
        *_key(BigInteger, "hour_s"),
        *_key(Text, "setup", "lineup"),
        *_filled(Double, "listened_s"),
        sqlite_with_rowid=False,
    )
    op.create_table("lineups", *_key(Text, "lineup", "label"))
    op.create_table(
        "detections",
        *_key(Text, "label"),
        *_key(BigInteger, "hour_s"),
        *_key(Text, "sensor", "setup"),
        *_filled(BigInteger, "detections"),
        sqlite_with_rowid=False,
    )
    op.create_index("detections_by_sensor", "detections", ["sensor", "hour_s", "detections"])
    op.create_table("stale_hours", *_key(Text, "sensor"), *_key(BigInteger, "hour_s"))
    op.create_table(
        "set_aside",
        *_key(BigInteger, "number"),
        *_filled(BigInteger, "received_s"),
        *_filled(Text, "kind", "topic", "reason"),
        *_filled(Integer, "size"),
        *_filled(LargeBinary, "head"),
    )
    facts = op.create_table("facts", *_key(Text, "name"), *_filled(BigInteger, "value"))
    op.bulk_insert(facts, [{"name": "id", "value": secrets.randbits(48)}])
