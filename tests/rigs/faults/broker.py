"""A model of an MQTT 5 broker at QoS 1, and a stand-in for paho's client that talks to it with no socket."""

import itertools
import math
from collections import deque
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from paho.mqtt.subscribeoptions import SubscribeOptions

from rigs.faults.scheduler import current_process

_LATENCY_S = 0.03
_LONGEST_POLL_S = 50
_SUCCESS = SimpleNamespace(value=0, is_failure=False)
_CONNECTION_LOST = 7


@dataclass(frozen=True)
class Message:
    topic: str
    payload: bytes
    retain: bool = False
    mid: int = 0
    qos: int = 1


@dataclass
class Session:
    client: "Client | None" = None
    filters: set = field(default_factory=set)
    unacknowledged: dict = field(default_factory=dict)  # by `mid`, also those that are not yet handed out
    length_s: float = 0
    expires_s: float = math.inf


class Broker:
    """`on_stored` hears of each message that the collector acknowledges, which says that it is committed."""

    def __init__(self, scheduler, on_stored):
        self.scheduler, self.on_stored = scheduler, on_stored
        self.sessions, self.retained, self.history = {}, {}, deque(maxlen=200)
        self.longest_session_s = math.inf
        self.mishaps = deque()  # "lose" or "double", for the next messages that it acknowledges
        self.unreachable_until_s = {}  # by host
        self.packets_until_cut = {}  # by host
        self._mids = itertools.count(1)

    def connect(self, client, asked_s):
        """Returns whether the client's session was still there."""
        session = self.sessions.get(client.client_id)
        resumed = session is not None and session.expires_s > self.scheduler.now_s
        if not resumed:
            session = self.sessions[client.client_id] = Session()
        elif session.client:
            self.disconnect(session.client)
        session.client, client.session = client, session
        session.length_s, session.expires_s = min(asked_s, self.longest_session_s), math.inf
        return resumed

    def disconnect(self, client, goodbye=False):
        if session := client.session:
            session.client = client.session = None
            session.expires_s = self.scheduler.now_s + min(session.length_s, self.longest_session_s)
            if client.will and not goodbye:
                self.route(client.will)

    def clients(self, host=None):
        clients = [session.client for session in self.sessions.values() if session.client]
        return [client for client in clients if host in (None, client.process.host)]

    def cut_off(self, host):
        for client in self.clients(host):
            self.disconnect(client)

    def forget_everything(self):
        for client in self.clients():
            self.disconnect(client, goodbye=True)
        self.sessions, self.retained = {}, {}

    def accept(self, message):
        mishap = self.mishaps.popleft() if self.mishaps else None
        self.history.append(message)
        for _ in range({"lose": 0, "double": 2, None: 1}[mishap]):
            self.route(message)

    def route(self, message):
        if message.retain:
            self.retained[message.topic] = message
        for session in self.sessions.values():
            if any(_matches(pattern, message.topic) for pattern in session.filters):
                self._queue(session, replace(message, retain=False))

    def subscribe(self, session, pattern, with_retained):
        session.filters.add(pattern)
        for topic, message in self.retained.items():
            if with_retained and _matches(pattern, topic):
                self._queue(session, message)

    def _queue(self, session, message):
        message = replace(message, mid=next(self._mids))
        session.unacknowledged[message.mid] = message
        if session.client:
            session.client.incoming.append(message)


def _matches(pattern, topic):
    wanted, levels = pattern.split("/"), topic.split("/")
    return len(wanted) == len(levels) and all(a in ("+", b) for a, b in zip(wanted, levels, strict=True))


class Client:
    """The part of paho's client that `Connection` uses. A cut loses the packets that are on their way."""

    _sockpairW = None

    def __init__(self, broker, _api, client_id, manual_ack, **_):
        self._broker, self._scheduler, self._manual_ack = broker, broker.scheduler, manual_ack
        self.client_id, self.process = client_id, current_process()
        self.session = self.will = None
        self.incoming = deque()  # messages, and callbacks for the broker's answers
        self._mids, self._active_s = itertools.count(1), self._scheduler.now_s

    def username_pw_set(self, *_):
        pass

    def will_set(self, topic, payload, qos, retain):
        self.will = Message(topic, payload, retain)

    def connect(self, *_, clean_start, properties):
        if self.process.dead or self._scheduler.now_s < self._broker.unreachable_until_s.get(
            self.process.host, 0
        ):
            raise OSError("The network is down.")
        flags = SimpleNamespace(session_present=self._broker.connect(self, properties.SessionExpiryInterval))
        granted = SimpleNamespace(SessionExpiryInterval=self.session.length_s)
        self.incoming.append(lambda: self.on_connect(self, None, flags, _SUCCESS, granted))
        self.incoming += self.session.unacknowledged.values()

    def subscribe(self, topics):
        if self._sends():
            self.incoming.append(lambda: self.on_subscribe(self, None, 0, [_SUCCESS], None))
            for pattern, options in topics:
                with_retained = options.retainHandling == SubscribeOptions.RETAIN_SEND_ON_SUBSCRIBE
                self._broker.subscribe(self.session, pattern, with_retained)

    def unsubscribe(self, topics):
        if self._sends():
            self.session.filters -= set(topics)

    def publish(self, topic, payload, _qos, retain, _properties):
        mid = next(self._mids)
        if self._sends():
            self._broker.accept(Message(topic, payload, retain))
            self.incoming.append(lambda: self.on_publish(self, None, mid, _SUCCESS, None))
        return SimpleNamespace(mid=mid)

    def ack(self, mid, _qos):
        if self._manual_ack and self.session:
            self._broker.on_stored(self.session.unacknowledged[mid])
        if self._sends():
            del self.session.unacknowledged[mid]

    def loop(self, timeout_s):
        """A connection that has been idle is polled less often than it asks, which saves most of the work."""
        idle_s, events_set = self._scheduler.now_s - self._active_s, self.process.events_set
        if timeout_s > _LATENCY_S and (self._manual_ack or idle_s > 10):  # a metered link lingers up to 8 s
            timeout_s = max(timeout_s, min(15 * idle_s, _LONGEST_POLL_S))
        self._scheduler.wait(
            timeout_s, lambda: self.incoming or not self.session or self.process.events_set != events_set
        )
        self._scheduler.wait(_LATENCY_S)
        while self.incoming and self._sends():
            packet = self.incoming.popleft()
            if not isinstance(packet, Message):
                packet()
                continue
            self.on_message(self, None, packet)
            if not self._manual_ack:
                self.ack(packet.mid, packet.qos)
        return 0 if self.session else _CONNECTION_LOST

    def disconnect(self, properties):
        self._broker.disconnect(self, goodbye=not self.process.dead)

    def socket(self):
        return self if self.session else None

    def close(self):
        self._broker.disconnect(self)

    def _sends(self):
        """Whether the connection carries one more packet, in either direction."""
        host, countdown = self.process.host, self._broker.packets_until_cut
        if self.session and host in countdown:
            countdown[host] -= 1
        if self.process.dead or countdown.get(host) == 0:
            countdown.pop(host, None)
            self.close()
        self._active_s = self._scheduler.now_s
        return self.session is not None
