"""What the broker will not take, and when to try again. No I/O.

    refused for its topic    the topic is paused, then tried with one message, which costs little data
    refused for itself       the message is skipped, and the others go on
    over the size limit      the message is not sent, and the others go on

Nothing is deleted. What was refused is tried again after a wait that doubles.

Mosquitto with `max_queued_messages 0` hangs up after each refusal. So after a lost connection, messages go
one at a time, which lets the refusal be read, and no retry is made until the other topics have had a turn.
"""

import math

from tinamou.link.outgoing import OutgoingMessage

_TOPIC_CODES = {135, 144, 151}  # not authorised, topic name invalid, quota exceeded
_FIRST_WAIT_S, _MAX_TOPIC_WAIT_S, _MAX_MESSAGE_WAIT_S = 1.0, 60.0, 3600.0
_HANG_UPS_TO_REPORT = 3  # fewer are usual on a weak network


class BrokerRefusals:
    def __init__(self) -> None:
        self.paused_topics: set[str] = set()  # until the next retry
        self.refused_topics: dict[str, str] = {}  # with the reason, until one of its messages is accepted
        self.max_packet_bytes = 0
        self.hang_ups = 0  # since the broker last answered a window, refused a message, or had answered all
        self._skipped: dict[str, tuple[str, tuple[str, int]]] = {}  # by topic: the reason and the last window
        self._retry_s, self._wait_s = math.inf, _FIRST_WAIT_S
        self._too_large = False

    def connected(self, max_packet_bytes: int) -> None:
        self.max_packet_bytes, self._too_large = max_packet_bytes, False
        self._skipped.clear()

    def may_send(self, message: OutgoingMessage) -> bool:
        fits = message.packet_bytes <= self.max_packet_bytes
        self._too_large |= not fits
        return fits and message.topic not in self.paused_topics

    def accepted(self, message: OutgoingMessage) -> None:
        self.refused_topics.pop(message.topic, None)
        skipped = self._skipped.get(message.topic)
        if skipped and skipped[1] in ((window.stream, window.seq) for window in message.windows):
            del self._skipped[message.topic]
        if not (self.refused_topics or self._skipped):
            self._wait_s = _FIRST_WAIT_S
        if message.windows:
            self.hang_ups = 0

    def refused(self, message: OutgoingMessage, code: int, reason: str, now_s: float) -> None:
        self.hang_ups = 0
        if whole_topic := code in _TOPIC_CODES or not message.windows:
            self.refused_topics[message.topic] = reason
            self.paused_topics.add(message.topic)
        else:
            self._skipped[message.topic] = reason, (message.windows[-1].stream, message.windows[-1].seq)
        wait_s = min(self._wait_s, _MAX_TOPIC_WAIT_S if whole_topic else _MAX_MESSAGE_WAIT_S)
        self._retry_s = min(self._retry_s, now_s + wait_s)

    def retry_due(self, now_s: float) -> bool:
        """True once, when it is time to try everything again."""
        if due := now_s >= self._retry_s and not self.hang_ups:
            self._retry_s, self._wait_s = math.inf, min(2 * self._wait_s, _MAX_MESSAGE_WAIT_S)
            self.paused_topics.clear()
        return due

    def problems(self) -> list[str]:
        problems = []
        # The worker's thread calls this, so it reads copies.
        reasons = {topic: reason for topic, (reason, _) in self._skipped.copy().items()} | self.refused_topics
        if refusals := sorted(reasons.items()):
            topics = ", ".join(topic for topic, _ in refusals[:3]) + (" and more" if refusals[3:] else "")
            problems.append(
                f"The broker refuses {topics} ({refusals[0][1]}). "
                "The messages are kept. Check its access rules."
            )
        if self._too_large:
            problems.append(
                f"Some messages are too large for the limit of {self.max_packet_bytes / 1000:g} kB, and are "
                "kept. Raise the broker's size limit, and mqtt.max_message_kb to match."
            )
        if self.hang_ups >= _HANG_UPS_TO_REPORT:
            problems.append(
                "The connection keeps ending before the broker answers. The messages are kept. "
                "If they may be too large for it, set mqtt.max_message_kb to its size limit."
            )
        return problems
