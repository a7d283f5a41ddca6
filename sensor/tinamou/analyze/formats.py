"""Scored recordings as CSV, Raven and Audacity tables."""

import csv
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import TextIO

from tinamou.analyze.regions import Region, band_hz
from tinamou.analyze.scoring import Scored, thresholds
from tinamou.analyze.tables import RavenTable, as_text, write_audacity
from tinamou.model.classifier import Ensemble

CSV_COLUMNS = ("file", "start_s", "end_s", "time", "label", "score", "detected")

Recordings = Iterable[tuple[Path, Scored]]


@dataclass(frozen=True)
class Tables:
    """With `everything`, each format has a row for every class of every segment."""

    ensemble: Ensemble
    channel: int
    everything: bool

    def csv(self, out: TextIO, recordings: Recordings) -> None:
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(CSV_COLUMNS)
        classes = self.ensemble.classes
        labels, least = [as_text(entry.name) for entry in classes], thresholds(classes)
        for path, scored in recordings:
            name = _file_cell(path)
            for start_s, end_s, scores in scored.segments(classes):
                segment = name, f"{start_s:.3f}", f"{end_s:.3f}", _time_cell(scored.start, start_s)
                writer.writerows(
                    (*segment, label, f"{score:.4f}", "true" if detected else "false")
                    for label, score, detected in zip(labels, scores.tolist(), scores >= least, strict=True)
                    if detected or self.everything
                )

    def raven(self, out: TextIO, recordings: Recordings) -> None:
        """Raven lays the files that a table names end to end, and counts time along them all."""
        table, before_s = RavenTable(out, ["Begin Path", "File Offset (s)"]), 0.0
        for path, scored in recordings:
            named = False
            for region in self._regions(scored):
                moved = replace(region, start_s=before_s + region.start_s, end_s=before_s + region.end_s)
                table.add(moved, self.channel, [str(path.absolute()), f"{region.start_s:.3f}"])
                named = True
            before_s += scored.duration_s if named else 0

    def audacity(self, out: TextIO, recordings: Recordings) -> None:
        for _, scored in recordings:
            write_audacity(out, self._regions(scored), scores=True)

    def _regions(self, scored: Scored) -> Iterator[Region]:
        """Kept within the sound and the frequencies that the recording has."""
        for region in self._whole_segments(scored) if self.everything else scored.regions:
            high_hz = min(region.high_hz, scored.rate_hz / 2)
            end_s = min(region.end_s, scored.duration_s)
            yield replace(region, end_s=end_s, low_hz=min(region.low_hz, high_hz), high_hz=high_hz)

    def _whole_segments(self, scored: Scored) -> Iterator[Region]:
        classes = self.ensemble.classes
        bands = [band_hz(m.bundle.manifest.front_end) for m in self.ensemble.members for _ in m.classes]
        for start_s, end_s, scores in scored.segments(classes):
            for entry, score, band in zip(classes, scores.tolist(), bands, strict=True):
                yield Region(start_s, end_s, entry.name, score, *band)


def _file_cell(path: Path) -> str:
    """'./' makes a name that starts like a formula into text, and leaves it a true path."""
    name = str(path)
    return name if as_text(name) == name else as_text(os.curdir + os.sep + name)


def _time_cell(start: str | None, offset_s: float) -> str:
    if start is None:
        return ""
    time = datetime.fromisoformat(start) + timedelta(seconds=offset_s)
    return time.isoformat(timespec="milliseconds" if time.microsecond else "seconds")
