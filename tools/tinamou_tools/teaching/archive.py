"""The recordings to teach from: a sample of their segments, with whatever labels those have."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import soxr

from tinamou.audio.segments import RATE_HZ, SEGMENT_S, SEGMENT_SAMPLES, Floats
from tinamou.errors import TinamouError, UsageError
from tinamou.model.bundle import ModelClass
from tinamou.model.names import name_key
from tinamou.progress import progress
from tinamou.recordings.decoder import read_header
from tinamou.recordings.files import RecordingError, read_excerpt
from tinamou_tools.evaluation.scoring import class_columns
from tinamou_tools.labels.classes import split_birdnet_label
from tinamou_tools.labels.dataset import scan_dataset
from tinamou_tools.labels.files import read_dataset_files
from tinamou_tools.labels.groups import assign_groups
from tinamou_tools.labels.model import IGNORED, Event, LabelledRecording
from tinamou_tools.labels.options import LabelOptions

log = logging.getLogger(__name__)

SHORTEST_S = 1


@dataclass(frozen=True)
class Excerpt:
    """One segment of a recording. The times of its events count from `start_s`.

    Their labels are the teacher's names. If it is `checked`, a class that has no event is absent.
    """

    path: Path
    channel: int
    group: str
    start_s: float
    length_s: float
    events: tuple[Event, ...]
    timed: bool
    checked: bool

    @property
    def in_class_folder(self) -> bool:
        return bool(self.events) and not self.checked and not self.timed

    def read(self) -> Floats:
        """The samples at 48 kHz. There are none if the file cannot be read."""
        try:
            samples, rate_hz = read_excerpt(self.path, self.channel, self.start_s, SEGMENT_S)
        except RecordingError as fault:
            log.warning("%s It is left out.", fault)
            return np.zeros(0, np.float32)
        return np.asarray(soxr.resample(samples, rate_hz, RATE_HZ)[:SEGMENT_SAMPLES], np.float32)


@dataclass(frozen=True)
class Archive:
    excerpts: tuple[Excerpt, ...]
    notes: tuple[str, ...]


def sample_archive(
    paths: Sequence[Path], options: LabelOptions, classes: Sequence[ModelClass], most: int
) -> Archive:
    """At most `most` segments, in an order of which any first part is spread evenly over the recordings.

    Only the headers of `most` recordings are read, unless they have label files.
    """
    files = read_dataset_files(paths, options)
    if not files.roots:
        raise UsageError(f"{', '.join(map(str, paths))} holds no WAV, FLAC, MP3 or other recording.")
    labelled, problems = [], files.problems
    if with_tables := {files.roots[path] for path in files.paired_rows if path in files.roots}:
        dataset = scan_dataset([path for path in paths if {path, path.parent} & with_tables], options)
        labelled, problems = list(dataset.recordings), [*dataset.problems, *problems]
    for problem in dict.fromkeys(problems):
        if problem.fatal:
            raise TinamouError(str(problem))
        log.warning("%s", problem)

    rng = np.random.default_rng(0)
    names = {key: classes[column].name for key, column in class_columns(classes).items()}
    others = sorted(files.roots.keys() - {recording.path for recording in labelled})
    recordings = list(labelled)
    with progress("Reading recordings", min(len(others), most)) as advance:
        for path in (others[index] for index in rng.permutation(len(others))[:most]):
            try:
                recordings.append(_unchecked(path, files.roots[path], names))
            except RecordingError as fault:
                log.warning("%s It is left out.", fault)
            advance(1)

    groups, _ = assign_groups({r.path: files.roots[r.path] for r in recordings}, files.groups, options)
    excerpts = _spread([replace(r, group=groups[r.path]) for r in recordings], names, most, rng)
    if not excerpts:
        raise TinamouError(f"{', '.join(map(str, paths))} holds no readable sound of {SHORTEST_S} s or more.")
    filed = sum(excerpt.in_class_folder for excerpt in excerpts)
    note = (
        f"Found {len(files.roots)} recording(s), of which {len({r.path for r in labelled})} have labels. "
        f"{filed} segment(s) lie in a folder that is named for a class."
    )
    return Archive(tuple(excerpts), (note,))


def _unchecked(path: Path, root: Path, names: Mapping[str, str]) -> LabelledRecording:
    """A folder that is named for a class labels its recordings. Other folders, such as sites, say nothing."""
    length_s = read_header(path).length_s
    folders = (root.resolve().name, *path.parent.relative_to(root).parts)
    labels = {split_birdnet_label(folder)[0] for folder in folders}
    events = tuple(Event(0, length_s, label) for label in sorted(labels) if name_key(label) in names)
    return LabelledRecording(path, length_s, "", events, timed=False, from_folder=True)


def _spread(
    recordings: Sequence[LabelledRecording], names: Mapping[str, str], most: int, rng: np.random.Generator
) -> list[Excerpt]:
    """Segments with timed events come first. Then each recording gives one segment in every round."""
    counts = [max(0, math.floor((r.duration_s - SHORTEST_S) / SEGMENT_S) + 1) for r in recordings]
    # No recording needs more rounds than it takes for all of them together to give `most` segments.
    rounds = 1
    while rounds < max(counts, default=0) and np.minimum(counts, rounds).sum() < most:
        rounds *= 2
    ranks: dict[tuple[int, int], float] = {}
    for number, (recording, count) in enumerate(zip(recordings, counts, strict=True)):
        for rank, index in enumerate(rng.choice(count, min(count, rounds), replace=False).tolist()):
            ranks[number, index] = rank + rng.random()
        for event in recording.events if recording.timed else ():
            if name_key(event.label) in names and (index := int(event.start_s // SEGMENT_S)) < count:
                ranks[number, index] = rng.uniform(-1, 1)
    chosen = sorted(ranks, key=ranks.__getitem__)[:most]
    return [_excerpt(recordings[number], index * SEGMENT_S, names) for number, index in chosen]


def _excerpt(recording: LabelledRecording, start_s: float, names: Mapping[str, str]) -> Excerpt:
    length_s = min(SEGMENT_S, recording.duration_s - start_s)
    inside = [e for e in recording.events if e.start_s < start_s + length_s and e.end_s > start_s]
    events = tuple(
        Event(max(0, e.start_s - start_s), min(length_s, e.end_s - start_s), names[name_key(e.label)])
        for e in inside
        if name_key(e.label) in names
    )
    checked = not recording.from_folder and all(event.label != IGNORED for event in inside)
    return Excerpt(
        recording.path,
        recording.channel,
        recording.group,
        start_s,
        length_s,
        events,
        recording.timed,
        checked,
    )
