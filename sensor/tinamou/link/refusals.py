"""What the broker will not take, and when to try again. No I/O.

    refused for its topic    the topic is held, then tried with one message, so a bad ACL costs little data
    refused for itself       the message is passed over
    too large                it is passed over. Some brokers state their limit; others only hang up, so
                             after a loss messages go singly, and three hang-ups on one topic give the limit

Whatever is held or passed over stays where it was, and is tried again after a wait that doubles.
"""

import math
from collections.abc import Sequence

from tinamou.link.outgoing import OutgoingMessage

_FOR_THE_TOPIC = {135, 144, 151}  # not authorised, topic name invalid, quota exceeded
_STRIKES = 3
_FIRST_WAIT_S = 1.0
_MOST_TOPIC_WAIT_S = 60.0
_MOST_MESSAGE_WAIT_S = 3600.0
_GUESS_LIFE_S = 900.0


class BrokerRefusals:
    def __init__(self) -> None:
        self.held: set[str] = set()
        self.refusals: dict[str, str] = {}  # by topic, until one of its messages is taken
        # By topic: why, and the last such window.
        self._passed_over: dict[str, tuple[str, tuple[str, int]]] = {}
        self.singly = False
        self.suspecting = False  # the last loss may have been one message's doing
        self._stated_bytes = self._guessed_bytes = math.inf
        self._guess_ends_s = self._retry_s = math.inf
        self._wait_s = _FIRST_WAIT_S
        self._strikes: dict[str, int] = {}
        self._too_large = False

    @property
    def most_bytes(self) -> float:
        return min(self._stated_bytes, self._guessed_bytes)

    def connected(self, stated_bytes: int | None) -> None:
        self._stated_bytes, self._too_large = stated_bytes or math.inf, False
        self._passed_over.clear()
        self.held.clear()

    def admits(self, parcel: OutgoingMessage) -> bool:
        fits = parcel.packet_bytes <= self.most_bytes
        self._too_large |= not fits
        return fits and parcel.topic not in self.held

    def taken(self, parcel: OutgoingMessage) -> None:
        self._strikes.pop(parcel.topic, None)
        self.refusals.pop(parcel.topic, None)
        passed_over = self._passed_over.get(parcel.topic)
        if passed_over and passed_over[1] in ((window.stream, window.seq) for window in parcel.windows):
            del self._passed_over[parcel.topic]
        if not (self.refusals or self._passed_over):
            self._wait_s = _FIRST_WAIT_S
        if parcel.windows:
            self.singly = False

    def refused(self, parcel: OutgoingMessage, code: int, reason: str, now_s: float) -> None:
        if whole_topic := code in _FOR_THE_TOPIC or not parcel.windows:
            self.refusals[parcel.topic] = reason
            self.held.add(parcel.topic)
        else:
            self._passed_over[parcel.topic] = reason, (parcel.windows[-1].stream, parcel.windows[-1].seq)
        wait_s = min(self._wait_s, _MOST_TOPIC_WAIT_S if whole_topic else _MOST_MESSAGE_WAIT_S)
        self._retry_s = min(self._retry_s, now_s + wait_s)

    def lost(self, in_flight: Sequence[OutgoingMessage], now_s: float) -> None:
        """The connection broke with these unanswered."""
        self.suspecting = len(in_flight) == 1
        if not in_flight:  # perhaps a restart with other settings
            self._guessed_bytes = self._guess_ends_s = math.inf
            return
        self.singly = True
        if self.suspecting:
            strikes = self._strikes[in_flight[0].topic] = self._strikes.get(in_flight[0].topic, 0) + 1
            if strikes >= _STRIKES or self._guessed_bytes < math.inf:
                self._guessed_bytes, self._guess_ends_s = in_flight[0].packet_bytes - 1, now_s + _GUESS_LIFE_S
                self._strikes.clear()

    def retry_due(self, now_s: float) -> bool:
        """True once, when it is time to try everything again."""
        if now_s >= self._guess_ends_s:
            self._guessed_bytes = self._guess_ends_s = math.inf
            self._too_large = False
        elif now_s >= self._retry_s:
            self._wait_s = min(2 * self._wait_s, _MOST_MESSAGE_WAIT_S)
        else:
            return False
        self._retry_s = math.inf
        self.held.clear()
        return True

    def problems(self) -> list[str]:
        problems = []
        # Copies, because the worker's thread asks.
        reasons = {topic: reason for topic, (reason, _) in self._passed_over.copy().items()} | self.refusals
        if refusals := sorted(reasons.items()):
            topics = ", ".join(topic for topic, _ in refusals[:3]) + (" and more" if refusals[3:] else "")
            problems.append(
                f"The broker refuses {topics} ({refusals[0][1]}). "
                "The messages are kept. Check its access rules."
            )
        if self._too_large:
            problems.append("Some messages are too large for the broker, and are kept. Raise its size limit.")
        return problems
