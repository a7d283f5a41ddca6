"""The first tables."""

import secrets

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

from tinamou_tools.station.database.migrations.columns import key_columns, not_null

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "windows",
        *key_columns(Text, "sensor", "stream"),
        *key_columns(BigInteger, "seq"),
        *not_null(Text, "setup", "boot"),
        *not_null(BigInteger, "uptime_s"),
        Column("start_s", BigInteger),
        *not_null(Text, "clock"),
        *not_null(Double, "received_s"),
        *not_null(LargeBinary, "body"),
    )
    op.create_index("windows_by_time", "windows", ["sensor", "start_s"])
    op.create_table("boots", *key_columns(Text, "boot", "sensor"), *not_null(BigInteger, "utc_s"))
    op.create_table("setups", *key_columns(Text, "sensor", "id"), *not_null(Text, "deployment", "body"))
    op.create_table(
        "streams",
        *key_columns(Text, "sensor", "stream"),
        *not_null(Text, "holder"),
        *not_null(BigInteger, "first", "settled", "sent", "made", "top", "stored"),
    )
    op.create_table(
        "sensors",
        *key_columns(Text, "sensor"),
        Column("state", Text),
        Column("status", Text),
        Column("seen_s", BigInteger),
        *not_null(BigInteger, "skew_s", "newest_s"),
        Column("setup", Text),
        *not_null(Boolean, "deaf", "replays"),
    )
    op.create_table(
        "hours",
        *key_columns(Text, "sensor"),
        *key_columns(BigInteger, "hour_s"),
        *key_columns(Text, "setup", "lineup"),
        *not_null(Double, "listened_s"),
        sqlite_with_rowid=False,
    )
    op.create_table("lineups", *key_columns(Text, "lineup", "label"))
    op.create_table(
        "detections",
        *key_columns(Text, "label"),
        *key_columns(BigInteger, "hour_s"),
        *key_columns(Text, "sensor", "setup"),
        *not_null(BigInteger, "detections"),
        sqlite_with_rowid=False,
    )
    op.create_index("detections_by_sensor", "detections", ["sensor", "hour_s", "detections"])
    op.create_table("stale_hours", *key_columns(Text, "sensor"), *key_columns(BigInteger, "hour_s"))
    op.create_table(
        "set_aside",
        *key_columns(BigInteger, "number"),
        *not_null(BigInteger, "received_s"),
        *not_null(Text, "kind", "topic", "reason"),
        *not_null(Integer, "size"),
        *not_null(LargeBinary, "head"),
    )
    facts = op.create_table("facts", *key_columns(Text, "name"), *not_null(BigInteger, "value"))
    op.bulk_insert(facts, [{"name": "id", "value": secrets.randbits(48)}])
