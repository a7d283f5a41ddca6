"""AudioMoth's triggered recordings (`...T.WAV`), which store only the length of each quiet stretch.

The firmware writes one marker of 256 samples in place of a quiet stretch. Its first 32 samples are +1 or -1
for the bits of a count, lowest first, and the rest are 0. The stretch, marker included, lasted that many
times 256 samples. See `encodeCompressionBuffer` in AudioMoth-Firmware-Basic. Markers are found by their
content, so a file that was converted to FLAC is still read correctly.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from tinamou.audio.segments import Gap
from tinamou.recordings.decoder import RecordingHeader, SoundBlock

MARKER_SAMPLES = 256
_COUNT_BITS = 32
_ONE_16_BIT_STEP = 1 / 32768
_MARKER = b"\1" * _COUNT_BITS + b"\0" * (MARKER_SAMPLES - _COUNT_BITS)  # as `_sample_classes` gives it


def is_triggered(path: Path, header: RecordingHeader) -> bool:
    named = re.search(r"\d{6}T(?![A-Za-z0-9])", path.stem)
    described = re.search(r"AudioMoth.*(?:Amplitude threshold|Frequency trigger)", header.comment)
    return header.channels == 1 and bool(named or described)


def expand_triggered(items: Iterable[SoundBlock | Gap]) -> Iterator[SoundBlock | Gap]:
    """Blocks at their true times, with a gap wherever the recorder was not triggered."""
    for item in _expand_markers(items):
        yield from _zeros_as_gaps(item) if isinstance(item, SoundBlock) else [item]


def _zeros_as_gaps(block: SoundBlock) -> Iterator[SoundBlock | Gap]:
    """A quiet first or last buffer is stored as zeros, and so is each gap of a file that was expanded."""
    classes, at = _sample_classes(block), 0
    while (blank_at := classes.find(bytes(MARKER_SAMPLES), at)) >= 0:
        sound, rest = _split(block, blank_at - at)
        at = len(classes) - len(classes[blank_at:].lstrip(b"\0"))
        blank, block = _split(rest, at - blank_at)
        yield from _unless_empty(sound)
        yield Gap(blank.start_s, blank.end_s, "untriggered")
    yield from _unless_empty(block)


def _expand_markers(items: Iterable[SoundBlock | Gap]) -> Iterator[SoundBlock | Gap]:
    shift_s, held = 0.0, None  # the end of each block is held back, as a marker may begin there
    for item in items:
        if isinstance(item, Gap):
            yield from _unless_empty(held)
            yield replace(item, start_s=item.start_s + shift_s, end_s=item.end_s + shift_s)
            held = None
            continue
        if held:
            held = replace(held, samples=np.hstack([held.samples, item.samples]))
        else:
            held = replace(item, start_s=item.start_s + shift_s)
        while marker := _find_marker(held):
            at, count = marker
            sound, rest = _split(held, at)
            length_s, marker_s = count * MARKER_SAMPLES / held.rate_hz, MARKER_SAMPLES / held.rate_hz
            gap = Gap(sound.end_s, sound.end_s + length_s, "untriggered", unstored_s=length_s - marker_s)
            yield from _unless_empty(sound)
            yield gap
            held = SoundBlock(gap.end_s, held.rate_hz, rest.samples[:, MARKER_SAMPLES:])
            shift_s += gap.unstored_s
        sound, held = _split(held, max(0, held.samples.shape[1] - MARKER_SAMPLES))
        yield from _unless_empty(sound)
    yield from _unless_empty(held)


def _find_marker(block: SoundBlock) -> tuple[int, int] | None:
    """The position and the count of the first marker."""
    classes, at = _sample_classes(block), -1
    while (at := classes.find(_MARKER, at + 1)) >= 0:
        bits = block.samples[0, at : at + _COUNT_BITS] > 0
        if count := int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little"):
            return at, count
    return None


def _sample_classes(block: SoundBlock) -> bytes:
    """A byte for each sample: 0 for zero, 1 for one step of 16 bits either way, and 2 for anything else."""
    sizes = np.abs(block.samples[0])
    return bytes(np.where(sizes == _ONE_16_BIT_STEP, 1, 2 * (sizes != 0)).astype(np.uint8))


def _split(block: SoundBlock, at: int) -> tuple[SoundBlock, SoundBlock]:
    first = replace(block, samples=block.samples[:, :at])
    return first, SoundBlock(first.end_s, block.rate_hz, block.samples[:, at:])


def _unless_empty(block: SoundBlock | None) -> Iterator[SoundBlock]:
    if block and block.samples.size:
        yield block
