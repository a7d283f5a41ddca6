"""Recordings as a time line for the worker, at full speed and with nothing dropped.

A recording with a start time is placed at it, as `file`. One that follows on from the one before shares its
time line, so that one-minute files fill five-minute windows. Recordings with no time lie end to end from now.

The store knows how far each recording is scored, under two keys: one for the whole file, and one for its
start. Two WAV files that start alike and differ in length are copies, of which one was cut short. A WAV's
header states its whole size, where other formats can start with nothing but a shared cover picture.
"""

import hashlib
import logging
import math
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from itertools import islice
from pathlib import Path

from tinamou.audio.recordings import RecordingError, duration_s, find_recordings, read_segments
from tinamou.audio.segments import RATE_HZ, SEGMENT_S, Missed, Segment
from tinamou.audio.start_time import start_time
from tinamou.errors import TinamouError, UsageError
from tinamou.link.publisher import Publisher
from tinamou.model.bundle import file_sha256
from tinamou.progress import progress
from tinamou.report.windows import Epoch
from tinamou.store.keeper import Keeper
from tinamou.store.store import Store
from tinamou.worker import Worker

log = logging.getLogger(__name__)

_OVERLAP_S = 1.0  # names and headers give whole seconds
_TRIAL_STEP = 60  # segments that are only read, between two chances to stop
_HEAD_BYTES = 65_536
_SLACK_S = 0.001  # resampling moves the end by a sample
_PATIENCE_S = 10  # with a broker that makes no progress


class UnfinishedError(TinamouError):
    """Running the same command again will go on from here."""

    exit_code = 75


@dataclass(frozen=True)
class Recording:
    path: Path
    start: datetime | None
    length_s: float


@dataclass(frozen=True)
class Playlist:
    recordings: list[Recording]
    unreadable: int


def plan(paths: Sequence[Path], zone: tzinfo | None) -> Playlist:
    """Look at every recording before any is scored, so that a missing time zone stops the run at once."""
    recordings, unreadable = [], 0
    for path in find_recordings(paths):
        try:
            recordings.append(Recording(path, start := _start(path, zone), duration_s(path)))
        except RecordingError as fault:
            log.error("%s", fault)
            unreadable += 1
            continue
        if start and not start.tzinfo:
            raise UsageError(
                f"{path} gives its time with no time zone. "
                "Set site.timezone in the settings, or add --timezone, such as --timezone UTC."
            )
    return Playlist(recordings, unreadable)


def _start(path: Path, zone: tzinfo | None) -> datetime | None:
    if (start := start_time(path, zone)) is None and start_time(path, None):
        raise RecordingError(
            f"{path} starts in an hour that the clocks of {zone} repeat or skip. "
            "Replay it on its own, with its offset, such as --timezone UTC+1."
        )
    return start


class Replay:
    def __init__(self, worker: Worker, keeper: Keeper, channel: int, now_utc_s: float) -> None:
        self._worker, self._keeper, self._channel = worker, keeper, channel
        # With no real boot behind it, no later sync can move this guess.
        self._untimed = Epoch(secrets.token_hex(4), round(now_utc_s), "unsynced", aligned=False)
        self._began_utc_s = round(now_utc_s, 3)
        self._epoch: Epoch | None = None
        self._end_s = self._untimed_end_s = 0.0
        self._scored = self._skipped = 0

    def run(self, playlist: Playlist, publisher: Publisher | None) -> Iterator[None]:
        """Yields often, so that the caller can report and stop. Raises unless all is scored and delivered."""
        unreadable, lost_before = playlist.unreadable, self._keeper.use(Store.lost_windows)
        with progress("Replaying", sum(recording.length_s for recording in playlist.recordings)) as advance:
            for recording in playlist.recordings:
                self._need_room(publisher)
                try:
                    yield from self._play(recording, advance)
                except RecordingError as fault:
                    log.error("%s", fault)
                    unreadable += 1
        self._worker.finish()
        self._need_room(publisher)
        log.info("Scored %d recording(s), and skipped %d as already scored.", self._scored, self._skipped)
        if publisher:
            yield from self._deliver(publisher)
        if (lost := self._keeper.use(Store.lost_windows) - lost_before) > 0:
            raise TinamouError(f"The store is full, and gave up {lost} unsent window(s). Raise store_mb.")
        if unreadable:
            raise TinamouError(f"{unreadable} recording(s) could not be replayed. They are named above.")

    def _need_room(self, publisher: Publisher | None) -> None:
        if self._keeper.unwritable and not publisher:
            raise TinamouError(
                f"{self._keeper.folder} cannot be written ({self._keeper.unwritable}), "
                "and there is no broker to take the scores. Check state_dir and the free space."
            )

    def _deliver(self, publisher: Publisher) -> Iterator[None]:
        publisher.drain()
        taken, taken_s = publisher.progress, time.monotonic()
        while time.monotonic() - taken_s < _PATIENCE_S:
            if publisher.settled and not self._keeper.use(Store.undelivered):
                return
            if publisher.progress > taken:
                taken, taken_s = publisher.progress, time.monotonic()
            time.sleep(0.05)
            yield
        if count := self._keeper.use(Store.undelivered):
            advice = f"{count} message(s) are not delivered yet. The same command sends them."
            raise UnfinishedError("\n".join([advice, *publisher.problems()[:1]]))

    def _play(self, recording: Recording, advance: Callable[[float], None]) -> Iterator[None]:
        key, head_key = self._keys(recording)
        done_s, copy_s = self._done_s(key), self._done_s(head_key)
        if done_s == math.inf or copy_s > recording.length_s + _SLACK_S:
            self._skipped += 1
            advance(recording.length_s)
            yield
            return
        if not done_s:
            # A damaged file is left out whole. Its mended copy is another file, and would double the start.
            trial = read_segments(recording.path, self._channel)
            yield from (None for _ in islice(trial, _TRIAL_STEP, None, _TRIAL_STEP))
        if copy_s < recording.length_s - _SLACK_S:
            done_s = max(done_s, copy_s)
        placed, flat_s = None, 0.0
        for segment in read_segments(recording.path, self._channel):
            if segment.end_s > done_s:
                from_s = max(segment.start_s, done_s)
                epoch, offset_s = placed = placed or self._place(recording, key, from_s)
                scored = round((from_s - segment.start_s) * RATE_HZ)
                rest = Segment(offset_s + from_s, segment.samples[scored:])
                entry = self._worker.take(rest, epoch, replayed={key: segment.end_s, head_key: segment.end_s})
                flat_s += rest.length_s * isinstance(entry, Missed)
                self._end_s = entry.end_s
                self._untimed_end_s = self._untimed_end_s if recording.start else entry.end_s
            advance(segment.length_s)
            yield
        self._worker.replayed[key] = math.inf
        self._scored += 1
        if flat_s:
            log.warning("%s has a flat signal for %.0f s, which count as missed.", recording.path, flat_s)

    def _done_s(self, key: str) -> float:
        return self._worker.replayed.get(key) or self._keeper.use(Store.replayed_s, key)

    def _keys(self, recording: Recording) -> tuple[str, str]:
        """The same sound at the same time, scored by the same models for the same sensor, in any folder."""
        setup = self._worker.setup
        when = recording.start.timestamp() if recording.start else recording.path.name
        context = when, self._channel, setup.sensor, [model.sha256 for model in setup.models]
        try:
            with recording.path.open("rb") as file:
                digest, start = file_sha256(recording.path), file.read(_HEAD_BYTES)
        except OSError as fault:
            raise RecordingError(f"{recording.path}: {fault.strerror}. Copy it again.") from None
        contents = digest, start if start.startswith(b"RIFF") else digest
        whole, head = (hashlib.sha256(repr((one, *context)).encode()).hexdigest()[:32] for one in contents)
        return whole, head

    def _place(self, recording: Recording, key: str, from_s: float) -> tuple[Epoch, float]:
        """The time line for the part from `from_s` on, and where on it the recording's own start falls."""
        if recording.start is None:
            self._epoch = self._untimed
            return self._epoch, self._untimed_end_s - from_s
        start_utc_s = recording.start.timestamp()
        if self._epoch and self._epoch.clock == "file":
            offset_s = start_utc_s - self._epoch.utc_s
            gap_s = offset_s + from_s - self._end_s
            if -min(_OVERLAP_S, recording.length_s / 10) < gap_s < SEGMENT_S:
                if gap_s > 0:
                    self._worker.take(Missed(self._end_s, self._end_s + gap_s, "stopped"), self._epoch)
                return self._epoch, offset_s
        self._epoch = Epoch(key[:8], math.floor(start_utc_s), "file", replayed_at=self._began_utc_s)
        return self._epoch, start_utc_s - self._epoch.utc_s
