"""The alerts that no broker has acknowledged yet. The store keeps them, so a restart loses none."""

import threading
from collections.abc import Callable

from tinamou.report.messages import Alert, Status
from tinamou.store.failover import FailoverStore

ALERT_LIFE_S = 3600
MAX_ALERTS = 1000
_SAVED_AS = "alerts"


class AlertQueue:
    """The worker's thread adds, and the publisher's thread removes."""

    def __init__(self, store: FailoverStore) -> None:
        self._store, self._lock = store, threading.Lock()
        self._expiries_s: dict[Alert, float] = {}  # replaced and never changed, so reading needs no lock
        self.delivered: set[Alert] = set()  # since the last `save`

    def restore(self, current_status: Callable[[], Status], now_s: float) -> None:
        """Take over what an earlier run left. The status gives the sensor's name, boot and time."""
        if saved := self._store.read_value(_SAVED_AS, list[Alert], []):
            status = current_status()
            own = [alert for alert in saved if alert.sensor == status.sensor]
            self._expiries_s = {alert: now_s + ALERT_LIFE_S - _least_age_s(alert, status) for alert in own}

    def add(self, alert: Alert, now_s: float) -> None:
        with self._lock:
            self._replace(dict([*self._expiries_s.items(), (alert, now_s + ALERT_LIFE_S)][-MAX_ALERTS:]))

    def waiting(self, now_s: float) -> dict[Alert, float]:
        """Oldest first, each with its expiry in seconds since boot."""
        return {
            alert: expires_s
            for alert, expires_s in self._expiries_s.items()
            if expires_s > now_s and alert not in self.delivered
        }

    def save(self, now_s: float) -> None:
        """Remove from the store the alerts that were delivered or have expired."""
        with self._lock:
            if len(waiting := self.waiting(now_s)) < len(self._expiries_s):
                self._replace(waiting)
            self.delivered.clear()

    def _replace(self, expiries_s: dict[Alert, float]) -> None:
        self._expiries_s = expiries_s
        self._store.write_value(_SAVED_AS, list(expiries_s))


def _least_age_s(alert: Alert, current: Status) -> float:
    """After a reboot the clock may be behind. An alert states its time, so it is better late than lost."""
    uptime_s = current.uptime_s or 0
    if alert.clock == "file":
        return 0
    if alert.boot == current.boot:
        return max(0, uptime_s - alert.uptime_s)
    if alert.clock == "synced" and current.time:
        return max(uptime_s, (current.time - alert.time).total_seconds())
    return uptime_s
