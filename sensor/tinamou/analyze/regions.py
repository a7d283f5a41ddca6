"""Regions: where in time a class is heard, at the network's own resolution."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinamou.audio.segments import RATE_HZ, Floats
from tinamou.model.classifier import Classifier, StepLogits
from tinamou.model.frontends import FrontEnd, Mel

TOUCHING_S = 0.05  # a spectrogram's last step ends 27 ms ahead of the next segment


@dataclass(frozen=True, order=True, slots=True)
class DetectedRegion:
    """`score` is that of its best step. The frequencies are the band that the model hears, not the call's."""

    start_s: float
    end_s: float
    label: str
    score: float
    low_hz: float = 0
    high_hz: float = RATE_HZ / 2


def find_regions(
    classifier: Classifier, steps: StepLogits, offset_s: float, thresholds: Sequence[float] | Floats
) -> list[DetectedRegion]:
    """Runs of steps at or over their class's threshold, in one segment that starts at `offset_s`.

    `thresholds` has one value for each of the classifier's classes. `merge_regions` joins segments.
    """
    scores = classifier.calibrate(steps.logits)
    band = band_hz(classifier.bundle.manifest.front_end)
    return merge_regions(
        DetectedRegion(
            offset_s + float(steps.start_s[step]),
            offset_s + float(steps.end_s[step]),
            classifier.classes[index].name,
            float(scores[step, index]),
            *band,
        )
        for step, index in np.argwhere(scores >= np.asarray(thresholds, np.float32))
    )


def merge_regions(regions: Iterable[DetectedRegion], gap_s: float = TOUCHING_S) -> list[DetectedRegion]:
    """Join regions of one class that overlap or lie within `gap_s`. The result is in order of start."""
    merged: list[DetectedRegion] = []
    newest: dict[str, int] = {}
    for region in sorted(regions):
        at = newest.get(region.label)
        if at is None or region.start_s > merged[at].end_s + gap_s:
            newest[region.label] = len(merged)
            merged.append(region)
        else:
            end_s, score = max(merged[at].end_s, region.end_s), max(merged[at].score, region.score)
            merged[at] = replace(merged[at], end_s=end_s, score=score)
    return merged


def band_hz(front_end: FrontEnd) -> tuple[float, float]:
    return (front_end.low_hz, front_end.high_hz) if isinstance(front_end, Mel) else (0, RATE_HZ / 2)
