"""The optional messages about the newest window: a topic for each class, and Home Assistant's entities.

A sparse window lists only the classes that were heard, and only those get a message. A class that has fallen
silent gets one more, so that the broker does not retain its last count.

Home Assistant reads the counts of all classes from one message that is not retained. A retained one would be
taken as fresh whenever Home Assistant restarts.
"""

import hashlib

import msgspec

from tinamou.link.outgoing import OutgoingMessage
from tinamou.link.settings import MqttSettings
from tinamou.report.messages import ClassWindow, Scores, Setup, SetupClass, encode
from tinamou.report.setups import slugs
from tinamou.store.failover import FailoverStore

_SAVED_AS = "class topics"
_SUBSCRIBE_DELAY_S = 2  # Home Assistant subscribes to the counts only after it has read an announcement


class ClassTopics:
    def __init__(self, store: FailoverStore, mqtt: MqttSettings) -> None:
        self._store, self._mqtt = store, mqtt
        # The classes, with their slugs, for which the broker may retain a count from a sparse window.
        self._retained_classes = store.read_value(_SAVED_AS, dict[str, str], {})
        self._silent_classes: set[str] = set()  # those of them that the last window did not list
        self._announced: set[tuple[str, str]] = set()  # on this connection, by setup and class
        self._counts: OutgoingMessage | None = None
        self._counts_due_s = 0.0

    def connected(self) -> None:
        self._announced.clear()

    def messages(self, window: Scores, setup: Setup, delivered: bool, now_s: float) -> list[OutgoingMessage]:
        """`delivered` says whether the broker has acknowledged the messages of all earlier windows."""
        slug_of = slugs(entry.name for entry in setup.classes)
        targets = {entry.name: slug_of[entry.name] for entry in setup.targets}
        listed = {name: slug for name, slug in targets.items() if window.v == 1 or name in window.classes}
        earlier = {
            name: slug
            for name, slug in self._retained_classes.items()
            if not (delivered and name in self._silent_classes)
        }
        self._silent_classes = earlier.keys() - listed.keys()
        retained = (
            earlier | listed if window.v > 1 else {name: earlier[name] for name in self._silent_classes}
        )
        if retained != self._retained_classes:
            self._retained_classes = retained
            self._store.write_value(_SAVED_AS, retained)
        return self._announcements(window, setup, targets, now_s) + [
            self._class_message(window, name, slug, scored=name in targets)
            for name, slug in (earlier | listed).items()
        ]

    def counts_due(self, now_s: float) -> list[OutgoingMessage]:
        """Home Assistant's message for the newest window, once it is time for it."""
        if self._counts is None or now_s < self._counts_due_s:
            return []
        due, self._counts = self._counts, None
        return [due]

    def _class_message(self, window: Scores, name: str, slug: str, scored: bool) -> OutgoingMessage:
        scores = window.classes.get(name)
        message = ClassWindow(
            sensor=window.sensor,
            label=name,
            start=window.start,
            end=window.end,
            clock=window.clock,
            listened_s=window.listened_s,
            mean=scores.mean if scores else None,
            max=scores.max if scores else None,
            detections=scores.detections if scores else 0 if scored and window.listened_s else None,
        )
        return OutgoingMessage(self._mqtt.topic(window.sensor, f"class/{slug}"), encode(message), retain=True)

    def _announcements(
        self, window: Scores, setup: Setup, targets: dict[str, str], now_s: float
    ) -> list[OutgoingMessage]:
        """A class of a sparse model becomes an entity when it is first detected."""
        if not self._mqtt.home_assistant:
            return []
        detections = {
            targets[name]: scores.detections
            for name, scores in window.classes.items()
            if scores.detections and name in targets
        }
        # An entity that was announced for other classes cannot take its absence from the counts for a zero.
        classes_id = hashlib.sha256("/".join(targets.values()).encode()).hexdigest()[:8]
        counts = {"classes": classes_id, "detections": detections if window.listened_s else None}
        self._counts = OutgoingMessage(_counts_topic(setup.sensor), msgspec.json.encode(counts))
        new = [
            entry
            for entry in setup.targets
            if (setup.id, entry.name) not in self._announced
            and (window.v == 1 or targets[entry.name] in detections)
        ]
        if new:
            self._announced |= {(setup.id, entry.name) for entry in new}
            self._counts_due_s = now_s + _SUBSCRIBE_DELAY_S
        return [self._entity(setup, entry, targets[entry.name], classes_id) for entry in new]

    def _entity(self, setup: Setup, entry: SetupClass, slug: str, classes_id: str) -> OutgoingMessage:
        device = f"tinamou_{setup.sensor}"
        scored = f"value_json.classes == '{classes_id}' and value_json.detections is not none"
        entity = {
            "name": entry.common_name or entry.name,
            "unique_id": f"{device}_{slug}",
            "state_topic": _counts_topic(setup.sensor),
            "value_template": f"{{{{ value_json.detections.get('{slug}', 0) if {scored} else None }}}}",
            "json_attributes_topic": self._mqtt.topic(setup.sensor, f"class/{slug}"),
            "state_class": "measurement",
            "unit_of_measurement": "detections",
            "expire_after": 2 * setup.window_s + 60,
            "availability_topic": self._mqtt.topic(setup.sensor, "status"),
            "availability_template": "{{ value_json.state }}",
            "device": {"identifiers": [device], "name": setup.sensor, "model": "Tinamou"},
        }
        return OutgoingMessage(
            f"homeassistant/sensor/{device}/{slug}/config", msgspec.json.encode(entity), retain=True
        )


def _counts_topic(sensor: str) -> str:
    return f"homeassistant/sensor/tinamou_{sensor}/state"
