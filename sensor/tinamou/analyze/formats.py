"""Scored recordings as CSV, Raven and Audacity tables."""

import csv
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import TextIO

from tinamou.analyze.regions import DetectedRegion, band_hz
from tinamou.analyze.scoring import AnalyzedRecording, ScoringJob, thresholds
from tinamou.analyze.tables import RavenTable, without_formula, write_audacity
from tinamou.model.classifier import Ensemble

CSV_COLUMNS = (
    "file", "start_s", "end_s", "time", "label", "score", "detected", "common_name", "model", "threshold",
)  # fmt: skip
NOT_LISTENED_COLUMNS = ("file", "from_s", "to_s", "time", "reason")

AnalyzedRecordings = Iterable[tuple[Path, AnalyzedRecording]]


@dataclass(frozen=True)
class TableWriter:
    """With `job.everything`, each format has a row for every class of every segment."""

    ensemble: Ensemble
    job: ScoringJob

    def csv(self, out: TextIO, recordings: AnalyzedRecordings) -> None:
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(CSV_COLUMNS)
        classes, override = self.ensemble.classes, self.job.threshold
        labels, least = (
            [without_formula(entry.name) for entry in classes],
            thresholds(classes, override).tolist(),
        )
        about = [
            (
                without_formula(entry.common_name or ""),
                without_formula(member.bundle.manifest.name),
                override or entry.threshold,
            )
            for member in self.ensemble.members
            for entry in member.classes
        ]
        for path, scored in recordings:
            name = _file_cell(path)
            for one in scored.segments:
                segment = (
                    name,
                    f"{one.start_s:.3f}",
                    f"{one.end_s:.3f}",
                    _time_cell(scored.start, one.start_s),
                )
                writer.writerows(
                    (
                        *segment,
                        labels[at],
                        f"{score:.4f}",
                        "true" if score >= least[at] else "false",
                        *about[at],
                    )
                    for at, score in one.cells.tolist()
                )

    def raven(self, out: TextIO, recordings: AnalyzedRecordings) -> None:
        """Raven lays the files that a table names end to end, and counts time along them all."""
        table, before_s = RavenTable(out, ["Begin Path", "File Offset (s)"]), 0.0
        for path, scored in recordings:
            named = False
            for region in self._regions(scored):
                moved = replace(region, start_s=before_s + region.start_s, end_s=before_s + region.end_s)
                table.add(moved, self.job.channel, [str(path.absolute()), f"{region.start_s:.3f}"])
                named = True
            before_s += scored.played_s if named else 0

    def audacity(self, out: TextIO, recordings: AnalyzedRecordings) -> None:
        """An empty track is how a person says that a recording holds no call, so none is left empty."""
        for _, scored in recordings:
            write_audacity(
                out, list(self._regions(scored)) or [DetectedRegion(0, 0, "nocall", 0)], scores=True
            )

    def _regions(self, scored: AnalyzedRecording) -> Iterator[DetectedRegion]:
        """Kept within the sound and the frequencies that the recording has."""
        for region in self._whole_segments(scored) if self.job.everything else scored.regions:
            high_hz = min(region.high_hz, scored.rate_hz / 2)
            end_s = min(region.end_s, scored.played_s)
            yield replace(region, end_s=end_s, low_hz=min(region.low_hz, high_hz), high_hz=high_hz)

    def _whole_segments(self, scored: AnalyzedRecording) -> Iterator[DetectedRegion]:
        classes = self.ensemble.classes
        bands = [band_hz(m.bundle.manifest.front_end) for m in self.ensemble.members for _ in m.classes]
        for one in scored.segments:
            end_s = one.played_s + one.end_s - one.start_s
            for at, score in one.cells.tolist():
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
