"""`status.json` in the state folder: what the daemon last knew, for programs on the same machine."""

from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tinamou.report.messages import Scores, Status
from tinamou.report.window_message import correct_times, round_to_tenths
from tinamou.report.windows import TimeOrigin
from tinamou.store.failover import FailoverStore
from tinamou.store.rescue import STATUS_FILE

_DAY_S = 86_400
_MOST_READS = 100


class ClassDetections(Struct, frozen=True, kw_only=True):
    """`last` is the start of the newest window with a detection."""

    detections: int
    max: float
    last: datetime


class DaySummary(Struct, frozen=True, kw_only=True):
    windows: int
    listened_s: float
    missed_s: dict[str, float]
    classes: dict[str, ClassDetections]


class StatusSnapshot(Struct, frozen=True, kw_only=True):
    v: Literal[1]
    status: Status
    link: str
    last_day: DaySummary


class LastDayWindows:
    """The newest windows that add up to 24 hours, with only their detected classes."""

    def __init__(self, store: FailoverStore) -> None:
        self._windows: deque[Scores] = deque()
        self._length_s = 0
        before = None
        for _ in range(_MOST_READS):
            if self._length_s >= _DAY_S or not (found := store.newest_windows(before, 300)):
                break
            before = found[-1][0]
            self._windows.extendleft(_only_detections(window) for _, window in found)
            self._length_s += sum(window.length_s for _, window in found)
        self.add(())

    def add(self, windows: Iterable[Scores]) -> None:
        for window in windows:
            self._windows.append(_only_detections(window))
            self._length_s += window.length_s
        while self._windows and self._length_s - self._windows[0].length_s >= _DAY_S:
            self._length_s -= self._windows.popleft().length_s

    def summary(self, origin: TimeOrigin, most_classes: int) -> DaySummary:
        missed_s: Counter[str] = Counter()
        classes: dict[str, ClassDetections] = {}
        for window in self._windows:
            missed_s.update(window.missed_s)
            start = (correct_times(window, origin) if window.boot == origin.boot else window).start
            for name, scores in window.classes.items():
                known = classes.get(name, ClassDetections(detections=0, max=0, last=start))
                detections, most = known.detections + scores.detections, max(known.max, scores.max)
                classes[name] = ClassDetections(detections=detections, max=most, last=start)
        return DaySummary(
            windows=len(self._windows),
            listened_s=round_to_tenths(sum(window.listened_s for window in self._windows)),
            missed_s={reason: round_to_tenths(length_s) for reason, length_s in missed_s.items()},
            classes=dict(sorted(classes.items(), key=lambda pair: -pair[1].detections)[:most_classes]),
        )


def _only_detections(window: Scores) -> Scores:
    classes = {name: replace(one, segments=()) for name, one in window.classes.items() if one.detections}
    return replace(window, classes=classes, recordings=())


def write_snapshot(folder: Path, status: Status, link: str, last_day: DaySummary) -> None:
    """Errors are ignored, because the store is on the same disk and reports them."""
    with suppress(OSError):
        part = folder / f"{STATUS_FILE}.part"
        part.write_bytes(
            msgspec.json.encode(StatusSnapshot(v=1, status=status, link=link, last_day=last_day))
        )
        part.replace(folder / STATUS_FILE)


def read_snapshot(folder: Path) -> StatusSnapshot | None:
    """None if there is no file, or if a power cut has left it incomplete, since it is never synced."""
    try:
        return msgspec.json.decode((folder / STATUS_FILE).read_bytes(), type=StatusSnapshot)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
