"""The record of messages and rows that the station could not use."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Connection, delete

from tinamou_tools.station.database import schema
from tinamou_tools.station.database.connection import read_facts, upsert
from tinamou_tools.station.intake import REFUSAL_KINDS, RefusedMessage

MOST_SET_ASIDE = 1000
_HEAD_BYTES = 4000


def set_aside(db: Connection, refusals: Sequence[RefusedMessage], now_s: float) -> None:
    if not refusals:
        return
    facts, table = read_facts(db), schema.set_aside
    before = sum(facts.get(kind, 0) for kind in REFUSAL_KINDS)
    rows = [
        {"number": number, "received_s": int(now_s), "kind": one.kind, "size": len(one.payload)}
        | {"topic": printable(one.topic), "reason": printable(one.reason), "head": one.payload[:_HEAD_BYTES]}
        for number, one in enumerate(refusals, before + 1)
    ]
    upsert(db, table, rows)
    db.execute(delete(table).where(table.c.number <= before + len(rows) - MOST_SET_ASIDE))
    counts = Counter(one.kind for one in refusals)
    upsert(db, schema.facts, [{"name": kind, "value": facts.get(kind, 0) + counts[kind]} for kind in counts])


def printable(text: str) -> str:
    """Short, and safe for a log or the database."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[:300])
