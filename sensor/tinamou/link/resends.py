"""Requests to send windows again, and the pace at which they are met. No I/O.

Anyone who can write to `resend` spends this sensor's power and data, so the queue and the rate are bounded.
A range that does not fit is dropped, and a station asks again for what it still lacks.
"""

from collections.abc import Iterable

import msgspec

from tinamou.report.messages import Resend

MAX_REQUEST_BYTES = 65_536
MAX_RANGES = 2000
WINDOWS_PER_S = 100
_WINDOWS_PER_SETUP = 100  # what a setup takes from the allowance
_DAY_S = 86_400


def parse_request(payload: bytes) -> Resend | None:
    try:
        return msgspec.json.decode(payload, type=Resend) if len(payload) <= MAX_REQUEST_BYTES else None
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


class ResendQueue:
    def __init__(self, windows_per_day: int) -> None:
        self._windows_per_day = self._windows_left = windows_per_day
        self.ranges: list[tuple[str, int, int]] = []  # stream, first and last; sorted, and not overlapping
        self._day_ends_s = self._next_s = 0.0

    @property
    def pending(self) -> bool:
        return bool(self.ranges and self._windows_left)

    def allows_setup(self, now_s: float) -> bool:
        """Whether the day's allowance has room for a setup, which is then counted against it."""
        self._renew_allowance(now_s)
        if allowed := self._windows_left > 0:
            self._windows_left = max(0, self._windows_left - _WINDOWS_PER_SETUP)
        return allowed

    def add(self, ranges: Iterable[tuple[str, int, int]]) -> None:
        merged: list[tuple[str, int, int]] = []
        asked = [(stream, first, last) for stream, first, last in ranges if first <= last]
        for stream, first, last in sorted(self.ranges + asked):
            if merged and merged[-1][0] == stream and first <= merged[-1][2] + 1:
                merged[-1] = stream, merged[-1][1], max(last, merged[-1][2])
            else:
                merged.append((stream, first, last))
        self.ranges = merged[:MAX_RANGES]

    def next_range(self, now_s: float, limit: int) -> tuple[str, int, int, int] | None:
        """The stream, first and last `seq`, and how many windows of them may go now."""
        self._renew_allowance(now_s)
        if not self.pending or now_s < self._next_s:
            return None
        return (*self.ranges[0], min(limit, self._windows_left))

    def advance(self, count: int, up_to: int, now_s: float) -> None:
        """Note that the first range is done as far as `up_to`, and that `count` windows were found in it."""
        stream, _, last = self.ranges[0]
        self.ranges[:1] = [(stream, up_to + 1, last)] if up_to < last else []
        self._windows_left -= count
        self._next_s = max(self._next_s, now_s - 1) + count / WINDOWS_PER_S

    def _renew_allowance(self, now_s: float) -> None:
        if now_s >= self._day_ends_s:
            self._windows_left, self._day_ends_s = self._windows_per_day, now_s + _DAY_S
