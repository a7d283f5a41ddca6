"""Blocks of sound and their arrival times in; a time line with no gap and no overlap out. No I/O.

Each item starts exactly where the one before it ended, in seconds since boot.

A sound card counts time by its own crystal, some seconds a day off the system's. Arrival times show the
difference: a block can come late but never early, so the least lag within a segment is the true one. It is
made up between segments, by skipping a few milliseconds or using them twice, so that no segment has a splice.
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
_DRIFT_S = 0.1  # the most made up per segment: 1%, where crystals are off by 0.01%
_JITTER_S = 0.02
_ASTRAY_S = 1.0
_SHORTEST_S = 1.0


class Timeline:
    def __init__(self, start_s: float) -> None:
        self.end_s = start_s  # of the last item
        self.flat_segments = 0  # in a row, up to now
        self._reason: MissedReason | None = "stopped"  # why there is no sound; None while there is
        self._cutter = SegmentCutter()
        self._least_lag_s = math.inf
        self._skip = 0

    def hear(self, block: Floats, arrived_s: float, overflowed: bool = False) -> list[TimelineItem]:
        """Add a block at 48 kHz, shorter than a segment, that ended at `arrived_s` or a little before."""
        items: list[TimelineItem] = []
        began_s = arrived_s - len(block) / RATE_HZ
        if self._reason or overflowed or self._lag_s(began_s) > STALL_S:
            items = self.miss(began_s, self._reason or "microphone")
            self._reason = None
        lag_s = self._lag_s(began_s)
        if lag_s < -_ASTRAY_S:  # more sound than there was time for: a backlog whose time is already missed
            return items
        self._least_lag_s = min(self._least_lag_s, lag_s)
        block, self._skip = block[self._skip :], max(0, self._skip - len(block))
        room = SEGMENT_SAMPLES - self._cutter.held
        for samples in self._cutter.add(block[:room]):
            items += [self._segment(samples), *self._make_up_lag(samples)]
        rest = block[room:]
        rest, self._skip = rest[self._skip :], max(0, self._skip - len(rest))
        self._cutter.add(rest)
        return items

    def miss(self, until_s: float, reason: MissedReason) -> list[TimelineItem]:
        """End the sound, and give `reason` for the time from there to `until_s` and on to the next sound."""
        items: list[TimelineItem] = []
        if self._cutter.held:
            samples = self._cutter.flush()
            if len(samples) >= _SHORTEST_S * RATE_HZ:  # a scrap would count as a segment with nothing in it
                items.append(self._segment(samples))
        self._reason, self._least_lag_s, self._skip = reason, math.inf, 0
        return items + self._missed(until_s, reason)

    def _lag_s(self, began_s: float) -> float:
        return began_s - self.end_s - (self._cutter.held - self._skip) / RATE_HZ

    def _make_up_lag(self, last: Floats) -> list[TimelineItem]:
        lag_s, self._least_lag_s = self._least_lag_s, math.inf
        if lag_s > _ASTRAY_S:  # no crystal does this: sound was lost without a word
            return self._missed(self.end_s + lag_s, "microphone")
        count = round(min(abs(lag_s), _DRIFT_S) * RATE_HZ)
        if lag_s > _JITTER_S:
            self._cutter.add(last[-count:])
        elif lag_s < -_JITTER_S:
            self._skip = count
        return []

    def _segment(self, samples: Floats) -> TimelineItem:
        segment = Segment(self.end_s, samples)
        self.end_s = segment.end_s
        self.flat_segments = self.flat_segments + 1 if is_flat(samples) else 0
        return Missed(segment.start_s, segment.end_s, "microphone") if self.flat_segments else segment

    def _missed(self, until_s: float, reason: MissedReason) -> list[TimelineItem]:
        if until_s <= self.end_s:
            return []
        start_s, self.end_s = self.end_s, until_s
        return [Missed(start_s, until_s, reason)]
