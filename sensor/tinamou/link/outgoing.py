"""Messages with their topics, ready to go."""

from collections.abc import Sequence
from dataclasses import dataclass

from tinamou.link.settings import MqttSettings
from tinamou.report.batch import encode_batch
from tinamou.report.messages import MAX_MESSAGE_BYTES, Alert, Scores, Setup, Status, encode
from tinamou.report.setups import pack_setup

ALERT_LIFE_S = 3600


@dataclass(frozen=True)
class OutgoingMessage:
    """While it waits, a newer one with its `key` replaces it. The fields from `alert` on are its content."""

    topic: str
    payload: bytes
    retain: bool = False
    urgent: bool = False
    expires_s: float | None = None
    alert: Alert | None = None
    status: Status | None = None
    setup: str | None = None
    windows: tuple[Scores, ...] = ()
    resent: bool = False

    @property
    def key(self) -> object:
        return self.payload if self.expires_s else self.topic

    @property
    def packet_bytes(self) -> int:
        return len(self.topic.encode()) + len(self.payload) + 15  # at most, for MQTT's own header


def status_message(mqtt: MqttSettings, status: Status) -> OutgoingMessage:
    return OutgoingMessage(
        mqtt.topic(status.sensor, "status"), encode(status), retain=True, urgent=True, status=status
    )


def alert_message(mqtt: MqttSettings, alert: Alert, expires_s: float) -> OutgoingMessage:
    topic = mqtt.topic(alert.sensor, "alert")
    return OutgoingMessage(topic, encode(alert), urgent=True, expires_s=expires_s, alert=alert)


def setup_message(mqtt: MqttSettings, setup: Setup, metered: bool) -> OutgoingMessage:
    """The setup of a small model is always JSON, which is what its subscribers read."""
    kind, payload = "setup", encode(setup)
    if (metered and setup.v > 1) or len(payload) > MAX_MESSAGE_BYTES:
        kind, payload = "packed-setup", pack_setup(setup)
    return OutgoingMessage(
        mqtt.topic(setup.sensor, f"{kind}/{setup.id}"), payload, retain=True, setup=setup.id
    )


def scores_message(mqtt: MqttSettings, window: Scores, resent: bool) -> OutgoingMessage:
    return OutgoingMessage(
        mqtt.topic(window.sensor, "scores"), encode(window), windows=(window,), resent=resent
    )


def batch_messages(
    mqtt: MqttSettings, windows: Sequence[Scores], resent: bool, most_bytes: float
) -> list[OutgoingMessage]:
    """One sensor's windows, halved until each batch fits."""
    topic = mqtt.topic(windows[0].sensor, "batch")
    parcel = OutgoingMessage(topic, encode_batch(windows), windows=tuple(windows), resent=resent)
    if parcel.packet_bytes <= min(most_bytes, MAX_MESSAGE_BYTES) or len(windows) == 1:
        return [parcel]
    halves = windows[: len(windows) // 2], windows[len(windows) // 2 :]
    return [parcel for half in halves for parcel in batch_messages(mqtt, half, resent, most_bytes)]
