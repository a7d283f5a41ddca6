"""Which windows and setups the station lacks, and when it asks for them.

A request costs a sensor power and data. A broker may keep it until the sensor is back, or drop it with the
sensor's session after as little as an hour. The first request goes at once. It is repeated after a wait that
doubles, and only when one of these holds:

    the sensor is back after a silence    a metered link stays for only seconds, so there is no time to lose
    it was heard, and has gone quiet      it has sent all that it was going to
    it came and left without being asked  the broker may keep the request for its next connection

A request that went while the sensor was away may be lost, so it is repeated without a wait when it is back.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, select, update

from tinamou.report.messages import Resend, Scores, Setup, Status
from tinamou_tools.station.database import schema
from tinamou_tools.station.database.amendments import is_reassigned
from tinamou_tools.station.database.sensor_state import StreamState, read_streams
from tinamou_tools.station.database.setups import SetupKey

MOST_RANGES = 1000
MOST_STALLED_REQUESTS = 5  # to one sensor at a time, for streams whose requests have long had no answer
_QUIET_S = 3
_SILENCE_S = 60
_FIRST_WAIT_S = 2.0
_MOST_WAIT_S = 3600.0


@dataclass(frozen=True)
class _SentRequest:
    at_s: float
    wait_s: float
    missing: int
    while_away: bool


class ResendScheduler:
    """After a restart it asks once for everything that is missing."""

    def __init__(self) -> None:
        self._heard_s: dict[str, float] = {}  # when each sensor was last heard, or arrived if it has left
        self._arrived_s: dict[str, float] = {}  # only for sensors that have not said that they are leaving
        self._returned: set[str] = set()  # heard after a silence, since the last call of `requests`
        self._stalled_asked_s: dict[str, float] = {}
        self._asked: dict[tuple[str, str], _SentRequest] = {}  # by sensor and stream
        self._setups_asked: dict[SetupKey, _SentRequest] = {}

    @property
    def has_returned_sensors(self) -> bool:
        """Whether a sensor is back after a silence, so that `requests` should be called soon."""
        return bool(self._returned)

    def note_sensors_heard(self, sensors: Iterable[str], now_s: float) -> None:
        for sensor in sensors:
            if self._is_away(sensor, now_s):
                self._arrived_s[sensor] = now_s
                self._returned.add(sensor)
            self._heard_s[sensor] = now_s

    def note(self, items: Iterable[Scores | Setup | Status], now_s: float) -> None:
        """Pass it messages in their order of arrival, but not retained ones, which may be old."""
        for item in items:
            self.note_sensors_heard([item.sensor], now_s)
            if isinstance(item, Status) and item.state != "online":
                self._heard_s[item.sensor] = self._arrived_s.pop(item.sensor)
                self._returned.discard(item.sensor)

    def requests(
        self, db: Connection, now_s: float, setups: set[SetupKey] | None = None
    ) -> list[tuple[str, Resend]]:
        """The requests that are due, each with its sensor. `setups` are the missing setups."""
        requests = [] if setups is None else self._setup_requests(db, setups, now_s)
        table, stalled = schema.streams, defaultdict(list)
        for stream in read_streams(db, table.c.settled < table.c.sent):
            asked, missing = self._asked.get((stream.sensor, stream.stream)), stream.sent - stream.stored
            has_new_gap = asked and missing > asked.missing and now_s - asked.at_s >= _FIRST_WAIT_S
            if asked is None or has_new_gap or missing <= 0:
                requests += self._window_requests(db, stream, now_s)
            elif self._may_repeat({stream.sensor, stream.holder}, asked, missing, now_s):
                if asked.wait_s < _MOST_WAIT_S:
                    requests += self._window_requests(db, stream, now_s)
                else:
                    stalled[stream.holder].append((asked.at_s, stream.stream, stream))
        for sensor, due in stalled.items():
            for _, _, stream in sorted(due, key=lambda repeat: repeat[:2])[:MOST_STALLED_REQUESTS]:
                requests += self._window_requests(db, stream, now_s)
            self._stalled_asked_s[sensor] = now_s
        self._returned.clear()
        return requests

    def _window_requests(self, db: Connection, stream: StreamState, now_s: float) -> list[tuple[str, Resend]]:
        table, key = schema.streams, (stream.sensor, stream.stream)
        ranges = missing_ranges(db, stream)
        settled = ranges[0][0] - 1 if ranges else stream.sent
        if settled != stream.settled:
            own = table.c.sensor == stream.sensor, table.c.stream == stream.stream
            db.execute(update(table).where(*own).values(settled=settled))
        earlier = self._asked.pop(key, None)
        if not ranges:
            return []
        self._asked[key] = self._new_request(stream.holder, earlier, stream.sent - stream.stored, now_s)
        request = Resend(stream=stream.stream, ranges=tuple(ranges))
        return [(sensor, request) for sensor in {stream.sensor, stream.holder}]

    def _setup_requests(
        self, db: Connection, missing: set[SetupKey], now_s: float
    ) -> list[tuple[str, Resend]]:
        table, requests = schema.streams, []
        self._setups_asked = {key: asked for key, asked in self._setups_asked.items() if key in missing}
        for sensor, setup_id in sorted(missing):
            asked = self._setups_asked.get((sensor, setup_id))
            if asked and not self._may_repeat({sensor}, asked, 1, now_s):
                continue
            self._setups_asked[sensor, setup_id] = self._new_request(sensor, asked, 1, now_s)
            # A request must name a stream, though a setup belongs to none.
            if row := db.execute(select(table).where(table.c.sensor == sensor).limit(1)).first():
                request = Resend(stream=row.stream, ranges=(), setups=(setup_id,))
                requests += [(name, request) for name in {sensor, row.holder}]
        return requests

    def _may_repeat(self, names: set[str], asked: _SentRequest, missing: int, now_s: float) -> bool:
        """`names` holds a sensor's name, and also its old name if it was renamed."""
        returned = bool(names & self._returned)
        if returned and asked.while_away:
            return True
        if now_s - asked.at_s < (asked.wait_s if missing == asked.missing else _FIRST_WAIT_S):
            return False
        heard_s = max(self._heard_s.get(name, -math.inf) for name in names)
        last_asked_s = max(asked.at_s, *(self._stalled_asked_s.get(name, -math.inf) for name in names))
        return returned or last_asked_s < heard_s <= now_s - _QUIET_S

    def _new_request(
        self, sensor: str, earlier: _SentRequest | None, missing: int, now_s: float
    ) -> _SentRequest:
        """The wait doubles for as long as requests bring nothing."""
        wait_s = 2 * earlier.wait_s if earlier and earlier.missing == missing else _FIRST_WAIT_S
        return _SentRequest(now_s, min(wait_s, _MOST_WAIT_S), missing, self._is_away(sensor, now_s))

    def _is_away(self, sensor: str, now_s: float) -> bool:
        return sensor not in self._arrived_s or now_s - self._heard_s[sensor] >= _SILENCE_S


def ask_again(db: Connection, sensor: str, stream: str, seq: int) -> None:
    """Delete a window's row, so that it is a gap which the collector asks the sensor to fill."""
    windows, streams = schema.windows, schema.streams
    of_stream = windows.c.sensor == sensor, windows.c.stream == stream
    own = streams.c.sensor == sensor, streams.c.stream == stream
    deleted = db.execute(delete(windows).where(*of_stream, windows.c.seq == seq)).rowcount
    if deleted and (row := db.execute(select(streams).where(*own)).first()):
        top = db.scalar(select(func.max(windows.c.seq)).where(*of_stream)) or 0
        settled = min(row.settled, seq - 1) if seq >= row.first else row.settled
        db.execute(update(streams).where(*own).values(stored=row.stored - 1, top=top, settled=settled))


def setups_in_use(db: Connection) -> set[SetupKey]:
    """The setups that sensors have used. It searches the totals, since there are too many windows."""
    hours, sensors = schema.hours.c, schema.sensors.c
    newest = select(sensors.sensor, sensors.setup).where(sensors.setup.is_not(None))
    rows = db.execute(select(hours.sensor, hours.setup).union(newest))
    return {(sensor, setup_id) for sensor, setup_id in rows if not is_reassigned(setup_id)}


def missing_setups(db: Connection, setups: set[SetupKey]) -> set[SetupKey]:
    """Those of `setups` that are not stored."""
    table, sensors = schema.setups, {sensor for sensor, _ in setups}
    stored = db.execute(select(table.c.sensor, table.c.id).where(table.c.sensor.in_(sensors)))
    return setups - {(sensor, setup_id) for sensor, setup_id in stored}


def missing_ranges(db: Connection, stream: StreamState) -> list[tuple[int, int]]:
    """The oldest gaps, as many as fit one request. Both ends of each are included."""
    table = schema.windows
    before = func.lag(table.c.seq, 1, stream.settled).over(order_by=table.c.seq).label("before")
    own = table.c.sensor == stream.sensor, table.c.stream == stream.stream, table.c.seq > stream.settled
    steps = select(before, table.c.seq).where(*own).subquery()
    jumps = select(steps).where(steps.c.seq > steps.c.before + 1).order_by(steps.c.seq).limit(MOST_RANGES)
    ranges = [(row.before + 1, row.seq - 1) for row in db.execute(jumps)]
    if (known := max(stream.top, stream.settled)) < stream.sent:
        ranges.append((known + 1, stream.sent))
    return ranges[:MOST_RANGES]


def count_missing(db: Connection, stream: StreamState) -> tuple[int, int]:
    """How many windows are still to come, and how many the sensor no longer has."""
    if stream.stored >= stream.made:
        return 0, 0
    table = schema.windows
    own = table.c.sensor == stream.sensor, table.c.stream == stream.stream, table.c.seq > stream.settled
    stored_after = db.scalar(select(func.count(table.c.seq.distinct())).where(*own)) or 0
    to_come = stream.made - stream.settled - stored_after
    return to_come, stream.made - stream.stored - to_come
