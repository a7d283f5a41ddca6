"""Turns blocks of sound and their arrival times into a time line with no gap and no overlap. It does no I/O.

Each item starts exactly where the one before it ended, in seconds since boot.

A sound card counts time by its own crystal, some seconds a day off the system's. Arrival times show the
difference: a block can come late but never early, so the least lag within a segment is the true one. It is
corrected between segments, by skipping or repeating a few milliseconds, so that no segment has a splice.
"""

import math

from tinamou.audio.levels import is_flat
from tinamou.audio.segments import (
    RATE_HZ,
    SEGMENT_SAMPLES,
    Floats,
    Missed,
    MissedReason,
    Segment,
    SegmentCutter,
    TimelineItem,
)

STALL_S = 4.0  # a block as late as this is no longer part of the same stretch of sound
_MAX_CORRECTION_S = 0.1  # per segment, which is 1%, while crystals are off by about 0.01%
_JITTER_S = 0.02
_MAX_DRIFT_S = 1.0  # no crystal drifts this far within one segment
_MIN_SEGMENT_S = 1.0


class Timeline:
    def __init__(self, start_s: float) -> None:
        self.end_s = start_s  # of the last item
        self.flat_segments = 0  # in a row, up to now
        self._reason: MissedReason | None = "stopped"  # why there is no sound; None while there is
        self._cutter = SegmentCutter()
        self._least_lag_s = math.inf
        self._to_skip = 0

    def add_block(self, block: Floats, arrived_s: float, overflowed: bool = False) -> list[TimelineItem]:
        """Add a block at 48 kHz, shorter than a segment, that ended at `arrived_s` or a little before."""
        items: list[TimelineItem] = []
        began_s = arrived_s - len(block) / RATE_HZ
        if self._reason or overflowed or self._lag_s(began_s) > STALL_S:
            items = self.miss(began_s, self._reason or "microphone")
            self._reason = None
        lag_s = self._lag_s(began_s)
        if lag_s < -_MAX_DRIFT_S:  # this block is from a backlog, and its time is already counted as missed
            return items
        self._least_lag_s = min(self._least_lag_s, lag_s)
        block, self._to_skip = block[self._to_skip :], max(0, self._to_skip - len(block))
        room = SEGMENT_SAMPLES - self._cutter.buffered
        for samples in self._cutter.add(block[:room]):
            items += [self._next_segment(samples), *self._correct_drift(samples)]
        rest = block[room:]
        rest, self._to_skip = rest[self._to_skip :], max(0, self._to_skip - len(rest))
        self._cutter.add(rest)
        return items

    def miss(self, until_s: float, reason: MissedReason) -> list[TimelineItem]:
        """End the current segment, and mark the time to `until_s`, and on to the next block, as missed."""
        items: list[TimelineItem] = []
        if self._cutter.buffered:
            samples = self._cutter.flush()
            if len(samples) >= _MIN_SEGMENT_S * RATE_HZ:  # less would count as a segment without a call
                items.append(self._next_segment(samples))
        self._reason, self._least_lag_s, self._to_skip = reason, math.inf, 0
        return items + self._missed_until(until_s, reason)

    def _lag_s(self, began_s: float) -> float:
        return began_s - self.end_s - (self._cutter.buffered - self._to_skip) / RATE_HZ

    def _correct_drift(self, last: Floats) -> list[TimelineItem]:
        lag_s, self._least_lag_s = self._least_lag_s, math.inf
        if lag_s > _MAX_DRIFT_S:  # the driver lost sound and did not report it
            return self._missed_until(self.end_s + lag_s, "microphone")
        count = round(min(abs(lag_s), _MAX_CORRECTION_S) * RATE_HZ)
        if lag_s > _JITTER_S:
            self._cutter.add(last[-count:])
        elif lag_s < -_JITTER_S:
            self._to_skip = count
        return []

    def _next_segment(self, samples: Floats) -> TimelineItem:
        segment = Segment(self.end_s, samples)
        self.end_s = segment.end_s
        self.flat_segments = self.flat_segments + 1 if is_flat(samples) else 0
        return Missed(segment.start_s, segment.end_s, "microphone") if self.flat_segments else segment

    def _missed_until(self, until_s: float, reason: MissedReason) -> list[TimelineItem]:
        if until_s <= self.end_s:
            return []
        start_s, self.end_s = self.end_s, until_s
        return [Missed(start_s, until_s, reason)]
