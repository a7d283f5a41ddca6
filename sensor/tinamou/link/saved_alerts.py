"""The alerts that no broker has taken yet, kept in the store so that a restart loses none."""

import threading
from collections.abc import Callable

from tinamou.link.outgoing import ALERT_LIFE_S
from tinamou.report.messages import Alert, Status
from tinamou.store.failover import FailoverStore

MOST_ALERTS = 1000
_SAVED_AS = "alerts"


class SavedAlerts:
    """The worker's thread adds, and the publisher's removes. An expiry is in seconds since boot."""

    def __init__(self, store: FailoverStore) -> None:
        self._store, self._lock = store, threading.Lock()
        self._expiries_s: dict[Alert, float] = {}

    def restore(self, present: Callable[[], Status], now_s: float) -> dict[Alert, float]:
        """What an earlier run left, with the expiries. `present` gives the sensor's name, boot and time."""
        if saved := self._store.recall(_SAVED_AS, list[Alert], []):
            status = present()
            own = [alert for alert in saved if alert.sensor == status.sensor]
            self._expiries_s = {alert: now_s + ALERT_LIFE_S - _least_age_s(alert, status) for alert in own}
        return {alert: expires_s for alert, expires_s in self._expiries_s.items() if expires_s > now_s}

    def add(self, alert: Alert, expires_s: float) -> None:
        with self._lock:
            self._save(dict([*self._expiries_s.items(), (alert, expires_s)][-MOST_ALERTS:]))

    def remove(self, delivered: set[Alert], now_s: float) -> None:
        """Those that have expired go too."""
        with self._lock:
            left = {
                alert: expires_s
                for alert, expires_s in self._expiries_s.items()
                if expires_s > now_s and alert not in delivered
            }
            if len(left) < len(self._expiries_s):
                self._save(left)

    def _save(self, expiries_s: dict[Alert, float]) -> None:
        self._expiries_s = expiries_s
        self._store.remember(_SAVED_AS, list(expiries_s))


def _least_age_s(alert: Alert, present: Status) -> float:
    """After a reboot the clock may be behind. An alert states its time, so late is better than lost."""
    uptime_s = present.uptime_s or 0
    if alert.clock == "file":
        return 0
    if alert.boot == present.boot:
        return max(0, uptime_s - alert.uptime_s)
    if alert.clock == "synced" and present.time:
        return max(uptime_s, (present.time - alert.time).total_seconds())
    return uptime_s
