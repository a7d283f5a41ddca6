"""Damaged and cut recordings. A label says nothing about sound that is lost."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tinamou.audio.segments import Gap
from tinamou.recordings.decoder import read_blocks, read_header
from tinamou.recordings.true_time import GAP_CAUSES
from tinamou_tools.labels.model import IGNORED, Event, LabelledRecording
from tinamou_tools.tables.errors import FileProblem


def find_damage(path: Path) -> tuple[float, list[Gap]]:
    """Where the sound ends, and the stretches that are lost. An uncompressed WAV need not be decoded."""
    header = read_header(path)
    if header.exact and header.wav.chunks:
        cut = Gap(header.length_s, header.promised_s, "cut")
        return header.length_s, [cut] if cut.length_s > 0 else []
    end_s, gaps = 0.0, []
    for item in read_blocks(path):
        if isinstance(item, Gap):
            gaps.append(item)
        else:
            end_s = item.end_s
    return round(end_s, 9), gaps


def without_damage(recording: LabelledRecording, end_s: float, gaps: Sequence[Gap]) -> LabelledRecording:
    """End the recording at `end_s`. Damage before that becomes unchecked, with each event that it touches."""
    inside = [gap for gap in gaps if gap.end_s < end_s and gap.length_s and recording.timed]
    events = [replace(e, end_s=min(e.end_s, end_s)) for e in recording.events if e.start_s < end_s]
    whole = [e for e in events if not any(_overlap(e, gap) for gap in inside)]
    lost = {(gap.start_s, gap.end_s) for gap in inside}
    lost |= {(e.start_s, e.end_s) for e in events if any(_overlap(e, gap) for gap in inside)}
    unchecked = {(start_s, min(stop_s, end_s)) for start_s, stop_s in recording.unchecked if start_s < end_s}
    return replace(
        recording,
        duration_s=end_s,
        events=tuple(sorted([*whole, *(Event(*span, IGNORED) for span in lost)], key=lambda e: e.start_s)),
        unchecked=tuple(sorted(unchecked | lost)),
    )


def damage_problem(path: Path, recordings: Sequence[LabelledRecording], gaps: Sequence[Gap]) -> FileProblem:
    events = [event for one in recordings if one.timed for event in one.events if event.label != IGNORED]
    touched = sum(any(_overlap(event, gap) for gap in gaps) for event in events)
    text = (
        f"{sum(gap.length_s for gap in gaps):.1f} s of sound are lost, first at {gaps[0].start_s:.1f} s: "
        f"{GAP_CAUSES[gaps[0].reason]}. {touched} labelled event(s) lie in the lost time, which is not used. "
        "Copy the file again if you can."
    )
    return FileProblem(path, None, text)


def _overlap(event: Event, gap: Gap) -> bool:
    return event.start_s < gap.end_s and event.end_s > gap.start_s
