"""Many windows in few bytes, for metered links: a version byte, then bzip2 around MessagePack.

Windows are laid out by column, because one class changes less from window to window than one window does from
class to class. A batch needs no setup to be read. `docs/mqtt.md` gives the layout.
"""

import bz2
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import accumulate, groupby, pairwise, zip_longest

import msgspec
from msgspec import Struct

from tinamou.errors import TinamouError
from tinamou.report.messages import ClassScores, ClockState, Scores
from tinamou.report.windows import tenths

VERSION = 1
MAX_UNPACKED_BYTES = 4_000_000
MAX_WINDOWS = 1000


class BatchError(TinamouError):
    """A payload is not a batch that this release can read."""


class _Class(Struct, array_like=True):
    """Each list has a value per window that listened. `bins` has such a list per bin, less the lowest."""

    name: str
    mean_percent: list[int]
    max_percent: list[int]
    detections: list[int]
    bins: list[list[int]]


class _Run(Struct, array_like=True):
    """Windows that share all the fields before `seq_steps`. Each list has a value per window."""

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
    classes: list[_Class]


def encode_batch(windows: Sequence[Scores]) -> bytes:
    runs = [_run(list(run)) for _, run in groupby(windows, _shared)]
    # bzip2 packs columns of small numbers tighter than zlib. Its level only sets the size of a block.
    return bytes([VERSION]) + bz2.compress(msgspec.msgpack.encode(runs), 1)


def decode_batch(payload: bytes) -> list[Scores]:
    """Exactly the `scores` messages that went in, as strictly checked as their JSON. Raises `BatchError`."""
    if payload[:1] != bytes([VERSION]):
        raise BatchError(f"This is not a batch of version {VERSION}. Upgrade Tinamou if the sensor is newer.")
    try:
        unpacker = bz2.BZ2Decompressor()
        body = unpacker.decompress(payload[1:], MAX_UNPACKED_BYTES)
        if not unpacker.eof:
            raise ValueError(f"it is cut short, or unpacks to more than {MAX_UNPACKED_BYTES} bytes")
        runs = msgspec.msgpack.decode(body, type=list[_Run])
        if sum(len(run.seq_steps) for run in runs) > MAX_WINDOWS:
            raise ValueError(f"it holds more than {MAX_WINDOWS} windows")
        windows = [window for run in runs for window in _windows(run)]
        msgspec.json.decode(msgspec.json.encode(windows), type=list[Scores])
    except (msgspec.DecodeError, ValueError, OverflowError, OSError, RecursionError) as fault:
        raise BatchError(f"This batch is damaged: {fault}.") from None
    return windows


def _shared(window: Scores) -> tuple[str, str, str, str, ClockState, int]:
    boot_utc_s = round(window.start.timestamp()) - window.uptime_s
    return window.sensor, window.stream, window.setup, window.boot, window.clock, boot_utc_s


def _steps(values: list[int]) -> list[int]:
    return [after - before for before, after in pairwise([0, *values])]


def _run(windows: list[Scores]) -> _Run:
    listened = [window.classes for window in windows if window.classes]
    classes = []
    for name in listened[0] if listened else ():
        column = [scores[name] for scores in listened]
        classes.append(
            _Class(
                name,
                [round(cell.mean * 100) for cell in column],
                [round(cell.max * 100) for cell in column],
                [cell.detections for cell in column],
                [list(counts) for counts in zip_longest(*(cell.bins[1:] for cell in column), fillvalue=0)],
            )
        )
    return _Run(
        *_shared(windows[0]),
        _steps([window.seq for window in windows]),
        _steps([window.uptime_s for window in windows]),
        [window.length_s for window in windows],
        [tenths(window.listened_s) for window in windows],
        [{reason: tenths(length_s) for reason, length_s in window.missed_s.items()} for window in windows],
        [window.level_dbfs for window in windows],
        [window.interference for window in windows],
        [next((sum(cell.bins) for cell in window.classes.values()), 0) for window in windows],
        classes,
    )


def _windows(run: _Run) -> list[Scores]:
    listened = [count for count in run.segments if count]
    columns = {entry.name: iter(_cells(entry, listened)) for entry in run.classes}
    rows = zip(
        accumulate(run.seq_steps),
        accumulate(run.uptime_steps_s),
        *(run.length_s, run.listened_s, run.missed_s, run.level_dbfs, run.interference, run.segments),
        strict=True,
    )
    return [
        Scores(
            sensor=run.sensor,
            stream=run.stream,
            seq=seq,
            setup=run.setup,
            start=datetime.fromtimestamp(run.boot_utc_s + uptime_s, UTC),
            end=datetime.fromtimestamp(run.boot_utc_s + uptime_s + length_s, UTC),
            clock=run.clock,
            boot=run.boot,
            uptime_s=uptime_s,
            listened_s=tenths(listened_s),
            missed_s={reason: tenths(part_s) for reason, part_s in missed_s.items()},
            level_dbfs=level_dbfs,
            interference=interference,
            classes={name: next(column) for name, column in columns.items()} if segments else {},
        )
        for seq, uptime_s, length_s, listened_s, missed_s, level_dbfs, interference, segments in rows
    ]


def _cells(entry: _Class, segments: list[int]) -> list[ClassScores]:
    cells = []
    columns = segments, entry.mean_percent, entry.max_percent, entry.detections, *entry.bins
    for count, mean, most, detections, *upper in zip(*columns, strict=True):
        while upper and not upper[-1]:
            upper.pop()
        bins = (count - sum(upper), *upper)
        cells.append(ClassScores(mean=mean / 100, max=most / 100, detections=detections, bins=bins))
    return cells
