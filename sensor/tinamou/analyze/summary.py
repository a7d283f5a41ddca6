"""What `analyze` tells the person who runs it: the model, the time listened to, and the species found."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from tinamou.analyze.scoring import CLASS_SCORE, AnalyzedRecording, class_thresholds
from tinamou.model.bundle import Manifest, ModelClass

MOST_CLASSES_SHOWN = 100


def describe_model(manifest: Manifest) -> str:
    region = f" for {manifest.region.name}" if manifest.region else ""
    makers = f" Credit: {manifest.makers.rstrip('.')}." if manifest.makers else ""
    return f"Model: {manifest.name}, with {len(manifest.classes)} class(es){region}.{makers}"


class AnalysisSummary:
    """Totals over the recordings. `skipped`, `damaged` and `with_gaps` count recordings."""

    def __init__(self, classes: Sequence[ModelClass], threshold: float | None, skipped: int) -> None:
        self.skipped = skipped
        self.scored = self.damaged = self.with_gaps = 0
        self.listened_s = self.not_listened_s = 0.0
        self._classes, self._thresholds = classes, class_thresholds(classes, threshold)
        self._detections = np.zeros(len(classes), int)
        self._recordings = np.zeros(len(classes), int)
        self._best = np.zeros(len(classes), np.float32)

    @property
    def detections(self) -> int:
        return int(self._detections.sum())

    def add(self, scored: AnalyzedRecording) -> None:
        self.scored += 1
        self.with_gaps += bool(scored.gaps)
        self.damaged += any(gap.reason == "damaged" for gap in scored.gaps)
        self.listened_s += sum(segment.end_s - segment.start_s for segment in scored.segments)
        self.not_listened_s += sum(gap.length_s for gap in scored.gaps)
        listed = np.frombuffer(b"".join(segment.packed for segment in scored.segments), CLASS_SCORE)
        detected = listed[listed["score"] >= self._thresholds[listed["index"]]]
        counts = np.bincount(detected["index"], minlength=len(self._classes))
        self._detections += counts
        self._recordings += counts > 0
        np.maximum.at(self._best, detected["index"], detected["score"])

    def lines(self, all_scores: bool) -> list[str]:
        recordings = f"{self.scored} of {self.scored + self.skipped} recording(s)"
        if not self.listened_s:
            return [f"Read {recordings}, but there was no sound to score, so nothing was listened to."]
        lines = [f"Scored {recordings}, {_as_hms(self.listened_s)} of sound: {self.detections} detection(s)."]
        if not self.detections and not all_scores:
            lines[0] += " --all lists the scores under the thresholds."
        if self.with_gaps:
            lines.append(f"Not listened to: {_as_hms(self.not_listened_s)} in {self.with_gaps} recording(s).")
        return lines + self._table("interference", "interference") + self._table("target", "species")

    def _table(self, kind: str, title: str) -> list[str]:
        """The classes of one kind that were detected, the commonest first."""
        order = np.lexsort([-self._best, -self._detections]).tolist()
        found = [at for at in order if self._detections[at] and self._classes[at].kind == kind]
        if not found:
            return []
        names = {at: _display_name(self._classes[at]) for at in found[:MOST_CLASSES_SHOWN]}
        lines = ["", f"detections  recordings  best score  {title}"]
        for at, name in names.items():
            lines.append(
                f"{self._detections[at]:10}  {self._recordings[at]:10}  {self._best[at]:10.2f}  {name}"
            )
        if rest := len(found) - len(names):
            lines.append(f"The table has {rest} more.")
        return lines


def _display_name(entry: ModelClass) -> str:
    return entry.name if entry.common_name in (None, entry.name) else f"{entry.name} ({entry.common_name})"


def _as_hms(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 1 else str(timedelta(seconds=round(seconds)))
