"""What the station knows of each sensor and each stream, and how a message changes that."""

from dataclasses import dataclass

import msgspec
from sqlalchemy import ColumnElement, Connection, select

from tinamou.report.messages import HeldRange, Scores, Status, encode
from tinamou_tools.station.database import schema
from tinamou_tools.station.intake import check_message

_LISTED_STREAMS = 20  # a status with fewer lists all that the sensor holds


@dataclass
class StreamState:
    """A row of the table `streams`. All numbers but `stored`, which is a count, are values of `seq`."""

    sensor: str
    stream: str
    holder: str  # the sensor's present name, which differs from `sensor` after it was renamed
    first: int = 1  # the sensor no longer holds any below
    settled: int = 0  # up to here, each window is stored or can no longer be fetched
    sent: int = 0  # up to here, a window that is not stored was lost on its way
    made: int = 0  # the highest that the sensor is known to have made
    top: int = 0  # the highest stored
    stored: int = 0

    def add(self, seq: int) -> None:
        self.stored += 1
        self.top, self.sent, self.made = max(self.top, seq), max(self.sent, seq), max(self.made, seq)
        if seq == self.settled + 1:
            self.settled = seq

    def note_held(self, held: HeldRange, holder: str, backlog: int) -> None:
        """Apply a status's range. Its backlog will come anyway, so that part does not count as sent."""
        self.sent, self.made = max(self.sent, held.last - backlog), max(self.made, held.last)
        self.holder = holder
        self._hold_from(held.first)

    def note_unlisted(self, status: Status) -> None:
        if len(status.streams or ()) < _LISTED_STREAMS:
            self._hold_from(self.made + 1)

    def _hold_from(self, first: int) -> None:
        # A store that was thought lost can come back, and what was given up is then looked at again.
        self.settled = first - 1 if first < self.first else max(self.settled, first - 1)
        self.first = first


@dataclass
class SensorState:
    sensor: str
    state: str | None = None  # None for a sensor that is known only by its windows
    status: str | None = None  # the newest status that was not a last will, as JSON
    seen_s: int | None = None  # when that was sent
    skew_s: int = 0  # how far its clock was ahead of the station's
    newest_s: int = 0  # the start of the newest window that has a true time
    setup: str | None = None  # of the newest window
    deaf: bool = False
    replays: bool = False

    def last_status(self) -> Status | None:
        """None if there is no status, or the stored one is damaged. The next status replaces it."""
        try:
            status = msgspec.json.decode(self.status or "", type=Status)
            check_message(status)
        except (msgspec.DecodeError, ValueError, OverflowError):
            return None
        return status

    def note_newest(self, window: Scores, start_s: int | None) -> None:
        """Apply the last window of a stream, unless a later one is known. A card can bring old streams."""
        if start_s is not None and start_s < self.newest_s:
            return
        self.setup, self.newest_s = window.setup, start_s or self.newest_s
        if window.clock != "file" and (window.listened_s or "microphone" in window.missed_s):
            self.deaf = window.missed_s.get("microphone", 0) > window.listened_s

    def note_status(self, status: Status, now_s: int, prompt: bool) -> bool:
        """Apply a status. Returns False for a last will, or an old status that the broker has retained."""
        known = self.last_status()
        if status.time is None and status.streams is None and status.state == "offline":  # the last will
            self.state = status.state
            return False
        if known and (_is_older(status, known, prompt) or (status == known and not prompt)):
            return False
        self.state, self.status, self.seen_s = status.state, encode(status).decode(), now_s
        if status.time and status.clock == "synced":
            skew_s = int(status.time.timestamp()) - now_s
            if prompt or skew_s > 0:
                self.skew_s = skew_s
            else:  # it may have waited at the broker, so its own time says more than its arrival
                self.skew_s = min(self.skew_s, 0) if known and known.boot == status.boot else 0
                self.seen_s = min(now_s, now_s + skew_s - self.skew_s)
        else:
            self.skew_s = 0
        if status.listening:
            self.deaf = False
        elif status.missed_for == "microphone":  # a rest by its schedule tells nothing
            self.deaf = True
        return True


def read_sensors(db: Connection, *conditions: ColumnElement[bool]) -> dict[str, SensorState]:
    rows = db.execute(select(schema.sensors).where(*conditions))
    return {row.sensor: SensorState(**row._mapping) for row in rows}


def read_streams(db: Connection, *conditions: ColumnElement[bool]) -> list[StreamState]:
    return [StreamState(**row._mapping) for row in db.execute(select(schema.streams).where(*conditions))]


def _is_older(status: Status, known: Status, prompt: bool) -> bool:
    if status.boot and status.boot == known.boot:
        return (status.uptime_s or 0) < (known.uptime_s or 0)
    if prompt or not (status.time and known.time and status.clock == known.clock == "synced"):
        return False
    return status.time < known.time
