"""Requests to send windows again, and the pace at which they are met. No I/O.

Anyone who can write to `resend` spends this sensor's power and data, so the list and the rate are bounded.
What does not fit is dropped; a station asks again for what it still lacks.
"""

from collections.abc import Iterable

import msgspec

from tinamou.report.messages import Resend

MOST_REQUEST_BYTES = 65_536
MOST_RANGES = 2000
WINDOWS_PER_S = 100
_WINDOWS_PER_SETUP = 100  # what a setup takes from the allowance
_DAY_S = 86_400


def parse_request(payload: bytes) -> Resend | None:
    try:
        return msgspec.json.decode(payload, type=Resend) if len(payload) <= MOST_REQUEST_BYTES else None
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


class Resends:
    def __init__(self, windows_per_day: int) -> None:
        self._per_day = self._left = windows_per_day
        self._ranges: list[tuple[str, int, int]] = []  # in order, and not overlapping
        self._day_ends_s = self._next_s = 0.0

    @property
    def pending(self) -> bool:
        return bool(self._ranges and self._left)

    @property
    def ranges(self) -> list[tuple[str, int, int]]:
        """What is still to be sent, each with its stream."""
        return list(self._ranges)

    def allows_setup(self, now_s: float) -> bool:
        """If so, the setup is counted against the day's allowance."""
        self._renew_allowance(now_s)
        if allowed := self._left > 0:
            self._left = max(0, self._left - _WINDOWS_PER_SETUP)
        return allowed

    def ask(self, stream: str, ranges: Iterable[tuple[int, int]]) -> None:
        merged: list[tuple[str, int, int]] = []
        asked = [(stream, first, last) for first, last in ranges if first <= last]
        for name, first, last in sorted(self._ranges + asked):
            if merged and merged[-1][0] == name and first <= merged[-1][2] + 1:
                merged[-1] = name, merged[-1][1], max(last, merged[-1][2])
            else:
                merged.append((name, first, last))
        self._ranges = merged[:MOST_RANGES]

    def due(self, now_s: float, limit: int) -> tuple[str, int, int, int] | None:
        """The stream, first and last `seq`, and how many windows of them may go now."""
        self._renew_allowance(now_s)
        return (*self._ranges[0], min(limit, self._left)) if self.pending and now_s >= self._next_s else None

    def met(self, count: int, up_to: int, now_s: float) -> None:
        """`count` windows were found in the range that was due, which is now dealt with as far as `up_to`."""
        stream, _, last = self._ranges[0]
        self._ranges[:1] = [(stream, up_to + 1, last)] if up_to < last else []
        self._left -= count
        self._next_s = max(self._next_s, now_s - 1) + count / WINDOWS_PER_S

    def _renew_allowance(self, now_s: float) -> None:
        if now_s >= self._day_ends_s:
            self._left, self._day_ends_s = self._per_day, now_s + _DAY_S
