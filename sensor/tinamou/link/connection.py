"""One connection of a persistent session, driven by the thread that owns it. The station uses it too.

Each connection has a paho client of its own, and no network thread. So paho keeps no queue from one
connection to the next, and a failure inside it arrives here as an exception rather than as silence.
"""

import itertools
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from tinamou.link.pacing import PendingPublish, RateLimiter
from tinamou.link.settings import MqttSettings

T = TypeVar("T")

_ANSWER_TIMEOUT_S = 20
_KEEPALIVE_S = 60
SESSION_S = 30 * 86_400
_WRONG_VERSION, _NO_RETAINING = 132, 154
_PERMANENT_REFUSALS = 128, _WRONG_VERSION, 134, 135  # these refuse the version, the login or its rights
_NOT_YET_VALID, _EXPIRED = 9, 10  # OpenSSL's verification codes


class LinkError(Exception):
    """The connection failed or ended. The text describes the problem to a user, with its remedy."""


class RefusedError(LinkError):
    """Trying again will not help until someone changes a setting."""


class BrokerAnswer(NamedTuple):
    """The broker's answer to one message or subscription. `number` is what `publish` returned."""

    number: int
    code: int
    reason: str

    @property
    def refused(self) -> bool:
        return self.code >= 128


class SettingNames(NamedTuple):
    """What the user calls each setting, so that a remedy can name it."""

    url: str = "mqtt.url"
    ca_file: str = "mqtt.ca_file"
    version: str = "mqtt.version"


class Broker:
    """How to reach the broker as the sensor or program `name`. A bad file raises `SettingsError`."""

    def __init__(self, settings: MqttSettings, name: str, names: SettingNames | None = None) -> None:
        self.settings, self.name, self.names = settings, name, names or SettingNames()
        self.login, self.tls = settings.login(name), settings.tls_context()


class Connection:
    """Connected when the constructor returns. A `LinkError` from any method has closed it.

    `will` is a topic and its retained payload. `limits` are MQTT 5 properties, such as `ReceiveMaximum`.
    Messages wait in `inbox` and answers in `answers`, even after a failure. A `session_s` of 0 ends any
    session that the broker has for `client_id`, and leaves none behind.
    """

    def __init__(
        self,
        broker: Broker,
        client_id: str,
        will: tuple[str, bytes] | None = None,
        manual_ack: bool = False,
        session_s: int = SESSION_S,
        **limits: int,
    ) -> None:
        self._broker, self._url, self._v5 = broker, broker.settings.url, broker.settings.version != "3.1.1"
        self._client_id = client_id
        self._connect_reason: Any = None
        self._subscribe_answer: BrokerAnswer | None = None
        self.inbox: deque[paho.MQTTMessage] = deque()
        self.answers: deque[BrokerAnswer] = deque()
        self.max_in_flight = 20  # paho's own limit
        self.max_packet_bytes: int | None = None
        self.may_retain = True
        self.session_resumed = False
        self.session_s = session_s  # as granted. Under 3.1.1 a broker cannot say that it grants less.
        self._limiter, self._numbers = RateLimiter(), itertools.count(1)
        self._published: dict[int, PendingPublish] = {}  # by paho's `mid`, until they are answered
        self._client = client = paho.Client(
            CallbackAPIVersion.VERSION2,
            client_id=client_id,
            clean_session=None if self._v5 else not session_s,
            protocol=paho.MQTTv5 if self._v5 else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=manual_ack,
        )
        client.connect_timeout = _ANSWER_TIMEOUT_S
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_publish, client.on_message = self._on_publish, self._on_message
        client.username_pw_set(*broker.login)
        if broker.tls:
            client.tls_set_context(broker.tls)
        if will:
            client.will_set(*will, qos=1, retain=True)
        session = _properties(PacketTypes.CONNECT, SessionExpiryInterval=session_s, **limits)
        options: dict[str, Any] = {"clean_start": not session_s, "properties": session} if self._v5 else {}
        with self._raising_link_errors():
            client.connect(self._url.host, self._url.port, _KEEPALIVE_S, **options)
            if isinstance(tcp := client.socket(), socket.socket):  # or messages wait for a delayed ACK
                tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.wait_for(lambda: self._connect_reason is not None)

    def subscribe(self, topics: Sequence[str], retained: bool = True) -> BrokerAnswer:
        """Returns the worst answer. Under 3.1.1, retained messages come whatever is asked."""
        sending = (
            SubscribeOptions.RETAIN_SEND_ON_SUBSCRIBE if retained else SubscribeOptions.RETAIN_DO_NOT_SEND
        )
        how: Any = SubscribeOptions(qos=1, retainHandling=sending) if self._v5 else 1
        self._subscribe_answer = None
        with self._raising_link_errors():
            self._client.subscribe([(topic, how) for topic in topics])
        return self.wait_for(lambda: self._subscribe_answer)

    def unsubscribe(self, topics: Sequence[str]) -> None:
        with self._raising_link_errors():
            self._client.unsubscribe(list(topics))

    def publish(self, topic: str, payload: bytes, retain: bool = False, expiry_s: int | None = None) -> int:
        """Returns the number that its answer will carry. A lost connection shows at the next `poll`."""
        properties = _properties(PacketTypes.PUBLISH, MessageExpiryInterval=expiry_s) if expiry_s else None
        number = next(self._numbers)
        self._limiter.add(
            PendingPublish(number, (topic, payload, 1, retain, properties if self._v5 else None))
        )
        with self._raising_link_errors():
            self._send_due()
        return number

    def acknowledge(self, message: paho.MQTTMessage) -> None:
        """For `manual_ack`. The broker keeps a message until then."""
        with self._raising_link_errors():
            self._client.ack(message.mid, message.qos)

    def poll(self, timeout_s: float) -> None:
        """Do the reading and writing that is due, waiting up to `timeout_s` for some."""
        with self._raising_link_errors():
            self._send_due()
            timeout_s = min(timeout_s, self._limiter.wait_s(time.monotonic()))
            if self._client.loop(timeout_s) or self._client.socket() is None:
                raise self._why_closed()

    def interrupt_poll(self) -> None:
        """Make the current or the next `poll` return at once. Any thread may call this."""
        # paho wakes its own loop through this socket, and has no public call that does only that.
        with suppress(OSError):
            if wake_up := self._client._sockpairW:
                wake_up.send(b"0")

    def wait_for(self, answer: Callable[[], T | None]) -> T:
        """Poll until `answer` gives something true."""
        deadline_s = time.monotonic() + _ANSWER_TIMEOUT_S
        while not (found := answer()):
            if time.monotonic() > deadline_s:
                self.close(goodbye=False)
                raise LinkError(f"The broker {self._url} gives no answer. Check the port, and its log.")
            self.poll(1)
        return found

    def end_session(self) -> None:
        """Close, and have the broker forget the session."""
        if self._v5:
            self.close(properties=_properties(PacketTypes.DISCONNECT, SessionExpiryInterval=0))
        else:  # 3.1.1 can say so only on connecting
            self.close()
            Connection(self._broker, self._client_id, session_s=0).close()

    def close(self, goodbye: bool = True, properties: Properties | None = None) -> None:
        """Without a goodbye the broker publishes the last will."""
        with suppress(Exception):
            if goodbye:
                self._client.disconnect(properties=properties)
                self._client.loop(1)
        if open_socket := self._client.socket():
            open_socket.close()
        # The callbacks make a cycle, which would keep paho's wake-up sockets until a garbage collection.
        self._client.on_connect = self._client.on_subscribe = None
        self._client.on_publish = self._client.on_message = None

    def _send_due(self) -> None:
        while pending := self._limiter.take(time.monotonic()):
            self._published[self._client.publish(*pending.arguments).mid] = pending

    def _on_connect(self, _client: Any, _data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._connect_reason, self.session_resumed = reason, flags.session_present
        self.session_s = getattr(properties, "SessionExpiryInterval", self.session_s)
        self.may_retain = bool(getattr(properties, "RetainAvailable", True))
        self.max_in_flight = min(self.max_in_flight, getattr(properties, "ReceiveMaximum", 20))
        self.max_packet_bytes = getattr(properties, "MaximumPacketSize", None)

    def _on_subscribe(self, _client: Any, _data: Any, mid: int, reasons: Any, _properties: Any) -> None:
        self._subscribe_answer = max(BrokerAnswer(mid, reason.value, str(reason)) for reason in reasons)

    def _on_publish(self, _client: Any, _data: Any, mid: int, reason: Any, _properties: Any) -> None:
        pending = self._published.pop(mid)
        if not self._limiter.should_retry(pending, reason.value, time.monotonic()):
            self.answers.append(BrokerAnswer(pending.number, reason.value, str(reason)))

    def _on_message(self, _client: Any, _data: Any, message: paho.MQTTMessage) -> None:
        self.inbox.append(message)

    def _why_closed(self) -> LinkError:
        reason, names = self._connect_reason, self._broker.names
        if reason is None:
            return LinkError(
                f"The broker {self._url} closes the connection without an answer. "
                f"Check the port, mqtt:// against mqtts://, {names.version}, and any client certificate."
            )
        if not reason.is_failure:
            return LinkError(
                f"The connection to the broker {self._url} was lost. "
                f"If that repeats, check the network, and that nothing else connects as {self._broker.name}."
            )
        remedies = {_WRONG_VERSION: f"Set {names.version} to 3.1.1", _NO_RETAINING: "Let it retain messages"}
        remedy = remedies.get(reason.value, "Check the username, password and port")
        kind = RefusedError if reason.value in _PERMANENT_REFUSALS else LinkError
        return kind(f"The broker {self._url} refuses {self._broker.name} ({reason}). {remedy}.")

    @contextmanager
    def _raising_link_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as fault:  # paho raises whatever a malformed packet happens to cause
            self.close(goodbye=False)
            raise self._explain(fault) from None

    def _explain(self, fault: Exception) -> LinkError:
        url, names = self._url, self._broker.names
        match fault:
            case LinkError():
                return fault
            case ssl.SSLCertVerificationError(verify_code=code) if code == _NOT_YET_VALID:
                return RefusedError(
                    "This machine's clock is behind: by it, the broker's certificate is not yet valid. "
                    "Let it reach a time server, or give the certificate an earlier start."
                )
            case ssl.SSLCertVerificationError(verify_code=code) if code == _EXPIRED:
                return RefusedError(
                    f"The certificate of {url} has expired. Renew it, unless this machine's clock is ahead."
                )
            case ssl.SSLCertVerificationError():
                return RefusedError(
                    f"The certificate of {url} is not trusted ({fault.verify_message.rstrip('.')}). "
                    f"Check the host's name, and set {names.ca_file} to its authority's certificate."
                )
            case ssl.SSLError() | ConnectionResetError() if url.tls:  # how a plain listener answers TLS
                return LinkError(
                    f"TLS with {url} fails ({getattr(fault, 'reason', None) or fault.strerror}). "
                    "Check the port and certificates. "
                    f"If the broker has no TLS, write mqtt:// in {names.url}."
                )
            case OSError():
                reason = fault.strerror or "no answer"
                return LinkError(
                    f"The broker {url} cannot be reached ({reason}). Check the network and {names.url}."
                )
        return LinkError(
            f"The broker {url} sent something unexpected ({type(fault).__name__}). Check the port."
        )


def _properties(packet: int, **values: object) -> Properties:
    properties = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(properties, name, value)
    return properties
