"""The best known start of each boot and each replayed recording. Their windows are dated from it.

A sensor can correct its boot's start many times, and its messages arrive in any order. So each report of a
start is ranked by the uptime at which the sensor made it, and the latest report is used.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, bindparam, select, update

from tinamou.report.messages import Scores, Setup, Status
from tinamou_tools.station.database import schema
from tinamou_tools.station.database.amendments import (
    Amendment,
    WindowColumns,
    amended_position,
    read_amendments,
)
from tinamou_tools.station.database.connection import upsert
from tinamou_tools.station.database.windows import mark_stale
from tinamou_tools.station.intake import IncomingMessages

BootKey = tuple[str, str]  # sensor and boot

_windows = schema.windows
SELECT_WITHOUT_BODY = select(*(column for column in _windows.c if column.name != "body"))
_UPDATE_BY_KEY = update(_windows).where(
    *(column == bindparam(f"key_{column.name}") for column in _windows.primary_key)
)


def derived_window_columns(
    row: WindowColumns, start_s: int | None, amendments: list[Amendment]
) -> dict[str, Any]:
    """The columns of `windows` that follow from the start that the sensor has reported."""
    clock = "synced" if row["clock"] == "unsynced" and start_s is not None else row["clock"]
    columns = {"reported_s": start_s, "clock": clock}
    return columns | amended_position({**row, **columns}, amendments)._asdict()


def reposition_windows(
    db: Connection,
    *conditions: ColumnElement[bool],
    reported_s: Callable[[RowMapping], int | None] | None = None,
) -> int:
    """Gives some windows new reported starts, and applies the amendments. Returns how many moved."""
    amendments, changes, starts = read_amendments(db), [], set()
    query = SELECT_WITHOUT_BODY.where(*conditions)
    for row in db.execute(query, execution_options={"yield_per": 5000}).mappings():
        new = derived_window_columns(row, reported_s(row) if reported_s else row["reported_s"], amendments)
        if any(row[name] != value for name, value in new.items()):
            changes.append(new | {f"key_{column.name}": row[column.name] for column in _windows.primary_key})
            starts |= {(row["owner"], row["start_s"]), (new["owner"], new["start_s"])}
    if changes:
        db.execute(_UPDATE_BY_KEY, changes)
    mark_stale(db, starts)
    return len(changes)


def update_boot_starts(db: Connection, messages: IncomingMessages) -> tuple[dict[BootKey, int], int]:
    """When each boot in the messages began, where that is known, and how many stored windows have moved."""
    table, timed = schema.boots, [item for item in messages.items if not isinstance(item, Setup)]
    query = select(table).where(table.c.boot.in_({item.boot for item in timed if item.boot}))
    stored = {(row.sensor, row.boot): (row.known_at_s, row.utc_s) for row in db.execute(query)}
    best = dict(stored)
    for item in timed:
        if item.boot and (report := _boot_report(item)):
            known_at_s, _ = best.get(key := (item.sensor, item.boot), (-1, 0))
            # In a tie the later message wins, but a card's files can be older than what came by the network.
            if report[0] > known_at_s or (report[0] == known_at_s and not messages.by_card):
                best[key] = report
    rows = [
        {"sensor": sensor, "boot": boot, "known_at_s": known_at_s, "utc_s": utc_s}
        for (sensor, boot), (known_at_s, utc_s) in best.items() - stored.items()
    ]
    upsert(db, table, rows)
    corrected = {key for key in stored if stored[key][1] != best[key][1]}
    to_redate = corrected | _boots_with_windows(db, best.keys() - stored.keys())
    moved = sum(_redate_boot(db, key, best[key][1]) for key in to_redate)
    return {key: utc_s for key, (_, utc_s) in best.items()}, moved


def _boot_report(item: Scores | Status) -> tuple[float, int] | None:
    """The uptime at which the sensor reported a start of its boot, and that start."""
    time = item.start if isinstance(item, Scores) else item.time
    if item.clock != "synced" or time is None or item.uptime_s is None:
        return None
    if (utc_s := round(time.timestamp()) - item.uptime_s) < 0:
        return None
    if isinstance(item, Status):
        return item.uptime_s, utc_s
    if item.clock_set_s is None:  # the first release dates a window as it sends it, which is after its end
        return item.uptime_s + item.length_s, utc_s
    return item.clock_set_s + 0.5, utc_s  # a status of the same second may be from before the correction


def _boots_with_windows(db: Connection, new_boots: set[BootKey]) -> set[BootKey]:
    """The boots that may have stored windows. Unless amended, those windows have no start yet."""
    if not new_boots:
        return set()
    untimed = _windows.c.owner.in_({sensor for sensor, _ in new_boots}), _windows.c.start_s.is_(None)
    query = select(_windows.c.sensor, _windows.c.boot).where(*untimed).distinct()
    found = {tuple(row) for row in db.execute(query)}
    amended = {one.sensor for one in read_amendments(db)}
    return {key for key in new_boots if key in found or key[0] in amended}


def _redate_boot(db: Connection, key: BootKey, utc_s: int) -> int:
    own = _windows.c.sensor == key[0], _windows.c.boot == key[1], _windows.c.clock != "file"
    return reposition_windows(db, *own, reported_s=lambda row: utc_s + row["uptime_s"])


def update_recording_starts(db: Connection, windows: Sequence[Scores], now_s: float) -> int:
    """Move all replays of these windows' recordings to the latest replay's time. Returns how many moved."""
    table, recordings = schema.recording_parts, defaultdict(set)
    rows = {}
    for window in windows:
        for part in window.recordings if window.clock == "file" else ():
            recordings[window.sensor].add(part.id)
            offset_s = part.from_s - part.at_s
            rows[window.sensor, part.id, window.stream, window.seq] = {
                "sensor": window.sensor,
                "recording": part.id,
                "stream": window.stream,
                "seq": window.seq,
                "replayed_s": window.replayed_at or now_s,
                "began_s": window.start.timestamp() - offset_s,
                "offset_s": offset_s,
            }
    upsert(db, table, list(rows.values()))
    return sum(_redate_recordings(db, sensor, ids) for sensor, ids in recordings.items())


def _redate_recordings(db: Connection, sensor: str, ids: set[str]) -> int:
    table = schema.recording_parts
    query = select(table).where(table.c.sensor == sensor, table.c.recording.in_(ids))
    parts = db.execute(query.order_by(table.c.replayed_s, *table.primary_key)).all()
    latest = {part.recording: part for part in parts}
    disputed = {part.recording for part in parts if abs(part.began_s - latest[part.recording].began_s) >= 1}
    # A window with several recordings follows the one that was replayed last.
    starts: dict[str, dict[int, int]] = defaultdict(dict)
    for part in sorted(parts, key=lambda part: latest[part.recording].replayed_s):
        if part.recording in disputed:
            starts[part.stream][part.seq] = round(latest[part.recording].began_s + part.offset_s)
    return sum(_redate_replay(db, sensor, stream, by_seq) for stream, by_seq in starts.items())


def _redate_replay(db: Connection, sensor: str, stream: str, starts_s: dict[int, int]) -> int:
    """`starts_s` is by `seq`. A window with no sound names no recording, so it moves with its boot."""
    own = _windows.c.sensor == sensor, _windows.c.stream == stream
    named = _windows.c.seq.in_(starts_s)
    rows = db.execute(SELECT_WITHOUT_BODY.where(*own, named))
    began_s = {
        row.boot: starts_s[row.seq] - row.uptime_s for row in rows if row.reported_s != starts_s[row.seq]
    }
    if not began_s:
        return 0
    parts = schema.recording_parts
    with_sound = select(parts.c.seq).where(parts.c.sensor == sensor, parts.c.stream == stream)
    silent = _windows.c.boot.in_(began_s) & _windows.c.seq.not_in(with_sound)
    return reposition_windows(
        db,
        *own,
        named | silent,
        reported_s=lambda row: starts_s.get(row["seq"], began_s.get(row["boot"], 0) + row["uptime_s"]),
    )
