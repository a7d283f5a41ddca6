"""Scored recordings as CSV, Raven and Audacity tables."""

import csv
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import TextIO

from tinamou.analyze.regions import DetectedRegion, band_hz
from tinamou.analyze.scoring import AnalyzedRecording, AnalyzeOptions, class_thresholds
from tinamou.analyze.tables import RavenTable, without_formula, write_audacity
from tinamou.model.classifier import Ensemble

CSV_COLUMNS = (
    "file", "start_s", "end_s", "time", "label", "score", "detected", "common_name", "model", "threshold",
)  # fmt: skip
NOT_LISTENED_COLUMNS = ("file", "from_s", "to_s", "time", "reason")

AnalyzedRecordings = Iterable[tuple[Path, AnalyzedRecording]]


@dataclass(frozen=True)
class TableWriter:
    """With `options.all_scores`, each format has a row for every class of every segment."""

    ensemble: Ensemble
    options: AnalyzeOptions

    def csv(self, out: TextIO, recordings: AnalyzedRecordings) -> None:
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(CSV_COLUMNS)
        classes, override = self.ensemble.classes, self.options.threshold
        thresholds = class_thresholds(classes, override).tolist()
        labels = [without_formula(entry.name) for entry in classes]
        models = [member.bundle.manifest.name for member in self.ensemble.members for _ in member.classes]
        last_columns = [
            (without_formula(entry.common_name or ""), without_formula(model), override or entry.threshold)
            for entry, model in zip(classes, models, strict=True)
        ]
        for path, scored in recordings:
            name = _file_cell(path)
            for one in scored.segments:
                times = f"{one.start_s:.3f}", f"{one.end_s:.3f}", _time_cell(scored.start, one.start_s)
                for at, score in one.class_scores.tolist():
                    detected = "true" if score >= thresholds[at] else "false"
                    writer.writerow((name, *times, labels[at], f"{score:.4f}", detected, *last_columns[at]))

    def raven(self, out: TextIO, recordings: AnalyzedRecordings) -> None:
        """Raven lays the files that a table names end to end, and counts time along them all."""
        table, before_s = RavenTable(out, ["Begin Path", "File Offset (s)"]), 0.0
        for path, scored in recordings:
            has_rows = False
            for region in self._regions(scored):
                moved = replace(region, start_s=before_s + region.start_s, end_s=before_s + region.end_s)
                table.add(moved, self.options.channel, [str(path.absolute()), f"{region.start_s:.3f}"])
                has_rows = True
            before_s += scored.played_s if has_rows else 0

    def audacity(self, out: TextIO, recordings: AnalyzedRecordings) -> None:
        """No track is left empty, because an empty one means that a person listened and heard no call."""
        for _, scored in recordings:
            regions = list(self._regions(scored)) or [DetectedRegion(0, 0, "nocall", 0)]
            write_audacity(out, regions, scores=True)

    def _regions(self, scored: AnalyzedRecording) -> Iterator[DetectedRegion]:
        """The regions, cut to the recording's length and its range of frequencies."""
        for region in self._whole_segments(scored) if self.options.all_scores else scored.regions:
            high_hz = min(region.high_hz, scored.rate_hz / 2)
            end_s = min(region.end_s, scored.played_s)
            yield replace(region, end_s=end_s, low_hz=min(region.low_hz, high_hz), high_hz=high_hz)

    def _whole_segments(self, scored: AnalyzedRecording) -> Iterator[DetectedRegion]:
        classes = self.ensemble.classes
        bands = [band_hz(m.bundle.manifest.front_end) for m in self.ensemble.members for _ in m.classes]
        for one in scored.segments:
            end_s = one.played_s + one.end_s - one.start_s
            for at, score in one.class_scores.tolist():
                yield DetectedRegion(one.played_s, end_s, classes[at].name, score, *bands[at])


def write_not_listened(out: TextIO, recordings: Iterable[tuple[Path, AnalyzedRecording | None]]) -> None:
    """A row for each gap, and one without times for each recording that has no result."""
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(NOT_LISTENED_COLUMNS)
    for path, scored in recordings:
        if scored is None:
            writer.writerow((_file_cell(path), "", "", "", "unreadable"))
            continue
        for gap in scored.gaps:
            time = _time_cell(scored.start, gap.start_s)
            writer.writerow((_file_cell(path), f"{gap.start_s:.3f}", f"{gap.end_s:.3f}", time, gap.reason))


def _file_cell(path: Path) -> str:
    """'./' makes a name that starts like a formula into text, and leaves it a true path."""
    name = str(path)
    return name if without_formula(name) == name else without_formula(os.curdir + os.sep + name)


def _time_cell(start: str | None, offset_s: float) -> str:
    if start is None:
        return ""
    time = datetime.fromisoformat(start) + timedelta(seconds=round(offset_s, 3))
    return time.isoformat(timespec="milliseconds" if time.microsecond else "seconds")
