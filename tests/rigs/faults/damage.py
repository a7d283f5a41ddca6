"""Flipping a bit in one row of a sensor's store or of the station's database, and telling the oracle."""

import json
import zlib

import msgspec
from sqlalchemy import text


def flipped(body, random):
    damaged = bytearray(body)
    damaged[random.randrange(len(body))] ^= 1 << random.randrange(8)
    return bytes(damaged)


def readable(body):
    try:
        return zlib.decompress(body)
    except zlib.error:
        return None


def damage_store(board, oracle, random):
    """Returns whether there was a row to damage."""
    table, key = random.choice(
        [("windows", "id")] * 3
        + [
            ("open", "id"),
            ("open", "id"),
            ("segments", "id"),
            ("boots", "boot"),
            ("setups", "id"),
            ("facts", "name"),
        ]
    )
    db = board.pipeline.store.current.db
    rows = [row for row in db.execute(f"SELECT {key}, body FROM {table} ORDER BY 1") if readable(row[1])]
    if not rows:
        return False
    name, body = random.choice(rows[-random.choice((3, 1000)) :])
    db.execute(f"UPDATE {table} SET body = ? WHERE {key} = ?", (flipped(body, random), name))
    db.commit()
    value, lost = msgspec.msgpack.decode(readable(body)), []
    if table == "windows":
        lost = oracle.segments_of(value)
    elif table == "open":
        (boot, *_), _, _, entries = value
        starts_s = [entry[0] for entry in entries if isinstance(entry, list)]
        lost = [oracle.boots[boot].segment_at(start_s) for start_s in starts_s]
    elif table == "boots":
        lost = oracle.boots[name].clock_settings
    elif table == "setups":
        board.holdings.setup_is_damaged, board.mends_setup = True, False
    board.holdings.remove(lost, "damage")
    return True


def damage_station(database, oracle, random):
    """Returns whether there was a row to damage."""
    table, column = random.choice(
        [("windows", "body")] * 4
        + [("windows", "start_s"), ("setups", "body"), ("class_lists", "body"), ("sensors", "status")]
    )
    with database.writing() as db:
        query = f"SELECT rowid AS place, * FROM {table} WHERE {column} IS NOT NULL ORDER BY 2, 3, 1"
        rows = [
            row for row in db.execute(text(query)).mappings() if column != "body" or readable(row["body"])
        ]
        if not rows:
            return False
        row = random.choice(rows)
        if column == "body":
            value = flipped(row["body"], random)
        else:
            value = row["start_s"] ^ 1 << random.randrange(30) if column == "start_s" else row["status"][:-5]
        update = f"UPDATE {table} SET {column} = :value WHERE rowid = :place"
        db.execute(text(update), {"value": value, "place": row["place"]})
    if (table, column) == ("windows", "body"):
        oracle.acknowledged -= set(oracle.segments_of(json.loads(readable(row["body"]))))
    elif table == "setups":
        oracle.acknowledged_setups.discard((row["sensor"], row["id"]))
    elif table == "class_lists":
        oracle.acknowledged_setups.clear()
    return True


def store_contents(board):
    """The keys of the readable windows and setups on a card."""
    db = board.pipeline.store.current.db
    windows = db.execute("SELECT stream, seq, body FROM windows").fetchall()
    setups = db.execute("SELECT id, body FROM setups").fetchall()
    return (
        {(board.sensor, stream, seq) for stream, seq, body in windows if readable(body)},
        {(board.sensor, name) for name, body in setups if readable(body)},
    )
