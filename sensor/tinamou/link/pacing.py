"""Slowing down for a broker that limits how many messages a client may publish in a second. No I/O.

Such a broker answers the excess with "quota exceeded". Messages go at full speed until that happens, and at a
steady pace for the rest of the connection. A message that was answered so is sent again. Only if that fails
several times is the refusal passed on, since it is then about some other quota.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

QUOTA_EXCEEDED = 151
MESSAGES_PER_S = 8  # EMQX Serverless allows 10, and a network bunches messages up
_PAUSE_S = 1.0
_MAX_TRIES = 4


@dataclass
class PendingPublish:
    number: int
    arguments: tuple[Any, ...]  # of paho's `publish`
    tries: int = 0


class RateLimiter:
    def __init__(self) -> None:
        self._waiting: deque[PendingPublish] = deque()
        self._gap_s, self._next_s = 0.0, -math.inf

    def add(self, pending: PendingPublish) -> None:
        self._waiting.append(pending)

    def wait_s(self, now_s: float) -> float:
        """How long it is until `take` gives a message."""
        return max(0.0, self._next_s - now_s) if self._waiting else math.inf

    def take(self, now_s: float) -> PendingPublish | None:
        if self.wait_s(now_s):
            return None
        self._next_s = now_s + self._gap_s
        pending = self._waiting.popleft()
        pending.tries += 1
        return pending

    def should_retry(self, pending: PendingPublish, code: int, now_s: float) -> bool:
        """Whether the answer only means that the message must go again later. If so, it is queued."""
        if code != QUOTA_EXCEEDED or pending.tries >= _MAX_TRIES:
            return False
        self._gap_s, self._next_s = 1 / MESSAGES_PER_S, now_s + _PAUSE_S
        self._waiting = deque(sorted([*self._waiting, pending], key=lambda waiting: waiting.number))
        return True
