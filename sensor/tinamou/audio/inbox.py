"""The bounded queue from the recorder's thread to the worker's."""

import threading
import time
from collections import deque
from collections.abc import Iterator

from tinamou.audio.segments import Missed, Segment, TimelineItem

QUEUED_SEGMENTS = 6  # 12 MB
_DRAIN_TIMEOUT_S = 10


class Inbox:
    """A segment that does not fit is passed on as missed time, with the reason `overload`."""

    def __init__(self) -> None:
        self._items: deque[TimelineItem] = deque()
        self._changed = threading.Condition()

    def put(self, item: TimelineItem) -> None:
        """Never waits for the worker."""
        with self._changed:
            queued = sum(isinstance(other, Segment) for other in self._items)
            if queued >= QUEUED_SEGMENTS:
                item = _as_missed(item)
            last = self._items[-1] if self._items else None
            if isinstance(item, Missed) and isinstance(last, Missed) and last.reason == item.reason:
                item = Missed(self._items.pop().start_s, item.end_s, item.reason)
            self._items.append(item)
            self._changed.notify()

    def get(self, timeout_s: float) -> TimelineItem | None:
        with self._changed:
            self._changed.wait_for(lambda: self._items, timeout_s)
            return self._items.popleft() if self._items else None

    def drain(self) -> Iterator[TimelineItem]:
        """The items left at a stop. If scoring them takes too long, the rest become missed time."""
        deadline_s = time.monotonic() + _DRAIN_TIMEOUT_S
        while item := self.get(timeout_s=0):
            yield item if time.monotonic() < deadline_s else _as_missed(item)


def _as_missed(item: TimelineItem) -> Missed:
    return item if isinstance(item, Missed) else Missed(item.start_s, item.end_s, "overload")
