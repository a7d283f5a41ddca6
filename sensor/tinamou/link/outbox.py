"""What goes out next, and what an answer means. It reads the store and never touches the network.

The order: alerts and status; setups and class topics; waiting windows, oldest first; windows asked for again.
Only a few windows are in flight at once, so an alert never queues behind many. A window stops waiting when
the broker has acknowledged it with success, and in no other way.

A setup goes ahead of the first window that uses it: on each connection, or on a metered link only once.
"""

from collections import deque
from collections.abc import Sequence
from itertools import groupby

from tinamou.link import outgoing as parcels
from tinamou.link.connection import Answer
from tinamou.link.outgoing import OutgoingMessage
from tinamou.link.refusals import BrokerRefusals
from tinamou.link.resends import Resends
from tinamou.link.saved_alerts import MOST_ALERTS
from tinamou.link.settings import MqttSettings
from tinamou.report.messages import Alert, Resend, Scores
from tinamou.store.failover import FailoverStore

FLIGHT = 10
_FLIGHT_BYTES = 64_000
_READ = 20  # windows at a time
_BATCH_WINDOWS = 288
_RESENDS_PER_DAY = 20_000
_METERED_RESENDS_PER_DAY = 2000
_REMEMBERED_SETUPS = 100
_REQUESTS_SAVED_AS = "resend requests"


class Outbox:
    """For one thread. `progress` counts the windows and setups that the broker has taken."""

    def __init__(self, store: FailoverStore, mqtt: MqttSettings, metered: bool) -> None:
        self._store, self._mqtt, self._metered = store, mqtt, metered
        self.obstacles = BrokerRefusals()
        self.resends = Resends(_METERED_RESENDS_PER_DAY if metered else _RESENDS_PER_DAY)
        self.in_flight: dict[int, OutgoingMessage] = {}
        self.progress = 0
        self._urgent: dict[object, OutgoingMessage] = {}
        self._notices: dict[object, OutgoingMessage] = {}
        self._parked: dict[object, OutgoingMessage] = {}  # until the next retry
        self._ready: deque[OutgoingMessage] = deque()
        self.delivered_alerts: set[Alert] = set()  # until the publisher takes them
        self._setups_offered: set[str] = set()  # on this connection
        self._setups_saved_as = f"setups at {mqtt.url}/{mqtt.prefix}"
        self._setups_delivered = store.recall(self._setups_saved_as, list[str], []) if metered else []
        self._saved_requests = store.recall(_REQUESTS_SAVED_AS, list[tuple[str, int, int]], [])
        for stream, group in groupby(self._saved_requests, lambda saved: saved[0]):
            self.resends.ask(stream, [(first, last) for _, first, last in group])
        self._broker_forgot = False
        self._most_in_flight = 1
        self._new_pass_due = True  # through the store's waiting windows
        self._caught_up = False

    def post(self, parcel: OutgoingMessage) -> None:
        self._parked.pop(parcel.key, None)
        (self._urgent if parcel.urgent else self._notices)[parcel.key] = parcel
        if len(self._urgent) > MOST_ALERTS:
            del self._urgent[next(iter(self._urgent))]

    def request(self, request: Resend, now_s: float) -> None:
        self.resends.ask(request.stream, request.ranges)
        # On a metered link, a request for a setup that has just gone out has only crossed it on the way.
        for setup_id in set(request.setups) - (self._setups_offered if self._metered else set()):
            if self.resends.allows_setup(now_s):
                self._offer_setup(setup_id)
        if request.setups:
            self._store.commit()

    def save_requests(self) -> None:
        """Keep for a later run what has been asked for and not yet acknowledged."""
        under_way = [parcel.windows for parcel in (*self._ready, *self.in_flight.values()) if parcel.resent]
        ranges = sorted(self.resends.ranges + [(one[0].stream, one[0].seq, one[-1].seq) for one in under_way])
        if ranges != self._saved_requests:
            self._saved_requests = ranges
            self._store.remember(_REQUESTS_SAVED_AS, ranges)

    def has_alert(self, now_s: float) -> bool:
        return any(parcel.expires_s and parcel.expires_s > now_s for parcel in self._urgent.values())

    @property
    def has_urgent(self) -> bool:
        return bool(self._urgent) or any(parcel.urgent for parcel in self.in_flight.values())

    @property
    def has_notices(self) -> bool:
        """Whether a retained message waits or is unanswered."""
        unsent = (*self._notices.values(), *self._parked.values(), *self.in_flight.values())
        return any(parcel.retain and not parcel.urgent for parcel in unsent)

    @property
    def searching(self) -> bool:
        """Whether `next` may find more at once, though it has just given nothing."""
        return not (self._caught_up or self.in_flight)

    @property
    def idle(self) -> bool:
        """Whether all that can be sent for now has been answered."""
        waiting = self.in_flight or self._urgent or self._notices or self._ready or self.resends.pending
        return self._caught_up and not waiting

    def connected(self, most_in_flight: int, most_bytes: int | None, broker_forgot: bool = False) -> None:
        """`broker_forgot` means that it has lost the session, and so perhaps its retained messages."""
        self._broker_forgot = broker_forgot
        self._most_in_flight, self._new_pass_due, self._caught_up = most_in_flight, True, False
        self._setups_offered.clear()
        self.obstacles.connected(most_bytes)

    def disconnected(self, now_s: float, lost: bool) -> None:
        self.obstacles.suspecting = False
        if lost:
            self.obstacles.lost(list(self.in_flight.values()), now_s)
        unanswered, self.in_flight = self.in_flight.values(), {}
        for parcel in unanswered:
            self._put_back(parcel)
        self._unpark()

    def next(self, now_s: float) -> OutgoingMessage | None:
        """Publish it, and put it in `in_flight` under its `mid`."""
        if self.obstacles.retry_due(now_s):
            self._new_pass_due = True
        if len(self.in_flight) >= (1 if self.obstacles.singly else self._most_in_flight):
            return None
        if self._new_pass_due and not self._bulk_in_flight():
            self._start_pass()
        if parcel := self._next_of(self._urgent, now_s):
            return parcel
        flight_bytes = sum(len(parcel.payload) for parcel in self.in_flight.values())
        if len(self.in_flight) >= FLIGHT or flight_bytes >= _FLIGHT_BYTES:
            return None
        # The old pass lands first, or it would be doubled.
        if self._new_pass_due:
            self._caught_up = False
            return None
        return self._next_of(self._notices, now_s) or self._next_windows(now_s)

    def answered(self, answer: Answer, now_s: float) -> None:
        if (parcel := self.in_flight.pop(answer.mid, None)) is None:
            return
        if answer.refused:
            self.obstacles.refused(parcel, answer.code, answer.reason, now_s)
            self._put_back(parcel)
            return
        self.obstacles.taken(parcel)
        if parcel.alert:
            self.delivered_alerts.add(parcel.alert)
        if parcel.status:
            self._store.note_listed(parcel.status)
        if parcel.setup:
            self._store.set_setup_waiting(parcel.setup, False)
            if self._metered and parcel.setup not in self._setups_delivered:
                self._setups_delivered = [*self._setups_delivered, parcel.setup][-_REMEMBERED_SETUPS:]
                self._store.remember(self._setups_saved_as, self._setups_delivered)
        if parcel.windows:
            self._store.acknowledge(parcel.windows)
        self.progress += bool(parcel.setup or parcel.windows)

    def _bulk_in_flight(self) -> bool:
        return any(parcel.windows or parcel.setup for parcel in self.in_flight.values())

    def _put_back(self, parcel: OutgoingMessage) -> None:
        """Setups and waiting windows need nothing, because the store has them."""
        if parcel.resent:
            self.resends.ask(parcel.windows[0].stream, [(parcel.windows[0].seq, parcel.windows[-1].seq)])
        elif not (
            parcel.windows or parcel.setup or parcel.key in self._urgent or parcel.key in self._notices
        ):
            self._parked[parcel.key] = parcel

    def _unpark(self) -> None:
        parked, self._parked = self._parked, {}
        for parcel in parked.values():
            self.post(parcel)

    def _start_pass(self) -> None:
        self._new_pass_due = False
        self._store.rewind_waiting()
        while self._ready:
            self._put_back(self._ready.pop())
        self._unpark()
        for setup_id in self._store.waiting_setups():
            self._offer_setup(setup_id)

    def _offer_setup(self, setup_id: str) -> None:
        self._setups_offered.add(setup_id)
        if setup := self._store.offer_setup(setup_id):
            self.post(parcels.setup_message(self._mqtt, setup, self._metered))

    def _needs_setup(self, window: Scores) -> bool:
        """A small model's setup costs little, and its subscribers may have no way to ask for it."""
        if window.setup in self._setups_offered:
            return False
        return window.setup not in self._setups_delivered or (self._broker_forgot and window.v == 1)

    def _next_of(self, queue: dict[object, OutgoingMessage], now_s: float) -> OutgoingMessage | None:
        while queue:
            parcel = queue.pop(next(iter(queue)))
            if parcel.expires_s and parcel.expires_s <= now_s:
                continue
            if self.obstacles.admits(parcel):
                return parcel
            self._put_back(parcel)
        return None

    def _next_windows(self, now_s: float) -> OutgoingMessage | None:
        if not self._ready:
            self._read_more(now_s)
        while self._ready:
            parcel = self._ready[0]
            for setup_id in {window.setup for window in parcel.windows if self._needs_setup(window)}:
                self._offer_setup(setup_id)
            if setup := self._next_of(self._notices, now_s):
                return setup
            on_trial = parcel.topic in self.obstacles.refusals
            if on_trial and any(other.topic == parcel.topic for other in self.in_flight.values()):
                return None
            if self.obstacles.admits(self._ready.popleft()):
                return parcel
        return None

    def _read_more(self, now_s: float) -> None:
        limit = _BATCH_WINDOWS if self._metered else _READ
        kind = "batch" if self._metered else "scores"
        held = [topic.split("/")[-2] for topic in self.obstacles.held if topic.endswith(f"/{kind}")]
        found = self._store.next_waiting(limit, held)
        self._caught_up = not found
        if found:
            # The store rewinds by itself when it changes, so it may give a window that is in flight.
            sent = [window for parcel in self.in_flight.values() for window in parcel.windows]
            self._prepare([window for window in found if window not in sent], resent=False)
        elif due := self.resends.due(now_s, limit):
            windows = self._store.delivered(*due)
            self.resends.met(len(windows), windows[-1].seq if windows else due[2], now_s)
            self._prepare(windows, resent=True)
            self._caught_up = False

    def _prepare(self, windows: Sequence[Scores], resent: bool) -> None:
        if not self._metered:
            self._ready += (parcels.scores_message(self._mqtt, window, resent) for window in windows)
            return
        for _, group in groupby(windows, lambda window: window.sensor):
            self._ready += parcels.batch_messages(self._mqtt, list(group), resent, self.obstacles.most_bytes)
