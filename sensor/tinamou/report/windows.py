"""A time line in, windows out. No I/O.

Times are seconds since boot, so no step of the clock can double or drop a window. A window's edges are whole
seconds, each begins where the one before it ended, and each ends on a multiple of its length in UTC as far as
the clock knows. A segment belongs whole to the window in which it starts; missed time is split at the edges.
A window ends early if one more segment could make its message too large.
"""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace
from numpy.typing import NDArray

from tinamou.audio.segments import Floats, Missed
from tinamou.report.messages import (
    MAX_MESSAGE_BYTES,
    ClassScores,
    ClockState,
    RecordingPart,
    Scores,
    Setup,
    SetupClass,
)

SCALE = 10_000  # scores are kept as whole ten-thousandths, so a rebuilt window equals the live one
_SLACK_S = 0.001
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
        """The newest word counts, but a guess never replaces a sync."""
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
        """Without the scores that a sparse setup does not keep."""
        if setup.v == 1:
            return self
        scores = self.scores
        columns = np.flatnonzero(scores >= limits_of(setup).listed).astype("<u2")
        packed = scores[columns].tobytes()
        return replace(self, packed=packed, columns=columns.tobytes(), class_count=len(scores))


Entry = ScoredSegment | Missed


def pack(scores: Floats) -> bytes:
    """Rounded down, so that no score crosses a threshold or a bin's edge."""
    return np.floor(scores.astype(np.float64) * SCALE).astype("<u2").tobytes()


def scaled(limit: float) -> int:
    """The lowest packed score that reaches a threshold or an edge."""
    return math.ceil(limit * SCALE - 1e-6)


@dataclass(frozen=True)
class Limits:
    """Arrays of (classes,). A window lists each segment whose packed score reaches `listed`."""

    thresholds: NDArray[np.int64]
    listed: NDArray[np.int64]
    is_target: NDArray[np.bool_]
    name_bytes: NDArray[np.int64]


def limits_of(setup: Setup) -> Limits:
    return _limits(tuple(setup.classes), setup.floor or 1)


@lru_cache(4)
def _limits(classes: tuple[SetupClass, ...], floor: float) -> Limits:
    thresholds = np.array([scaled(entry.threshold) for entry in classes])
    return Limits(
        thresholds,
        np.minimum(thresholds, scaled(floor)),
        np.array([entry.kind == "target" for entry in classes]),
        np.array([len(encode(entry.name)) for entry in classes]),
    )


class _MessageSize:
    """An upper bound on the JSON of an open window, kept up segment by segment."""

    def __init__(self, setup: Setup) -> None:
        self._limits = limits_of(setup)
        self._present = np.full(len(setup.classes), setup.v == 1)
        self._other_bytes = _WINDOW_BYTES

    def add(self, segment: ScoredSegment) -> int:
        listed = segment.scores >= self._limits.listed
        self._present |= listed
        self._other_bytes += _SEGMENT_BYTES * int(listed.sum()) + _RECORDING_BYTES * bool(segment.source)
        return self._other_bytes + int((self._limits.name_bytes[self._present] + _CLASS_BYTES).sum())


class OpenWindow(Struct, frozen=True):
    """A window that has no number yet. While it is open, `end_s` is where it would end."""

    setup: Setup
    origin: TimeOrigin
    start_s: int
    end_s: int
    entries: tuple[Entry, ...] = ()

    @property
    def heard(self) -> list[ScoredSegment]:
        return [entry for entry in self.entries if isinstance(entry, ScoredSegment)]

    def cut_short(self) -> list["OpenWindow"]:
        """This window ended at its last entry, unless it holds only a sliver of missed time."""
        if not self.heard and sum(entry.end_s - entry.start_s for entry in self.entries) < 0.5:
            return []
        return [replace(self, end_s=max(self.start_s + 1, round(self.entries[-1].end_s)))]


class Aggregator:
    """Takes entries in order, gapless within a boot. `edge` is a boot and where its last window ended."""

    def __init__(self, edge: tuple[str, int] | None = None) -> None:
        self.open: OpenWindow | None = None
        self._edge = edge
        self._size: _MessageSize | None = None  # of the open window, once it has a scored segment

    def add(self, entry: Entry, setup: Setup, origin: TimeOrigin) -> list[OpenWindow]:
        """The windows that this entry completes."""
        done = []
        if self.open and (self.open.origin.boot != origin.boot or self.open.setup.id != setup.id):
            if self.open.heard or self.open.origin.boot != origin.boot:
                done = self.close()
            else:  # missed time is the same under any setup, such as before the microphone first opens
                self.open = replace(self.open, setup=setup)
        if isinstance(entry, ScoredSegment):
            if self._size and self._size.add(entry) > MAX_MESSAGE_BYTES:
                done += self.close()
            if not self._size:
                self._size = _MessageSize(setup)
                self._size.add(entry)
        while True:
            draft = self.open or self._begin(entry, setup, origin)
            rest = None
            if isinstance(entry, Missed) and entry.end_s > draft.end_s + _SLACK_S:
                rest = Missed(draft.end_s, entry.end_s, entry.reason)
                entry = Missed(entry.start_s, draft.end_s, entry.reason)
            self.open = replace(draft, origin=origin, entries=(*draft.entries, entry))
            if entry.end_s >= draft.end_s - _SLACK_S:
                done.append(self.open)
                self.open, self._size, self._edge = None, None, (origin.boot, draft.end_s)
            if rest is None:
                return done
            entry = rest

    def close(self) -> list[OpenWindow]:
        done = self.open.cut_short() if self.open else []
        self.open = self._size = None
        if done:
            self._edge = done[0].origin.boot, done[0].end_s
        return done

    def _begin(self, entry: Entry, setup: Setup, origin: TimeOrigin) -> OpenWindow:
        start_s = self._edge[1] if self._edge and self._edge[0] == origin.boot else round(entry.start_s)
        phase_s = origin.utc_s if origin.aligned else 0

        def edge_at_or_before(moment_s: float) -> int:
            return math.floor(moment_s) - (math.floor(moment_s) + phase_s) % setup.window_s

        end_s = edge_at_or_before(max(start_s, entry.start_s)) + setup.window_s
        if isinstance(entry, Missed):  # days of downtime make one message, not thousands
            end_s = max(end_s, edge_at_or_before(entry.end_s))
        return OpenWindow(setup, origin, start_s, end_s)


def repair(window: Scores, origin: TimeOrigin) -> Scores:
    """The same window, timed by what is now known of its boot."""
    start = origin.time(window.uptime_s)
    end = start + (window.end - window.start)
    return replace(window, start=start, end=end, clock=origin.clock, clock_set_s=origin.clock_set_s)


def summarise(draft: OpenWindow, stream: str, seq: int) -> Scores:
    heard = draft.heard
    missed_s: dict[str, float] = {}
    for entry in draft.entries:
        if isinstance(entry, Missed):
            missed_s[entry.reason] = missed_s.get(entry.reason, 0) + entry.end_s - entry.start_s
    scores = np.array([segment.scores for segment in heard])
    listened_s = sum(segment.length_s for segment in heard)
    energy = sum(segment.length_s * 10 ** (segment.level_dbfs / 10) for segment in heard)
    return Scores(
        v=draft.setup.v,
        sensor=draft.setup.sensor,
        stream=stream,
        seq=seq,
        setup=draft.setup.id,
        start=draft.origin.time(draft.start_s),
        end=draft.origin.time(draft.end_s),
        clock=draft.origin.clock,
        boot=draft.origin.boot,
        uptime_s=draft.start_s,
        listened_s=tenths(max(listened_s, 0.1)) if heard else 0,
        missed_s={reason: tenths(length_s) for reason, length_s in missed_s.items() if tenths(length_s)},
        level_dbfs=round(10 * math.log10(energy / listened_s)) if heard else None,
        interference=_interference(draft, scores) if heard else {},
        classes=_class_scores(draft, scores) if heard else {},
        floor=draft.setup.floor,
        clock_set_s=draft.origin.clock_set_s,
        recordings=_recording_parts(draft),
        replayed_at=draft.origin.replayed_at,
    )


def tenths(length_s: float) -> float:
    """A whole number stays one, so that JSON shows 280 and not 280.0."""
    rounded = round(length_s, 1)
    return int(rounded) if rounded == int(rounded) else rounded


def _class_scores(draft: OpenWindow, scores: NDArray[np.uint16]) -> dict[str, ClassScores]:
    """`scores` is (segments, classes)."""
    setup, limits = draft.setup, limits_of(draft.setup)
    starts_s = [max(0, round(segment.start_s - draft.start_s)) for segment in draft.heard]
    listed = (scores >= limits.listed) & limits.is_target
    edges = [scaled(edge) for edge in setup.bin_edges]
    classes = {}
    for column in np.flatnonzero(limits.is_target if setup.v == 1 else listed.any(axis=0)).tolist():
        own = scores[:, column]
        rows = np.flatnonzero(listed[:, column]).tolist() if setup.floor else []
        segments = tuple((starts_s[row], int(own[row]) // 10 / 1000) for row in rows)
        bins = np.bincount(np.searchsorted(edges, own, side="right") - 1).tolist() if setup.v == 1 else ()
        classes[setup.classes[column].name] = ClassScores(
            mean=round(float(own.mean()) / SCALE, 2),
            max=round(int(own.max()) / SCALE, 2),
            detections=int((own >= limits.thresholds[column]).sum()),
            bins=tuple(bins),
            segments=segments,
        )
    return classes if setup.v == 1 else dict(sorted(classes.items()))


def _interference(draft: OpenWindow, scores: NDArray[np.uint16]) -> dict[str, int]:
    heard, limits = draft.heard, limits_of(draft.setup)
    # A set, so that a model's own 'wind' and the measured one count a segment once.
    disturbed = {("saturation", row) for row, segment in enumerate(heard) if segment.saturated}
    disturbed |= {("wind", row) for row, segment in enumerate(heard) if segment.wind}
    detected = np.argwhere((scores >= limits.thresholds) & ~limits.is_target).tolist()
    disturbed |= {(draft.setup.classes[column].name, row) for row, column in detected}
    return dict(Counter(sorted(name for name, _ in disturbed)))


def _recording_parts(draft: OpenWindow) -> tuple[RecordingPart, ...]:
    """Segments that follow each other in one recording make one part."""
    parts: list[RecordingPart] = []
    for segment in draft.heard:
        if segment.source is None:
            continue
        (recording, from_s), at_s = segment.source, segment.start_s - draft.start_s
        length_s = segment.length_s
        last = parts[-1] if parts else None
        if last and last.id == recording and abs(last.from_s + last.length_s - from_s) < 2 * _SLACK_S:
            from_s, at_s, length_s = last.from_s, last.at_s, parts.pop().length_s + length_s
        from_s, at_s, length_s = (round(float(value), 3) for value in (from_s, at_s, length_s))
        parts.append(RecordingPart(id=recording, from_s=from_s, at_s=at_s, length_s=length_s))
    return tuple(parts)
