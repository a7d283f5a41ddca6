"""Turns a window into its `scores` message. No I/O."""

import math
from collections import Counter

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tinamou.audio.segments import Missed
from tinamou.report.messages import ClassScores, RecordingPart, Scores
from tinamou.report.windows import SCORE_SCALE, OpenWindow, TimeOrigin, class_limits, packed_limit

_TOLERANCE_S = 0.002


def correct_times(window: Scores, origin: TimeOrigin) -> Scores:
    """The same window, timed by what is now known of its boot."""
    start = origin.time(window.uptime_s)
    end = start + (window.end - window.start)
    return replace(window, start=start, end=end, clock=origin.clock, clock_set_s=origin.clock_set_s)


def summarise_window(draft: OpenWindow, stream: str, seq: int) -> Scores:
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
        listened_s=round_to_tenths(max(listened_s, 0.1)) if heard else 0,
        missed_s={
            reason: round_to_tenths(length_s)
            for reason, length_s in missed_s.items()
            if round_to_tenths(length_s)
        },
        level_dbfs=round(10 * math.log10(energy / listened_s)) if heard else None,
        interference=_interference(draft, scores) if heard else {},
        classes=_class_scores(draft, scores) if heard else {},
        floor=draft.setup.floor,
        clock_set_s=draft.origin.clock_set_s,
        recordings=_recording_parts(draft),
        replayed_at=draft.origin.replayed_at,
    )


def round_to_tenths(length_s: float) -> float:
    """A whole number stays one, so that JSON shows 280 and not 280.0."""
    rounded = round(length_s, 1)
    return int(rounded) if rounded == int(rounded) else rounded


def _class_scores(draft: OpenWindow, scores: NDArray[np.uint16]) -> dict[str, ClassScores]:
    """`scores` is (segments, classes)."""
    setup, limits = draft.setup, class_limits(draft.setup)
    starts_s = [max(0, round(segment.start_s - draft.start_s)) for segment in draft.heard]
    listed = (scores >= limits.listed) & limits.is_target
    edges = [packed_limit(edge) for edge in setup.bin_edges]
    classes = {}
    for column in np.flatnonzero(limits.is_target if setup.v == 1 else listed.any(axis=0)).tolist():
        own = scores[:, column]
        rows = np.flatnonzero(listed[:, column]).tolist() if setup.floor else []
        segments = tuple((starts_s[row], int(own[row]) // 10 / 1000) for row in rows)
        bins = np.bincount(np.searchsorted(edges, own, side="right") - 1).tolist() if setup.v == 1 else ()
        classes[setup.classes[column].name] = ClassScores(
            mean=round(float(own.mean()) / SCORE_SCALE, 2),
            max=round(int(own.max()) / SCORE_SCALE, 2),
            detections=int((own >= limits.thresholds[column]).sum()),
            bins=tuple(bins),
            segments=segments,
        )
    return classes if setup.v == 1 else dict(sorted(classes.items()))


def _interference(draft: OpenWindow, scores: NDArray[np.uint16]) -> dict[str, int]:
    heard, limits = draft.heard, class_limits(draft.setup)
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
        if last and last.id == recording and abs(last.from_s + last.length_s - from_s) < _TOLERANCE_S:
            from_s, at_s, length_s = last.from_s, last.at_s, parts.pop().length_s + length_s
        from_s, at_s, length_s = (round(float(value), 3) for value in (from_s, at_s, length_s))
        parts.append(RecordingPart(id=recording, from_s=from_s, at_s=at_s, length_s=length_s))
    return tuple(parts)
