"""Which seconds of overlapping windows count. No I/O.

- Live windows of one boot overlap after the sensor was restored from a copy. The one that listened more
  counts. Time that is missed as 'stopped' does not count if another window covers the same seconds.
- Live windows of two boards overlap when a card was cloned. Those of the board that the station met later are
  kept apart.
- A replayed window loses, class by class, the seconds that a better window has at the same site or from the
  same recording. Live is better than replayed, and a later replay is better than an earlier one. The first
  release did not say which seconds a window holds, so its windows count whole or not at all.

The rules look only at windows that start within `LONGEST_WINDOW_S` of each other, so the totals of one hour
agree with an export of everything.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from tinamou.audio.segments import SEGMENT_S
from tinamou.report.messages import ClassScores, Scores

ANY_CLASS = ""  # a label that every window has, so that it counts all time that was listened to
LONGEST_WINDOW_S = 3600  # only a window that has not listened can be longer
_SLACK_S = 9  # less than a segment: a drifting recorder's files overlap by that, and must not cost a window
_ROUNDING_S = 1.0

TimeSpan = tuple[float, float]  # in Unix seconds
_ALL_TIME = [(-math.inf, math.inf)]


@dataclass(frozen=True)
class WindowShare:
    """What a window adds to some classes. One of `labels` that is not in `classes` had no detection.

    If `trimmed`, only some of the window's seconds count, and only `detections` and `segments` are right.
    """

    labels: frozenset[str]
    listened_s: float
    classes: Mapping[str, ClassScores]
    trimmed: bool = False


@dataclass(eq=False)
class TimedWindow:
    """A window with a true time. `labels` has `ANY_CLASS` and the classes that it was scored for."""

    window: Scores
    start_s: int
    labels: frozenset[str]
    received_s: float
    seq_reused: bool
    site: str
    board_order: int  # 0 if the board is unknown; otherwise lower for a board that the station met earlier
    _lost: list[tuple[frozenset[str], list[TimeSpan]]] = field(default_factory=list)
    _beside_other_board: list[TimeSpan] = field(default_factory=list)
    _accounted_for: list[TimeSpan] = field(default_factory=list)

    @property
    def on_second_board(self) -> bool:
        if not self._beside_other_board:
            return False
        return _length_s(_subtract(self._running, self._beside_other_board)) < _length_s(self._running) / 2

    @cached_property
    def shares(self) -> list[WindowShare]:
        """What counts of this window. Each label is in one share at most."""
        window = self.window
        if self._accounted_for and not (window.listened_s or self.missed_s):
            return []
        lost_by_labels: dict[frozenset[str], list[TimeSpan]] = {self.labels: []}
        for labels, spans in self._lost:
            split = [
                pair
                for own, lost in lost_by_labels.items()
                for pair in ((own & labels, lost + spans), (own - labels, lost))
            ]
            lost_by_labels = {own: lost for own, lost in split if own}
        shares = (self._share(labels, lost) for labels, lost in lost_by_labels.items())
        return [share for share in shares if share]

    @property
    def missed_s(self) -> dict[str, float]:
        """The window's missed seconds, without the 'stopped' time that other windows account for."""
        missed_s = dict(self.window.missed_s)
        if self._accounted_for:
            missed_s["stopped"] = round(_length_s(_subtract(self._stopped, self._accounted_for)), 1)
            if missed_s["stopped"] < _ROUNDING_S:
                del missed_s["stopped"]
        return missed_s

    @cached_property
    def end_s(self) -> float:
        """A segment belongs whole to the window in which it starts, so sound can go on past the window."""
        parts = self.window.recordings
        return self.start_s + max([self.window.length_s, *(part.at_s + part.length_s for part in parts)])

    def compare(self, earlier: "TimedWindow") -> None:
        """Record in both windows which of their seconds count for the other one instead."""
        worse, better = sorted((self, earlier), key=lambda one: one._rank)
        near = self.start_s - earlier.start_s < LONGEST_WINDOW_S
        if worse.window.clock == "file":
            if near and worse._repeats_sound_of(better):
                worse._lost.append((better.labels, better._sound if worse.window.recordings else _ALL_TIME))
        elif worse.window.boot == better.window.boot:
            worse._account_for_stop([*better._stopped, *better._running])
            better._account_for_stop(worse._running)
            if near and _overlap_much(worse._running, better._running):
                worse._lost.append((worse.labels, _ALL_TIME))
        elif near and not self._shares_board_with(earlier):
            first, second = sorted((self, earlier), key=lambda one: one._board_rank)
            second._beside_other_board += first._running

    @property
    def _stopped(self) -> list[TimeSpan]:
        """A daemon notes how long it was stopped as it starts, so that time opens a live window."""
        stopped_s = min(self.window.missed_s.get("stopped", 0), self.window.length_s)
        return [(self.start_s, self.start_s + stopped_s)] if self.window.clock != "file" else []

    @cached_property
    def _running(self) -> list[TimeSpan]:
        return _subtract([(self.start_s, self.start_s + self.window.length_s)], self._stopped)

    @cached_property
    def _sound(self) -> list[TimeSpan]:
        starts = ((self.start_s + part.at_s, part.length_s) for part in self.window.recordings)
        return [(start_s, start_s + length_s) for start_s, length_s in starts] or self._running

    @property
    def _rank(self) -> tuple[object, ...]:
        window = self.window
        if window.recordings:
            return 1, window.replayed_at or self.received_s, window.stream, window.seq
        if window.clock == "file":
            return 0, window.listened_s, self.received_s, window.stream, window.seq
        return 2, window.listened_s, window.length_s, window.stream, window.seq

    @property
    def _board_rank(self) -> tuple[object, ...]:
        """In the first release a clone numbers its windows from 1, so the original has the higher `seq`."""
        return self.board_order, -self.window.seq, self.window.boot

    def _shares_board_with(self, other: "TimedWindow") -> bool:
        """Boots of one board overlap only through a wrong clock, and then both have really listened."""
        if self.board_order or other.board_order:
            return self.board_order == other.board_order
        return self.window.stream == other.window.stream and not (self.seq_reused or other.seq_reused)

    def _repeats_sound_of(self, better: "TimedWindow") -> bool:
        own, other = self.window, better.window
        if own.listened_s and not other.listened_s:
            return False
        recordings = {part.id for part in own.recordings} & {part.id for part in other.recordings}
        same_place = bool(recordings) or own.boot == other.boot or self.site == better.site
        return same_place and (bool(own.recordings) or _overlap_much(self._sound, better._sound))

    def _account_for_stop(self, spans: list[TimeSpan]) -> None:
        if _shared_s(self._stopped, spans):
            self._accounted_for += spans

    def _share(self, labels: frozenset[str], lost: list[TimeSpan]) -> WindowShare | None:
        window = self.window
        classes = {label: scores for label, scores in window.classes.items() if label in labels}
        if not lost:
            return WindowShare(labels, window.listened_s, classes)
        whole_s, kept_s = _length_s(self._sound), _length_s(_subtract(self._sound, lost))
        if kept_s <= min(_ROUNDING_S, whole_s / 2):
            return None
        if whole_s - kept_s < _ROUNDING_S:
            return WindowShare(labels, window.listened_s, classes)
        trimmed = {label: self._trim(scores, lost) for label, scores in classes.items()}
        return WindowShare(labels, round(window.listened_s * kept_s / whole_s, 1), trimmed, trimmed=True)

    def _trim(self, scores: ClassScores, lost: list[TimeSpan]) -> ClassScores:
        """A segment stays if most of its sound does. The detections are the segments that scored highest."""
        kept, detections = [], 0
        for place, (at_s, score) in enumerate(sorted(scores.segments, key=lambda segment: -segment[1])):
            span: list[TimeSpan] = [(self.start_s + at_s, self.start_s + at_s + SEGMENT_S)]
            sound = _subtract(span, _subtract(span, self._sound))
            if _shared_s(sound, lost) < _length_s(sound) / 2:
                kept.append((at_s, score))
                detections += place < scores.detections
        return replace(scores, detections=detections, segments=tuple(sorted(kept)))


def resolve_overlaps(windows: Iterable[TimedWindow]) -> Iterator[TimedWindow]:
    """Takes windows in order of their start, and yields each once it is compared with all it overlaps."""
    waiting: deque[TimedWindow] = deque()
    unfinished: list[TimedWindow] = []
    for one in windows:
        unfinished = [other for other in unfinished if other.end_s > one.start_s]
        while waiting and not (unfinished and waiting[0] is unfinished[0]):
            yield waiting.popleft()
        for other in unfinished:
            one.compare(other)
        waiting.append(one)
        unfinished.append(one)
    yield from waiting


def _subtract(spans: list[TimeSpan], cuts: list[TimeSpan]) -> list[TimeSpan]:
    for cut_from_s, cut_to_s in cuts:
        pieces = (
            piece
            for from_s, to_s in spans
            for piece in ((from_s, min(to_s, cut_from_s)), (max(from_s, cut_to_s), to_s))
        )
        spans = [(from_s, to_s) for from_s, to_s in pieces if from_s < to_s]
    return spans


def _length_s(spans: list[TimeSpan]) -> float:
    return sum(to_s - from_s for from_s, to_s in spans)


def _shared_s(spans: list[TimeSpan], others: list[TimeSpan]) -> float:
    return _length_s(spans) - _length_s(_subtract(spans, others))


def _overlap_much(spans: list[TimeSpan], others: list[TimeSpan]) -> bool:
    return _shared_s(spans, others) > min(_SLACK_S, _length_s(spans) / 2)
