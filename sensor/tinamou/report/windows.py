"""Divides a time line of scored segments and missed time into windows. No I/O.

Times are seconds since boot, so no step of the clock can double or drop a window. A window's edges are whole
seconds, each begins where the one before it ended, and each ends on a multiple of its length in UTC as far as
the clock knows. A segment belongs whole to the window in which it starts; missed time is split at the edges.
A window ends early if one more segment could make its message too large.
"""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace
from numpy.typing import NDArray

from tinamou.audio.segments import Floats, Missed
from tinamou.report.messages import MAX_MESSAGE_BYTES, ClockState, Setup, SetupClass

SCORE_SCALE = 10_000  # scores are kept as whole ten-thousandths, so a rebuilt window equals the live one
_TOLERANCE_S = 0.001
# The most bytes of JSON for a window's own fields, a class beside its name, a listed segment and a recording.
_WINDOW_BYTES, _CLASS_BYTES, _SEGMENT_BYTES, _RECORDING_BYTES = 2000, 100, 13, 100


class TimeOrigin(Struct, frozen=True, array_like=True):
    """When a time line began: a boot, or the first of a run of recordings."""

    boot: str
    utc_s: int
    clock: ClockState
    aligned: bool = True  # false where the time is made up, so that windows count from the start
    set_at_s: int = 0  # the uptime at which `utc_s` was last corrected
    replayed_at: float | None = None  # for recordings, when their replay began, in Unix seconds

    @property
    def clock_set_s(self) -> int | None:
        return self.set_at_s if self.clock == "synced" else None

    def time(self, uptime_s: float) -> datetime:
        return datetime.fromtimestamp(self.utc_s + round(uptime_s), UTC)

    def improves_on(self, known: "TimeOrigin") -> bool:
        """Use the latest boot time, unless it is unsynced and the known one is synced."""
        if self.clock != known.clock:
            return self.clock == "synced"
        return self.utc_s != known.utc_s


class ScoredSegment(Struct, frozen=True, array_like=True):
    """A scored segment. `packed` holds a little-endian 16-bit score per class of the setup.

    For a sparse setup it holds only the scores that windows list. `columns` then has their places among the
    setup's `class_count` classes, packed alike. `source` is a replayed recording's id, and the start in it.
    """

    start_s: float
    length_s: float
    level_dbfs: int
    saturated: bool
    wind: bool
    packed: bytes
    columns: bytes | None = None
    class_count: int = 0
    source: tuple[str, float] | None = None

    @property
    def end_s(self) -> float:
        return self.start_s + self.length_s

    @property
    def scores(self) -> NDArray[np.uint16]:
        """(classes,), with zero for a score that was not kept."""
        if self.columns is None:
            return np.frombuffer(self.packed, "<u2")
        scores = np.zeros(self.class_count, "<u2")
        scores[np.frombuffer(self.columns, "<u2")] = np.frombuffer(self.packed, "<u2")
        return scores

    def kept_for(self, setup: Setup) -> "ScoredSegment":
        """Return this segment without the scores that a sparse setup does not keep."""
        if setup.v == 1:
            return self
        scores = self.scores
        columns = np.flatnonzero(scores >= class_limits(setup).listed).astype("<u2")
        packed = scores[columns].tobytes()
        return replace(self, packed=packed, columns=columns.tobytes(), class_count=len(scores))


TimelineEntry = ScoredSegment | Missed


def pack_scores(scores: Floats) -> bytes:
    """Rounded down, so that no score crosses a threshold or a bin's edge."""
    return np.floor(scores.astype(np.float64) * SCORE_SCALE).astype("<u2").tobytes()


def packed_limit(limit: float) -> int:
    """The lowest packed score that reaches a threshold or an edge."""
    return math.ceil(limit * SCORE_SCALE - 1e-6)


@dataclass(frozen=True)
class ClassLimits:
    """Arrays of (classes,). A window lists each segment whose packed score reaches `listed`."""

    thresholds: NDArray[np.int64]
    listed: NDArray[np.int64]
    is_target: NDArray[np.bool_]
    name_bytes: NDArray[np.int64]


def class_limits(setup: Setup) -> ClassLimits:
    return _limits(tuple(setup.classes), setup.floor or 1)


@lru_cache(4)
def _limits(classes: tuple[SetupClass, ...], floor: float) -> ClassLimits:
    thresholds = np.array([packed_limit(entry.threshold) for entry in classes])
    return ClassLimits(
        thresholds,
        np.minimum(thresholds, packed_limit(floor)),
        np.array([entry.kind == "target" for entry in classes]),
        np.array([len(encode(entry.name)) for entry in classes]),
    )


class _MessageSize:
    """An upper bound on the JSON of an open window, updated with each segment."""

    def __init__(self, setup: Setup) -> None:
        self._limits = class_limits(setup)
        self._present = np.full(len(setup.classes), setup.v == 1)
        self._other_bytes = _WINDOW_BYTES

    def add(self, segment: ScoredSegment) -> int:
        listed = segment.scores >= self._limits.listed
        self._present |= listed
        self._other_bytes += _SEGMENT_BYTES * int(listed.sum()) + _RECORDING_BYTES * bool(segment.source)
        return self._other_bytes + int((self._limits.name_bytes[self._present] + _CLASS_BYTES).sum())


class OpenWindow(Struct, frozen=True):
    """A window that has no `seq` yet. While it is open, `end_s` is where it would end."""

    setup: Setup
    origin: TimeOrigin
    start_s: int
    end_s: int
    entries: tuple[TimelineEntry, ...] = ()

    @property
    def segments(self) -> list[ScoredSegment]:
        return [entry for entry in self.entries if isinstance(entry, ScoredSegment)]

    def cut_short(self) -> list["OpenWindow"]:
        """Return this window ended at its last entry, or nothing if it is under 0.5 s of missed time."""
        if not self.segments and sum(entry.end_s - entry.start_s for entry in self.entries) < 0.5:
            return []
        return [replace(self, end_s=max(self.start_s + 1, round(self.entries[-1].end_s)))]


class WindowBuilder:
    """Takes entries in order, with no gaps in a boot. `edge` is a boot and the end of its last window."""

    def __init__(self, edge: tuple[str, int] | None = None) -> None:
        self.open: OpenWindow | None = None
        self._last_end = edge
        self._size: _MessageSize | None = None  # of the open window, once it has a scored segment

    def add(self, entry: TimelineEntry, setup: Setup, origin: TimeOrigin) -> list[OpenWindow]:
        """Returns the windows that this entry completes."""
        closed = []
        if self.open and (self.open.origin.boot != origin.boot or self.open.setup.id != setup.id):
            if self.open.segments or self.open.origin.boot != origin.boot:
                closed = self.close()
            else:  # missed time is the same under any setup, such as before the microphone first opens
                self.open = replace(self.open, setup=setup)
        if isinstance(entry, ScoredSegment):
            if self._size and self._size.add(entry) > MAX_MESSAGE_BYTES:
                closed += self.close()
            if not self._size:
                self._size = _MessageSize(setup)
                self._size.add(entry)
        while True:
            window = self.open or self._begin(entry, setup, origin)
            rest = None
            if isinstance(entry, Missed) and entry.end_s > window.end_s + _TOLERANCE_S:
                rest = Missed(window.end_s, entry.end_s, entry.reason)
                entry = Missed(entry.start_s, window.end_s, entry.reason)
            self.open = replace(window, origin=origin, entries=(*window.entries, entry))
            if entry.end_s >= window.end_s - _TOLERANCE_S:
                closed.append(self.open)
                self.open, self._size, self._last_end = None, None, (origin.boot, window.end_s)
            if rest is None:
                return closed
            entry = rest

    def close(self) -> list[OpenWindow]:
        closed = self.open.cut_short() if self.open else []
        self.open = self._size = None
        if closed:
            self._last_end = closed[0].origin.boot, closed[0].end_s
        return closed

    def _begin(self, entry: TimelineEntry, setup: Setup, origin: TimeOrigin) -> OpenWindow:
        start_s = (
            self._last_end[1] if self._last_end and self._last_end[0] == origin.boot else round(entry.start_s)
        )
        phase_s = origin.utc_s if origin.aligned else 0

        def edge_at_or_before(moment_s: float) -> int:
            return math.floor(moment_s) - (math.floor(moment_s) + phase_s) % setup.window_s

        end_s = edge_at_or_before(max(start_s, entry.start_s)) + setup.window_s
        if isinstance(entry, Missed):  # days of downtime make one message, not thousands
            end_s = max(end_s, edge_at_or_before(entry.end_s))
        return OpenWindow(setup, origin, start_s, end_s)
