"""Finds the detections of watched classes that get an alert. No I/O."""

from collections.abc import Collection

import numpy as np

from tinamou.report.messages import Alert, Setup
from tinamou.report.windows import SCORE_SCALE, ScoredSegment, TimeOrigin, class_limits


class WatchList:
    def __init__(self, names: Collection[str], cooldown_s: float) -> None:
        self._names, self._cooldown_s = frozenset(names), cooldown_s
        self._last_s: dict[str, float] = {}

    def alerts(self, segment: ScoredSegment, setup: Setup, origin: TimeOrigin) -> list[Alert]:
        # In a replay the cooldown follows the recordings' times. A live clock can step, so use uptime.
        at_s = segment.start_s + (origin.utc_s if origin.clock == "file" else 0)
        alerts = []
        scores = segment.scores
        for column in np.flatnonzero(scores >= class_limits(setup).thresholds).tolist():
            entry, score = setup.classes[column], int(scores[column])
            if entry.name not in self._names:
                continue
            if entry.name in self._last_s and abs(at_s - self._last_s[entry.name]) < self._cooldown_s:
                continue
            self._last_s[entry.name] = at_s
            alerts.append(
                Alert(
                    sensor=setup.sensor,
                    label=entry.name,
                    score=round(score / SCORE_SCALE, 2),
                    threshold=entry.threshold,
                    time=origin.time(segment.start_s),
                    clock=origin.clock,
                    boot=origin.boot,
                    uptime_s=round(segment.start_s),
                )
            )
        return alerts
