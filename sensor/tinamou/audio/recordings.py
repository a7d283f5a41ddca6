"""Recordings on disk, found and streamed as segments."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from tinamou.audio.segments import RATE_HZ, SEGMENT_S, Cutter, Floats, Segment
from tinamou.errors import TinamouError, UsageError

SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".mp3"})
_BLOCK_FRAMES = 65_536
_LEAST_RATE_HZ = 100  # below it lies only a damaged header, which would stretch a small file over days
_LOUDEST = 2.0**32  # a float file may hold unscaled 32-bit integers; far more would overflow the spectrum
_TAG_BYTES = 8192  # what headers and tags may take
_UNKNOWN_FRAMES = 2**63 - 1
_SYSTEM_FOLDERS = frozenset({"lost+found", "System Volume Information", "$RECYCLE.BIN"})


class RecordingError(TinamouError):
    """One recording cannot be read. Others may be fine."""


class _InOrder(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after each read of a seekable file, and a seek makes the MP3 decoder drop sound."""

    def seekable(self) -> bool:
        return False


def find_recordings(paths: Iterable[Path]) -> list[Path]:
    """Named files as they are, and the recordings under named folders in name order, each once."""
    found: dict[str, Path] = {}
    for path in paths:
        inside = sorted(_walk(path)) if path.is_dir() else [path]
        if not inside:
            raise UsageError(f"{path} holds no WAV, FLAC, Ogg or MP3 file. Check the folder.")
        for recording in inside:
            found.setdefault(os.path.realpath(recording), recording)
    return list(found.values())


def _walk(root: Path) -> list[Path]:
    """Follows links, and passes over hidden folders. One that cannot be read is listed, so it gets named."""
    found: list[Path] = []
    faults: list[OSError] = []
    seen = set()
    for folder, below, names in os.walk(root, onerror=faults.append, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            below.clear()
            continue
        seen.add(real)
        below[:] = sorted(name for name in below if not name.startswith(".") and name not in _SYSTEM_FOLDERS)
        found += filter(is_recording, (Path(folder, name) for name in names))
    return found + [Path(fault.filename) for fault in faults]


def is_recording(path: Path) -> bool:
    # macOS leaves a hidden '._name.wav' beside each file on a card.
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and not path.is_dir()


@contextmanager
def open_recording(path: Path, in_order: bool = False) -> Iterator[soundfile.SoundFile]:
    """Any failure to open or decode, inside the block too, becomes a `RecordingError`."""
    kind = _InOrder if in_order else soundfile.SoundFile
    try:
        with path.open("rb", buffering=0) as raw:
            # On Windows, libsndfile may have another C runtime than Python, and so other descriptors.
            source = raw if sys.platform == "win32" else os.dup(raw.fileno())
            with kind(source) as file:
                yield file
    except OSError as fault:
        raise RecordingError(f"{path}: {fault.strerror}. Check the path and its permissions.") from None
    except soundfile.LibsndfileError as fault:
        raise RecordingError(
            f"{path} cannot be read as audio ({fault.error_string.rstrip('.')}). "
            "Copy it again, or convert it to WAV or FLAC."
        ) from None


def duration_s(path: Path) -> float:
    with open_recording(path) as file:
        if file.frames != _UNKNOWN_FRAMES:
            return float(file.frames / file.samplerate)
    return sum(len(block) for block in _blocks(path, 1)) / RATE_HZ  # a FLAC file that was written as a stream


def read_segments(path: Path, channel: int = 1) -> Iterator[Segment]:
    """Stream one channel, counted from 1, at 48 kHz. The last segment may be short."""
    cutter, start_s = Cutter(), 0
    for block in _blocks(path, channel):
        for samples in cutter.add(block):
            yield Segment(start_s, samples)
            start_s += SEGMENT_S
    if cutter.held:
        yield Segment(start_s, cutter.flush())
    elif not start_s and path.stat().st_size > _TAG_BYTES:
        raise RecordingError(
            f"{path} has an unfinished header, as after a power cut, but its sound may be there. "
            "Mend it with: sox --ignore-length IN.wav OUT.wav"
        )
    elif not start_s:
        raise RecordingError(f"{path} holds no sound. Remove it, or copy it again.")


def _bytes_read(file: soundfile.SoundFile) -> int:
    return os.lseek(file.name if isinstance(file.name, int) else file.name.fileno(), 0, os.SEEK_CUR)


def _blocks(path: Path, channel: int) -> Iterator[Floats]:
    with open_recording(path, in_order=True) as file:
        if file.samplerate < _LEAST_RATE_HZ:
            raise RecordingError(f"{path} claims a rate of {file.samplerate} Hz. Copy it again.")
        if not 1 <= channel <= file.channels:
            raise RecordingError(f"{path} has {file.channels} channel(s), so there is no channel {channel}.")
        resampler = None if file.samplerate == RATE_HZ else soxr.ResampleStream(file.samplerate, RATE_HZ, 1)
        while True:
            frames = file.read(min(file.samplerate, _BLOCK_FRAMES), "float32", always_2d=True)
            block = np.ascontiguousarray(frames[:, channel - 1])
            if not (np.abs(block) <= _LOUDEST).all():
                raise RecordingError(
                    f"{path} holds samples that are not numbers, or absurd. Export it again."
                )
            yield resampler.resample_chunk(block, last=not len(block)) if resampler else block
            if not len(block):
                break
        # libsndfile silently stops at an MP3's stated or guessed length, even where more sound follows.
        if file.format == "MP3" and path.stat().st_size - _bytes_read(file) > _TAG_BYTES:
            raise RecordingError(f"{path} is longer than its header says. Convert it to WAV or FLAC.")
