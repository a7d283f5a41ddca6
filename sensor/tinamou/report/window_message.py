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
    """Return the same window with the times that follow from this start of its boot."""
    start = origin.time(window.uptime_s)
    end = start + (window.end - window.start)
    return replace(window, start=start, end=end, clock=origin.clock, clock_set_s=origin.clock_set_s)


def summarise_window(window: OpenWindow, stream: str, seq: int) -> Scores:
    segments = window.segments
    missed_s: dict[str, float] = {}
    for entry in window.entries:
        if isinstance(entry, Missed):
            missed_s[entry.reason] = missed_s.get(entry.reason, 0) + entry.end_s - entry.start_s
    rounded_s = {reason: round_to_tenths(length_s) for reason, length_s in missed_s.items()}
    scores = np.array([segment.scores for segment in segments])
    listened_s = sum(segment.length_s for segment in segments)
    energy = sum(segment.length_s * 10 ** (segment.level_dbfs / 10) for segment in segments)
    return Scores(
        v=window.setup.v,
        sensor=window.setup.sensor,
        stream=stream,
        seq=seq,
        setup=window.setup.id,
        start=window.origin.time(window.start_s),
        end=window.origin.time(window.end_s),
        clock=window.origin.clock,
        boot=window.origin.boot,
        uptime_s=window.start_s,
        listened_s=round_to_tenths(max(listened_s, 0.1)) if segments else 0,
        missed_s={reason: length_s for reason, length_s in rounded_s.items() if length_s},
        level_dbfs=round(10 * math.log10(energy / listened_s)) if segments else None,
        interference=_interference(window, scores) if segments else {},
        classes=_class_scores(window, scores) if segments else {},
        floor=window.setup.floor,
        clock_set_s=window.origin.clock_set_s,
        recordings=_recording_parts(window),
        replayed_at=window.origin.replayed_at,
    )


def round_to_tenths(length_s: float) -> float:
    """A whole number stays one, so that JSON shows 280 and not 280.0."""
    rounded = round(length_s, 1)
    return int(rounded) if rounded == int(rounded) else rounded


def _class_scores(window: OpenWindow, scores: NDArray[np.uint16]) -> dict[str, ClassScores]:
    """`scores` is (segments, classes)."""
    setup, limits = window.setup, class_limits(window.setup)
    starts_s = [max(0, round(segment.start_s - window.start_s)) for segment in window.segments]
    listed = (scores >= limits.listed) & limits.is_target
    edges = [packed_limit(edge) for edge in setup.bin_edges]
    classes = {}
    for column in np.flatnonzero(limits.is_target if setup.v == 1 else listed.any(axis=0)).tolist():
        class_scores = scores[:, column]
        rows = np.flatnonzero(listed[:, column]).tolist() if setup.floor else []
        listed_segments = tuple((starts_s[row], int(class_scores[row]) // 10 / 1000) for row in rows)
        bins = (
            np.bincount(np.searchsorted(edges, class_scores, side="right") - 1).tolist()
            if setup.v == 1
            else ()
        )
        classes[setup.classes[column].name] = ClassScores(
            mean=round(float(class_scores.mean()) / SCORE_SCALE, 2),
            max=round(int(class_scores.max()) / SCORE_SCALE, 2),
            detections=int((class_scores >= limits.thresholds[column]).sum()),
            bins=tuple(bins),
            segments=listed_segments,
        )
    return classes if setup.v == 1 else dict(sorted(classes.items()))


def _interference(window: OpenWindow, scores: NDArray[np.uint16]) -> dict[str, int]:
    segments, limits = window.segments, class_limits(window.setup)
    # A set, so that a model's own 'wind' and the measured one count a segment once.
    disturbed = {("saturation", row) for row, segment in enumerate(segments) if segment.saturated}
    disturbed |= {("wind", row) for row, segment in enumerate(segments) if segment.wind}
    detected = np.argwhere((scores >= limits.thresholds) & ~limits.is_target).tolist()
    disturbed |= {(window.setup.classes[column].name, row) for row, column in detected}
    return dict(Counter(sorted(name for name, _ in disturbed)))


def _recording_parts(window: OpenWindow) -> tuple[RecordingPart, ...]:
    """Segments that follow each other in one recording make one part."""
    parts: list[RecordingPart] = []
    for segment in window.segments:
        if segment.source is None:
            continue
        (recording, from_s), at_s = segment.source, segment.start_s - window.start_s
        length_s = segment.length_s
        last = parts[-1] if parts else None
        if last and last.id == recording and abs(last.from_s + last.length_s - from_s) < _TOLERANCE_S:
            from_s, at_s, length_s = last.from_s, last.at_s, parts.pop().length_s + length_s
        from_s, at_s, length_s = (round(float(value), 3) for value in (from_s, at_s, length_s))
        parts.append(RecordingPart(id=recording, from_s=from_s, at_s=at_s, length_s=length_s))
    return tuple(parts)
