"""The unit of listening: 10 s of mono sound at 48 kHz."""

import mmap
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

RATE_HZ = 48_000
SEGMENT_S = 10
SEGMENT_SAMPLES = RATE_HZ * SEGMENT_S

Floats = NDArray[np.float32]
MissedReason = Literal["microphone", "overload", "schedule", "stopped"]
GapReason = Literal["flat", "untriggered", "damaged", "cut"]


@dataclass(frozen=True)
class MicrophoneFormat:
    """A microphone as opened. The name has no card number, so it is the same after a replug."""

    name: str
    rate_hz: int
    channels: int
    channel: int

    def __str__(self) -> str:
        return f"{self.name}, {self.rate_hz} Hz, channel {self.channel} of {self.channels}"


@dataclass(frozen=True)
class Segment:
    """`start_s` counts from boot for the microphone, and from the file's start for a recording.

    `samples` has full scale at 1, and is short only where the sound ended.
    """

    start_s: float
    samples: Floats
    microphone: MicrophoneFormat | None = None

    @property
    def length_s(self) -> float:
        return len(self.samples) / RATE_HZ

    @property
    def end_s(self) -> float:
        return self.start_s + self.length_s


@dataclass(frozen=True)
class Missed:
    """A stretch that was not listened to, in seconds since boot."""

    start_s: float
    end_s: float
    reason: MissedReason


@dataclass(frozen=True)
class Gap:
    """A stretch of a recording that has no sound to score, in seconds from its start.

    `flat`: the channel has no signal, though `other_channel` may have. `untriggered`: a triggered recorder
    stored nothing. `damaged`: it cannot be decoded. `cut`: the file ends sooner than its header states.
    `unstored_s` is the part of the gap that an editor does not show, since the file holds no samples for it.
    """

    start_s: float
    end_s: float
    reason: GapReason
    other_channel: int | None = None
    unstored_s: float = 0

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s


TimelineItem = Segment | Missed

_freed_memory: deque[mmap.mmap] = deque(maxlen=1)


class SegmentCutter:
    """Cuts a stream of blocks of any size into whole segments."""

    def __init__(self) -> None:
        self._samples: Floats = np.empty(0, np.float32)
        self.buffered = 0

    def add(self, block: Floats) -> list[Floats]:
        whole = []
        while len(block):
            if not self.buffered:
                self._samples = _empty_segment()
            taken = min(len(block), SEGMENT_SAMPLES - self.buffered)
            self._samples[self.buffered : self.buffered + taken] = block[:taken]
            self.buffered += taken
            block = block[taken:]
            if self.buffered == SEGMENT_SAMPLES:
                whole.append(self.flush())
        return whole

    def flush(self) -> Floats:
        """Return the buffered samples, which may be none, and start a new segment."""
        samples = self._samples[: self.buffered]
        self._samples, self.buffered = np.empty(0, np.float32), 0
        return samples


def _empty_segment() -> Floats:
    """A memory map goes back to the system when it is freed. On the heap, segments leave 3 MB of holes.

    The last map that was freed is used again, because the page faults of a new one take about a millisecond.
    """
    try:
        memory = _freed_memory.pop()
    except IndexError:
        memory = mmap.mmap(-1, 4 * SEGMENT_SAMPLES, access=mmap.ACCESS_COPY)
    samples = np.frombuffer(memory, np.float32)
    weakref.finalize(samples, _freed_memory.append, memory)  # every view of `samples` keeps it alive
    return samples
