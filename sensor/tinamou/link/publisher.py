"""The one thread that connects to the broker: when it connects, when it reports, and when it leaves.

    unmetered    stays connected, and sends `status` every five minutes and when the problems change
    metered      connects at the start, every few hours and for an alert; sends all; says `sleeping`; leaves

Failures are tried again for ever, after a jittered wait that doubles up to a cap.
"""

import logging
import math
import random
import threading
from collections import deque
from collections.abc import Callable

from tinamou.link import outgoing as parcels
from tinamou.link.class_topics import ClassTopics
from tinamou.link.connection import SESSION_S, Broker, Connection, LinkError
from tinamou.link.outbox import Outbox
from tinamou.link.outgoing import OutgoingMessage
from tinamou.link.resends import MOST_REQUEST_BYTES, parse_request
from tinamou.link.saved_alerts import MOST_ALERTS, SavedAlerts
from tinamou.report.messages import Alert, Scores, Setup, State, Status, encode
from tinamou.store.failover import FailoverStore

log = logging.getLogger(__name__)

STATUS_S = 300
_STATUS_GAP_S = 5  # the least, however often the problems change
_ANSWER_S = 90
_POLL_S = 0.5
_LINGER_S = 2  # on a metered link, for a station to ask for what it lacks
_LONG_LINGER_S = 8  # where the broker keeps no request until the next connection
_SAVE_REQUESTS_S = 10  # how often the progress through them is saved
_GOODBYE_S = 5
_FIRST_WAIT_S = 0.5
_MOST_WAIT_S = 60
_MOST_METERED_WAIT_S = 1800
_STEADY_S = 60


class Publisher:
    """`every_s` makes the link metered. `status` is called on this thread, with the state and `next_s`."""

    def __init__(
        self,
        broker: Broker,
        store: FailoverStore,
        status: Callable[[State, int | None], Status],
        now_s: Callable[[], float],
        every_s: int | None = None,
    ) -> None:
        self._broker, self._mqtt, self._status, self._now_s = broker, broker.settings, status, now_s
        self._every_s = every_s
        self._outbox = Outbox(store, self._mqtt, metered=bool(every_s))
        self._thread = threading.Thread(target=self._run, name="publisher", daemon=True)
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._alerts: deque[OutgoingMessage] = deque(maxlen=MOST_ALERTS)
        self._newest: deque[tuple[Scores, Setup]] = deque(maxlen=1)
        self._class_topics = ClassTopics(store, self._mqtt)
        self._saved_alerts = SavedAlerts(store)
        for alert, expires_s in self._saved_alerts.restore(lambda: status("online", None), now_s()).items():
            self._alerts.append(parcels.alert_message(self._mqtt, alert, expires_s))
        self._failure: str | None = None
        self._status_stale = self._draining = self._slept = self._resend_refused = False
        self._answered_s = self._requests_saved_s = 0.0
        self.connected = False
        self.drained = False  # since `drain`, all that could be sent has been

    @property
    def delivered_count(self) -> int:
        return self._outbox.progress

    def __enter__(self) -> "Publisher":
        self._thread.start()
        return self

    def alert(self, alert: Alert) -> None:
        expires_s = self._now_s() + parcels.ALERT_LIFE_S
        self._saved_alerts.add(alert, expires_s)
        self._alerts.append(parcels.alert_message(self._mqtt, alert, expires_s))
        self._wake.set()

    def window_closed(self, window: Scores, setup: Setup) -> None:
        if self._mqtt.class_topics or self._mqtt.home_assistant:
            self._newest.append((window, setup))

    def status_changed(self) -> None:
        self._status_stale = True

    def problems(self) -> list[str]:
        problems = [self._failure] if self._failure else []
        if self.connected and self._resend_refused:
            problems.append(
                "The broker does not let this sensor read its resend topic. Check its access rules."
            )
        return problems + self._outbox.obstacles.problems()

    def drain(self) -> None:
        """From now on, connect without delay and stay connected."""
        self._draining = True
        self._wake.set()

    def __exit__(self, *_: object) -> None:
        """If connected, send for a few seconds more and say `offline`. What is left waits in the store."""
        self._stopping.set()
        self._wake.set()
        self._thread.join(3 * _GOODBYE_S if self.connected else _POLL_S)

    def _run(self) -> None:
        visit_s = retry_s = 0.0
        wait_s = _FIRST_WAIT_S
        while not self._stopping.is_set():
            self._wake.clear()
            self._collect()
            began_s, progress = self._now_s(), self.delivered_count
            due_s = retry_s if self._draining or self._outbox.has_alert(began_s) else max(retry_s, visit_s)
            if began_s < due_s:
                self._wake.wait(min(due_s - began_s, 1))
                retry_s = min(retry_s, began_s + 1) if self._draining else retry_s
                continue
            if self._visit():
                visit_s, wait_s = self._now_s() + (self._every_s or 0), _FIRST_WAIT_S
                continue
            if self.delivered_count > progress or self._answered_s > began_s + _STEADY_S:
                wait_s = _FIRST_WAIT_S
            # Finding a size limit takes a few connections, and everything else waits meanwhile.
            pause_s = _FIRST_WAIT_S if self._outbox.obstacles.suspecting else wait_s
            retry_s = self._now_s() + pause_s * random.uniform(0.5, 1)
            wait_s = min(2 * wait_s, _MOST_METERED_WAIT_S if self._every_s else _MOST_WAIT_S)

    def _visit(self) -> bool:
        """One connection, and whether it ended as planned."""
        connection, planned = None, False
        try:
            connection = self._connect()
            if not self._stopping.is_set():
                try:
                    self._serve(connection)
                finally:
                    self._save_progress()
            planned = True
        except LinkError as fault:
            self._failure = str(fault)
        except Exception:  # whatever it was, the sensor must not fall silent for the rest of the year
            log.exception("Publishing failed.")
            self._failure = "Publishing failed. The log says why."
        self.connected = False
        if connection:
            connection.close(goodbye=planned)
        self._outbox.disconnected(self._now_s(), lost=connection is not None and not planned)
        self._collect()
        self.drained = self._draining and not self._outbox.has_alert(self._now_s())
        return planned

    def _connect(self) -> Connection:
        mqtt, sensor = self._mqtt, self._broker.name
        will = mqtt.topic(sensor, "status"), encode(Status(v=1, sensor=sensor, state="offline"))
        connection = Connection(
            self._broker, f"{mqtt.prefix}/{sensor}", will, MaximumPacketSize=MOST_REQUEST_BYTES
        )
        # A retained request would be carried out again at every connection.
        self._resend_refused = connection.subscribe([mqtt.topic(sensor, "resend")], retained=False).refused
        return connection

    def _serve(self, connection: Connection) -> None:
        if self._failure or not self._every_s:
            log.info("Connected to %s.", self._mqtt.url)
        self.connected, self._failure, self.drained = True, None, False
        forgot = not connection.session_resumed and connection.session_s >= SESSION_S
        self._outbox.connected(connection.most_in_flight, connection.most_bytes, forgot)
        self._class_topics.connected()
        keeps_requests = connection.session_resumed and connection.session_s > (self._every_s or 0)
        linger_s = _LINGER_S if keeps_requests else _LONG_LINGER_S
        busy_s = self._now_s()
        # On waking, the status at the end is enough, unless the visit turns out long.
        reported_s = busy_s - STATUS_S + _STEADY_S if self._slept and not self._draining else -math.inf
        while not self._stopping.is_set():
            draining, now_s = self._draining, self._now_s()
            if now_s - reported_s >= (
                _STATUS_GAP_S if self._status_stale and not self._every_s else STATUS_S
            ):
                self._status_stale, reported_s = False, now_s
                self._post_status("online", STATUS_S)
            idle = self._exchange(connection)
            self.drained = draining and idle
            busy_s = busy_s if idle else now_s
            if self._every_s and not draining and now_s - busy_s >= linger_s:
                self._post_status("sleeping", self._every_s)
                self._slept = self._finish(connection, _ANSWER_S)
                return
        self._finish(connection, _GOODBYE_S)
        self._post_status("offline", None)
        if not self._finish(connection, _GOODBYE_S, until_idle=False):
            raise LinkError(f"The broker {self._mqtt.url} stopped answering.")  # so the last will says it

    def _finish(self, connection: Connection, patience_s: float, until_idle: bool = True) -> bool:
        """Go on until all is sent, or at least the status is answered."""
        deadline_s = self._now_s() + patience_s
        while self._now_s() < deadline_s:
            if self._exchange(connection, wait=False) or not (until_idle or self._outbox.has_urgent):
                return True
        return False

    def _exchange(self, connection: Connection, wait: bool = True) -> bool:
        """Send what is due, and take what has come. True if there was nothing to do."""
        outbox, now_s = self._outbox, self._now_s()
        self._collect()
        self._post_class_topics(now_s)
        if not outbox.in_flight:
            self._answered_s = now_s
        while parcel := outbox.next(now_s):
            expiry_s = math.ceil(parcel.expires_s - now_s) if parcel.expires_s else None
            outbox.in_flight[connection.publish(parcel.topic, parcel.payload, parcel.retain, expiry_s)] = (
                parcel
            )
        idle = outbox.idle
        try:
            connection.poll(0 if outbox.searching or (idle and not wait) else _POLL_S)
        finally:
            while connection.answers:
                self._answered_s = self._now_s()
                outbox.answered(connection.answers.popleft(), self._answered_s)
            asked = bool(connection.inbox)
            while connection.inbox:
                message = connection.inbox.popleft()
                if not message.retain and (request := parse_request(bytes(message.payload))):
                    outbox.request(request, now_s)
            if asked or outbox.delivered_alerts or now_s - self._requests_saved_s >= _SAVE_REQUESTS_S:
                self._save_progress()
        if outbox.in_flight and self._now_s() - self._answered_s > _ANSWER_S:
            raise LinkError(f"The broker {self._mqtt.url} stopped answering.")
        return idle and outbox.idle

    def _post_status(self, state: State, next_s: int | None) -> None:
        self._outbox.post(parcels.status_message(self._mqtt, self._status(state, next_s)))

    def _collect(self) -> None:
        """Take over what the worker's thread has left."""
        while self._alerts:
            self._outbox.post(self._alerts.popleft())

    def _post_class_topics(self, now_s: float) -> None:
        notices = []
        if self._newest:
            notices = self._class_topics.parcels(*self._newest.pop(), not self._outbox.has_notices, now_s)
        for parcel in notices + self._class_topics.counts_due(now_s):
            self._outbox.post(parcel)

    def _save_progress(self) -> None:
        self._requests_saved_s = self._now_s()
        self._saved_alerts.remove(self._outbox.delivered_alerts, self._requests_saved_s)
        self._outbox.delivered_alerts.clear()
        self._outbox.save_requests()
