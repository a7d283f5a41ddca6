"""Packs many windows into few bytes, for metered links: a version byte, then MessagePack under bzip2.

Windows are laid out by column, because one class changes less from window to window than one window does from
class to class. A batch needs no setup to be read. Its version is the highest of its windows, so a reader that
knows only version 1 is never given a sparse window. `docs/mqtt.md` gives the layout.
"""

import bz2
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import accumulate, groupby, islice, pairwise, zip_longest
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tinamou.errors import TinamouError
from tinamou.report.messages import ClassScores, ClockState, Count, RecordingPart, Scores
from tinamou.report.window_message import round_to_tenths

MAX_UNPACKED_BYTES = 4_000_000
MAX_WINDOWS = 1000


class BatchError(TinamouError):
    """A payload is not a batch that this release can read."""


class _ClassColumns(Struct, array_like=True):
    """The first lists have a value for each window that has the class.

    `bins` has such a list per bin, less the lowest. `listed` counts the listed segments, and the last
    three lists have a value for each of those. A score's last digit is noise, and packs better on its own.
    """

    name: str
    mean_percent: list[int]
    max_percent: list[int]
    detections: list[int]
    bins: list[list[int]]
    listed: list[Count] = []
    start_steps_s: list[int] = []
    hundredths: list[int] = []
    last_digits: list[int] = []
    window_steps: list[Count] = []  # in version 2, which windows have the class


class _WindowRun(Struct, array_like=True):
    """Windows that share the fields that are not lists. Each list but `classes` has a value per window."""

    sensor: str
    stream: str
    setup: str
    boot: str
    clock: ClockState
    boot_utc_s: int
    seq_steps: list[int]
    uptime_steps_s: list[int]
    length_s: list[int]
    listened_s: list[float]
    missed_s: list[dict[str, float]]
    level_dbfs: list[int | None]
    interference: list[dict[str, int]]
    segments: list[int]
    classes: list[_ClassColumns]
    v: Literal[1, 2] = 1
    floor: float | None = None
    clock_set_s: int | None = None
    recordings: list[tuple[RecordingPart, ...]] = []
    replayed_at: float | None = None


def encode_batch(windows: Sequence[Scores]) -> bytes:
    runs = [_encode_run(list(run)) for _, run in groupby(windows, _run_key)]
    version = max((run.v for run in runs), default=1)
    # bzip2 packs columns of small numbers tighter than zlib. Its level only sets the size of a block.
    return bytes([version]) + bz2.compress(msgspec.msgpack.encode(runs), 1)


def decode_batch(payload: bytes) -> list[Scores]:
    """Return the `scores` messages that went in, checked as strictly as JSON ones. Raises `BatchError`."""
    if payload[:1] not in (b"\1", b"\2"):
        raise BatchError("This is not a batch of version 1 or 2. Upgrade Tinamou if the sensor is newer.")
    try:
        body = unpack_at_most(MAX_UNPACKED_BYTES, bz2.BZ2Decompressor(), payload[1:])
        runs = msgspec.msgpack.decode(body, type=list[_WindowRun])
        if sum(len(run.seq_steps) for run in runs) > MAX_WINDOWS:
            raise ValueError(f"it holds more than {MAX_WINDOWS} windows")
        windows = [window for run in runs for window in _decode_run(run)]
        msgspec.json.decode(msgspec.json.encode(windows), type=list[Scores])
    except (msgspec.DecodeError, ValueError, IndexError, OverflowError, OSError, RecursionError) as fault:
        raise BatchError(f"This batch is damaged: {fault}.") from None
    return windows


def unpack_at_most(max_bytes: int, decompressor: Any, data: bytes) -> bytes:
    unpacked: bytes = decompressor.decompress(data, max_bytes)
    if not decompressor.eof:
        raise ValueError(f"it is cut short, or unpacks to more than {max_bytes} bytes")
    return unpacked


def _boot_utc_s(window: Scores) -> int:
    return round(window.start.timestamp()) - window.uptime_s


def _run_key(window: Scores) -> tuple[object, ...]:
    identity = window.sensor, window.stream, window.setup, window.boot
    timing = window.clock, _boot_utc_s(window), window.clock_set_s, window.replayed_at
    return *identity, *timing, window.v, window.floor


def _steps(values: list[int]) -> list[int]:
    return [after - before for before, after in pairwise([0, *values])]


def _encode_run(windows: list[Scores]) -> _WindowRun:
    first = windows[0]
    columns: dict[str, dict[int, ClassScores]] = {}
    for row, window in enumerate(windows):
        for name, cell in window.classes.items():
            columns.setdefault(name, {})[row] = cell
    names = sorted(columns) if first.v == 2 else list(columns)
    return _WindowRun(
        *(first.sensor, first.stream, first.setup, first.boot, first.clock, _boot_utc_s(first)),
        _steps([window.seq for window in windows]),
        _steps([window.uptime_s for window in windows]),
        [window.length_s for window in windows],
        [round_to_tenths(window.listened_s) for window in windows],
        [
            {reason: round_to_tenths(length_s) for reason, length_s in window.missed_s.items()}
            for window in windows
        ],
        [window.level_dbfs for window in windows],
        [window.interference for window in windows],
        [next((sum(cell.bins) for cell in window.classes.values()), 0) for window in windows],
        [_encode_class(name, columns[name], sparse=first.v == 2) for name in names],
        *(first.v, first.floor, first.clock_set_s),
        [window.recordings for window in windows] if any(window.recordings for window in windows) else [],
        first.replayed_at,
    )


def _encode_class(name: str, by_row: dict[int, ClassScores], sparse: bool) -> _ClassColumns:
    cells = by_row.values()
    thousandths = [round(score * 1000) for cell in cells for _, score in cell.segments]
    return _ClassColumns(
        name,
        [round(cell.mean * 100) for cell in cells],
        [round(cell.max * 100) for cell in cells],
        [cell.detections for cell in cells],
        [list(counts) for counts in zip_longest(*(cell.bins[1:] for cell in cells), fillvalue=0)],
        [len(cell.segments) for cell in cells] if thousandths else [],
        [step for cell in cells for step in _steps([start_s for start_s, _ in cell.segments])],
        [score // 10 for score in thousandths],
        [score % 10 for score in thousandths],
        _steps(list(by_row)) if sparse else [],
    )


def _decode_run(run: _WindowRun) -> list[Scores]:
    classes: list[dict[str, ClassScores]] = [{} for _ in run.seq_steps]
    listened = [row for row, count in enumerate(run.segments) if count]
    for entry in run.classes:
        places = accumulate(entry.window_steps) if run.v == 2 else listened
        for row, cell in zip(places, _decode_class(entry), strict=True):
            if run.v == 1:
                cell = replace(cell, bins=(run.segments[row] - sum(cell.bins), *cell.bins))
            classes[row][entry.name] = cell
    rows = zip(
        accumulate(run.seq_steps),
        accumulate(run.uptime_steps_s),
        *(run.length_s, run.listened_s, run.missed_s, run.level_dbfs, run.interference, classes),
        run.recordings or [()] * len(classes),
        strict=True,
    )
    return [
        Scores(
            v=run.v,
            sensor=run.sensor,
            stream=run.stream,
            seq=seq,
            setup=run.setup,
            start=datetime.fromtimestamp(run.boot_utc_s + uptime_s, UTC),
            end=datetime.fromtimestamp(run.boot_utc_s + uptime_s + length_s, UTC),
            clock=run.clock,
            boot=run.boot,
            uptime_s=uptime_s,
            listened_s=round_to_tenths(listened_s),
            missed_s={reason: round_to_tenths(part_s) for reason, part_s in missed_s.items()},
            level_dbfs=level_dbfs,
            interference=interference,
            classes=scores,
            floor=run.floor,
            clock_set_s=run.clock_set_s,
            recordings=parts,
            replayed_at=run.replayed_at,
        )
        for seq, uptime_s, length_s, listened_s, missed_s, level_dbfs, interference, scores, parts in rows
    ]


def _decode_class(entry: _ClassColumns) -> Iterator[ClassScores]:
    """The caller adds the lowest bin, which holds the segments that are in no other bin."""
    listed = entry.listed or [0] * len(entry.detections)
    if not sum(listed) == len(entry.start_steps_s) == len(entry.hundredths) == len(entry.last_digits):
        raise ValueError("a class's lists of segments differ in length")
    steps_s = iter(entry.start_steps_s)
    scores = ((10 * high + low) / 1000 for high, low in zip(entry.hundredths, entry.last_digits, strict=True))
    columns = listed, entry.mean_percent, entry.max_percent, entry.detections, *entry.bins
    for count, mean, highest, detections, *upper in zip(*columns, strict=True):
        while upper and not upper[-1]:
            upper.pop()
        segments = tuple(zip(accumulate(islice(steps_s, count)), islice(scores, count), strict=True))
        yield ClassScores(
            mean=mean / 100, max=highest / 100, detections=detections, bins=tuple(upper), segments=segments
        )
