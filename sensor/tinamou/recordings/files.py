"""Recordings on disk: finding them, and streaming them as segments of the sound that an editor plays.

Training and evaluation read recordings here, because labels are made in an editor. See also `true_time.py`.
"""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import soxr

from tinamou.audio.segments import RATE_HZ, SEGMENT_S, Floats, Gap, Segment, SegmentCutter
from tinamou.errors import UsageError
from tinamou.recordings.decoder import RecordingError as RecordingError
from tinamou.recordings.decoder import SoundBlock, read_blocks, read_header

log = logging.getLogger(__name__)

# The decoder cannot read Wildlife Acoustics' .w4v and .wac. They are listed so that each is named as skipped.
RECORDING_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in """
    wav wave bwf rf64 w64 flac ogg oga opus mp3 mp2 m4a m4b aac aif aiff aifc caf au wma wv ape amr mka
    3gp 3ga mp4 m4v mov mkv webm avi w4v wac
    """.split()  # noqa: SIM905
)
_NOT_SOUND = frozenset(
    f".{suffix}"
    for suffix in """
    txt csv tsv json xml yaml yml md log ini cfg html pdf doc docx xls xlsx ods jpg jpeg png gif svg heic
    gpx kml db sqlite tflite npz py r tinamou-resume tinamou-resume-wal
    """.split()  # noqa: SIM905
)
_NOT_SOUND_NAMES = frozenset({"license", "licence", "readme"})
_SYSTEM_FOLDERS = frozenset({"lost+found", "System Volume Information", "$RECYCLE.BIN"})


def find_recordings(paths: Iterable[Path]) -> list[Path]:
    """The given files, and the recordings under the given folders in order of name. None is listed twice.

    A folder that cannot be read is listed, so that opening it reports the error. Any other file that may
    be sound is named in the log.
    """
    found: dict[str, Path] = {}
    for path in paths:
        files, unreadable = visible_files(path) if path.is_dir() else ([], [path])
        for other in sorted(filter(may_be_sound, files)):
            log.warning(
                "%s is passed over, as it is not named like a recording. If it is one, rename it.", other
            )
        inside = sorted([*filter(is_recording, files), *unreadable])
        if not inside:
            raise UsageError(f"{path} holds no WAV, FLAC, MP3 or other recording. Check the folder.")
        for recording in inside:
            found.setdefault(os.path.realpath(recording), recording)
    return list(found.values())


def visible_files(root: Path) -> tuple[list[Path], list[Path]]:
    """The visible files under `root`, through links, and the folders that cannot be read."""
    found: list[Path] = []
    faults: list[OSError] = []
    seen = set()
    for folder, below, names in os.walk(root, onerror=faults.append, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            below.clear()
            continue
        seen.add(real)
        below[:] = sorted(name for name in below if not name.startswith(".") and name not in _SYSTEM_FOLDERS)
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return found, [Path(fault.filename) for fault in faults]


def may_be_sound(path: Path) -> bool:
    is_known = path.suffix.lower() in RECORDING_SUFFIXES | _NOT_SOUND
    return not is_known and path.name.lower() not in _NOT_SOUND_NAMES


def is_recording(path: Path) -> bool:
    # macOS leaves a hidden '._name.wav' beside each file on a card.
    return path.suffix.lower() in RECORDING_SUFFIXES and not path.name.startswith(".") and not path.is_dir()


def duration_s(path: Path) -> float:
    """The length as played. A file is decoded only if its header cannot be relied on."""
    if (header := read_header(path)).exact:
        return header.length_s
    return round(max(item.end_s for item in read_blocks(path) if isinstance(item, SoundBlock)), 9)


def read_segments(path: Path, channel: int = 1) -> Iterator[Segment]:
    """Stream one channel, counted from 1, at 48 kHz, in segments that start every 10 s.

    The last segment may be short. A damaged stretch is logged, and read as silence if sound follows it.
    """
    segmenter, silence_s, damage = Segmenter(0), 0.0, []
    for item in read_blocks(path, channel):
        if isinstance(item, Gap):
            silence_s += item.length_s
            damage.append(item)
            continue
        while (count := min(round(silence_s * item.rate_hz), item.rate_hz)) > 0:
            yield from segmenter.add(np.zeros(count, np.float32), item.rate_hz)
            silence_s -= count / item.rate_hz
        yield from segmenter.add(item.samples[channel - 1], item.rate_hz)
    yield from segmenter.finish()
    if damage:
        lost_s = sum(gap.length_s for gap in damage)
        log.warning("%s is damaged or cut at %.1f s, and %.1f s are lost.", path, damage[0].start_s, lost_s)


def read_excerpt(path: Path, channel: int, start_s: float, length_s: float) -> tuple[Floats, int]:
    """Part of one channel at the file's own rate, and that rate. It is short where the file has less.

    A damaged stretch is silence, so that the sound after it keeps its place.
    """
    header, samples = read_header(path), np.zeros(0, np.float32)
    rate_hz = header.rate_hz
    for block in read_blocks(path, channel, from_s=min(start_s, header.length_s) - 1):
        if block.start_s >= start_s + length_s:
            break
        if isinstance(block, SoundBlock) and block.end_s > start_s:
            first, last = (round((at_s - block.start_s) * rate_hz) for at_s in (start_s, start_s + length_s))
            silence = np.zeros(max(0, -first - len(samples)), np.float32)
            samples = np.concatenate([samples, silence, block.samples[channel - 1, max(0, first) : last]])
    return samples, rate_hz


class Segmenter:
    """Turns an unbroken stretch of samples, at any rate, into segments at 48 kHz."""

    def __init__(self, start_s: float) -> None:
        self._start_s, self._rate_hz = start_s, RATE_HZ
        self._resampler: soxr.ResampleStream | None = None
        self._cutter = SegmentCutter()

    def add(self, samples: Floats, rate_hz: int) -> Iterator[Segment]:
        if rate_hz != self._rate_hz:
            yield from self._flush_resampler()
            self._rate_hz = rate_hz
            self._resampler = None if rate_hz == RATE_HZ else soxr.ResampleStream(rate_hz, RATE_HZ, 1)
        yield from self._segments(self._resampler.resample_chunk(samples) if self._resampler else samples)

    def finish(self) -> Iterator[Segment]:
        yield from self._flush_resampler()
        if self._cutter.buffered:
            yield Segment(self._start_s, self._cutter.flush())

    def _flush_resampler(self) -> Iterator[Segment]:
        if self._resampler:
            yield from self._segments(self._resampler.resample_chunk(np.zeros(0, np.float32), last=True))

    def _segments(self, samples: Floats) -> Iterator[Segment]:
        for whole in self._cutter.add(samples):
            yield Segment(self._start_s, whole)
            self._start_s += SEGMENT_S
