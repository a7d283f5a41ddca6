"""A recording on the recorder's own time line, for `analyze` and replays. It is all segments and gaps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import cast

from tinamou.audio.levels import has_signal
from tinamou.audio.segments import SEGMENT_S, Gap, GapReason, Segment
from tinamou.recordings.decoder import (
    RecordingError,
    RecordingHeader,
    SoundBlock,
    open_recording,
    read_blocks,
    read_header,
)
from tinamou.recordings.files import Segmenter, duration_s
from tinamou.recordings.triggered import expand_triggered, is_triggered

_WAMD_TIME_EXPANSION = 0x0F
_ROUNDING_S = 1e-6
_PADDING_S = 0.05
_SPANS_NAMED = 3
_WITHOUT_TIMESTAMPS = frozenset({".mp3", ".mp2", ".aac", ".amr"})

GAP_CAUSES: dict[GapReason, str] = {
    "flat": "the signal is flat",
    "untriggered": "the recorder was not triggered",
    "damaged": "the file is damaged there",
    "cut": "the file is cut short of what its header states",
}


def read_timeline(path: Path, channel: int = 1) -> Iterator[Segment | Gap]:
    """One channel, counted from 1, at 48 kHz. After a gap, the next segment starts where the sound does."""
    with open_recording(path, channel) as (header, items):
        _refuse_time_expansion(path, header)
        yield from _cut_stretches(expand_triggered(items) if is_triggered(path, header) else items, channel)


def _cut_stretches(blocks_and_gaps: Iterable[SoundBlock | Gap], channel: int) -> Iterator[Segment | Gap]:
    start_s = 0.0
    for is_sound, run in groupby(blocks_and_gaps, lambda item: isinstance(item, SoundBlock)):
        if is_sound:
            yield from _cut_stretch(cast("Iterator[SoundBlock]", run), start_s, channel)
        else:
            for gap in cast("Iterator[Gap]", run):
                start_s = gap.end_s
                yield gap


def recorded_s(path: Path, header: RecordingHeader | None = None) -> float:
    """The true length, with the stretches that a triggered recorder left out."""
    if not is_triggered(path, header := header or read_header(path)):
        return header.length_s if header.exact else duration_s(path)
    items = expand_triggered(read_blocks(path))
    return max(item.end_s for item in items if isinstance(item, SoundBlock) or item.reason != "cut")


def _refuse_time_expansion(path: Path, header: RecordingHeader) -> None:
    """Slowed sound would be scored at the wrong pitch and given the wrong times."""
    stated, true_rate = header.wav.guano("TE"), header.wav.guano("Samplerate")
    in_wamd = int.from_bytes(header.wav.wamd(_WAMD_TIME_EXPANSION)[:2], "little")
    factor = int(stated) if stated.isdecimal() and len(stated) < 6 else in_wamd
    if factor > 1 and true_rate != str(header.rate_hz):
        raise RecordingError(
            f"{path} has a time expansion of {factor}, so it plays {factor} times too slowly. "
            f"Export it without time expansion, at {factor * header.rate_hz} Hz."
        )


def _cut_stretch(blocks: Iterable[SoundBlock], start_s: float, channel: int) -> Iterator[Segment | Gap]:
    """Flatness is judged before resampling too, since that makes a steady offset ring at its ends."""
    segmenter = Segmenter(start_s)
    with_signal: defaultdict[int, set[int]] = defaultdict(set)  # the channels, by the index of a segment

    def index(at_s: float) -> int:
        return int((at_s - start_s) // SEGMENT_S)

    def segment_or_flat_gap(segment: Segment) -> Segment | Gap:
        channels = with_signal.pop(index(segment.start_s + _ROUNDING_S), set())
        if channel in channels and has_signal(segment.samples):
            return segment
        return Gap(segment.start_s, segment.end_s, "flat", min(channels - {channel}, default=None))

    for block in blocks:
        channels = {number for number, samples in enumerate(block.samples, 1) if has_signal(samples)}
        for at_s in block.start_s + _ROUNDING_S, block.end_s - _ROUNDING_S:
            with_signal[index(at_s)] |= channels
        yield from map(segment_or_flat_gap, segmenter.add(block.samples[channel - 1], block.rate_hz))
    yield from map(segment_or_flat_gap, segmenter.finish())


def merge_gaps(gaps: Iterable[Gap]) -> list[Gap]:
    """Join gaps that touch and have the same reason. An encoder's silent padding is too brief to name."""
    merged: list[Gap] = []
    for gap in gaps:
        if merged and merged[-1].reason == gap.reason and gap.start_s - merged[-1].end_s < 0.001:
            last = merged.pop()
            other_channel = last.other_channel or gap.other_channel
            gap = Gap(last.start_s, gap.end_s, gap.reason, other_channel, last.unstored_s + gap.unstored_s)
        merged.append(gap)
    return [gap for gap in merged if gap.reason != "flat" or gap.length_s >= _PADDING_S]


def describe_gaps(path: Path, gaps: Sequence[Gap]) -> list[str]:
    """One sentence for each reason."""
    lines, merged = [], merge_gaps(gaps)
    for reason, cause in GAP_CAUSES.items():
        if not (alike := [gap for gap in merged if gap.reason == reason]):
            continue
        spans = ", ".join(f"{gap.start_s:.1f} to {gap.end_s:.1f} s" for gap in alike[:_SPANS_NAMED])
        if len(alike) > _SPANS_NAMED:
            total_s = sum(gap.length_s for gap in alike)
            spans += f" and {len(alike) - _SPANS_NAMED} more, {total_s:.1f} s in all"
        other = next((gap.other_channel for gap in alike if gap.other_channel), None)
        advice = f" There is sound on channel {other}." if other else ""
        if reason == "damaged" and path.suffix.lower() in _WITHOUT_TIMESTAMPS:
            advice = " This format has no timestamps, so later times are estimates."
        lines.append(f"{path} was not listened to from {spans}: {cause}.{advice}")
    return lines
