"""Messages with their topics, ready to go."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from tinamou.link.settings import MqttSettings
from tinamou.report.batch import encode_batch
from tinamou.report.messages import Alert, ClassWindow, Scores, Setup, Status, encode

ALERT_LIFE_S = 3600


@dataclass(frozen=True)
class Parcel:
    """While it waits, a newer one with its `key` replaces it. The last three fields say what it carries."""

    topic: str
    payload: bytes
    retain: bool = False
    urgent: bool = False
    expires_s: float | None = None
    setup: str | None = None
    windows: tuple[Scores, ...] = ()
    resent: bool = False

    @property
    def key(self) -> object:
        return self.topic if self.retain else self.payload

    @property
    def packet_bytes(self) -> int:
        return len(self.topic.encode()) + len(self.payload) + 15  # at most, for MQTT's own header


def status_parcel(mqtt: MqttSettings, status: Status) -> Parcel:
    return Parcel(mqtt.topic(status.sensor, "status"), encode(status), retain=True, urgent=True)


def alert_parcel(mqtt: MqttSettings, alert: Alert, now_s: float) -> Parcel:
    topic = mqtt.topic(alert.sensor, "alert")
    return Parcel(topic, encode(alert), urgent=True, expires_s=now_s + ALERT_LIFE_S)


def setup_parcel(mqtt: MqttSettings, setup: Setup) -> Parcel:
    return Parcel(mqtt.topic(setup.sensor, f"setup/{setup.id}"), encode(setup), retain=True, setup=setup.id)


def scores_parcel(mqtt: MqttSettings, window: Scores, resent: bool) -> Parcel:
    return Parcel(mqtt.topic(window.sensor, "scores"), encode(window), windows=(window,), resent=resent)


def batch_parcels(
    mqtt: MqttSettings, windows: Sequence[Scores], resent: bool, most_bytes: float
) -> list[Parcel]:
    """One sensor's windows, halved until each batch fits."""
    topic = mqtt.topic(windows[0].sensor, "batch")
    parcel = Parcel(topic, encode_batch(windows), windows=tuple(windows), resent=resent)
    if parcel.packet_bytes <= most_bytes or len(windows) == 1:
        return [parcel]
    halves = windows[: len(windows) // 2], windows[len(windows) // 2 :]
    return [parcel for half in halves for parcel in batch_parcels(mqtt, half, resent, most_bytes)]


def class_parcels(mqtt: MqttSettings, window: Scores, setup: Setup) -> list[Parcel]:
    parcels = []
    for entry in setup.targets:
        scores = window.classes.get(entry.name)
        message = ClassWindow(
            sensor=window.sensor,
            label=entry.name,
            start=window.start,
            end=window.end,
            clock=window.clock,
            listened_s=window.listened_s,
            mean=scores.mean if scores else None,
            max=scores.max if scores else None,
            detections=scores.detections if scores else None,
        )
        parcels.append(Parcel(mqtt.topic(window.sensor, f"class/{entry.slug}"), encode(message), retain=True))
    return parcels


def discovery_parcels(mqtt: MqttSettings, setup: Setup) -> list[Parcel]:
    """A Home Assistant sensor per class, whose state is the newest window's detections."""
    device = f"tinamou_{setup.sensor}"
    parcels = []
    for entry in setup.targets:
        topic = mqtt.topic(setup.sensor, f"class/{entry.slug}")
        entity = {
            "name": entry.common_name or entry.name,
            "unique_id": f"{device}_{entry.slug}",
            "state_topic": topic,
            "value_template": "{{ value_json.detections }}",
            "json_attributes_topic": topic,
            "state_class": "measurement",
            "unit_of_measurement": "detections",
            # Or a class that no model has any more would show its last count for ever.
            "expire_after": 2 * setup.window_s + 60,
            "availability_topic": mqtt.topic(setup.sensor, "status"),
            "availability_template": "{{ value_json.state }}",
            "device": {"identifiers": [device], "name": setup.sensor, "model": "Tinamou"},
        }
        place = f"homeassistant/sensor/{device}/{entry.slug}/config"
        parcels.append(Parcel(place, msgspec.json.encode(entity), retain=True))
    return parcels
