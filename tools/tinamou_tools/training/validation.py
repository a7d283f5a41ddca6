"""Scores on the held-out fold: after each epoch to choose the best one, and at the end for calibration."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinamou.model.bundle import Bundle, Pooling
from tinamou.model.classifier import pool, run_network
from tinamou.model.frontends import FRAMES
from tinamou.model.network import Network
from tinamou_tools.evaluation.ranking import Ranking
from tinamou_tools.training.architectures import Model
from tinamou_tools.training.batches.segments import (
    FeatureCache,
    Segments,
    TrainingSegment,
    bag_labels,
    group_into_bags,
    pooled_logits,
)

_BACKGROUND_DRAWS = 3
_MOST_BAGS = 300
_AUC_TOLERANCE = 0.01  # a held-out fold cannot tell apart epochs whose AUCs are this close


@dataclass(frozen=True)
class EpochMetrics:
    """F1 is over (bag, class) pairs, with a logit above zero as yes. AUC is the mean over classes, or NaN."""

    number: int
    training_f1: float
    validation_f1: float
    validation_auc: float


def best_epoch(epochs: Sequence[EpochMetrics]) -> EpochMetrics:
    """Return the latest epoch of those with the best validation AUC, which is far steadier than F1."""
    best = max((epoch.validation_auc for epoch in epochs if epoch.validation_auc >= 0), default=0)
    return next(epoch for epoch in reversed(epochs) if not epoch.validation_auc < best - _AUC_TOLERANCE)


class EpochValidator:
    """Measures a network on the same bags after each epoch: some held out, and as many from training."""

    def __init__(
        self,
        cache: FeatureCache,
        training: Segments,
        held_out: Segments,
        names: Sequence[str],
        pooling: Pooling,
    ) -> None:
        self._cache, self._names, self._pooling = cache, names, pooling
        self._held_out = _sample(group_into_bags(held_out), _MOST_BAGS)
        self._training = _sample(group_into_bags(training), len(self._held_out))

    def __call__(self, model: Model, number: int) -> EpochMetrics:
        training_f1, _ = self._f1_and_auc(model, self._training)
        return EpochMetrics(number, training_f1, *self._f1_and_auc(model, self._held_out))

    def _f1_and_auc(self, model: Model, bags: Sequence[Segments]) -> tuple[float, float]:
        by_segment = pooled_logits(
            model, self._cache, [segment for bag in bags for segment in bag], self._pooling
        )
        firsts = np.cumsum([0, *map(len, bags[:-1])])
        logits = np.maximum.reduceat(by_segment, firsts)[:, : len(self._names)]
        truth = np.array([bag_labels(bag, self._names)[0] for bag in bags])
        f1 = 2 * np.sum(truth & (logits > 0)) / max(np.sum(truth) + np.sum(logits > 0), 1)
        aucs = [Ranking(own, holds).auc_and_ap()[0] for own, holds in zip(logits.T, truth.T, strict=True)]
        return float(f1), float(np.nanmean(aucs) if np.isfinite(aucs).any() else np.nan)


def calibration_rows(
    bundle: Bundle, cache: FeatureCache, training: Segments, held_out: Segments, seed: int
) -> np.ndarray:
    """Return (rows, 3, classes): the pooled logit, the truth and the weight of each held-out bag.

    A short recording is made up to 10 s with held-out backgrounds, since a sensor scores whole segments.
    """
    manifest, rng = bundle.manifest, np.random.default_rng(seed)
    names = [entry.name for entry in manifest.classes]
    network = Network(bundle.network_path, manifest.front_end.shape)
    backgrounds = [segment for segment in held_out if not segment.events]
    # A network that was not trained on a class says nothing about the final network's scores for it.
    trained_on = np.isin(names, list({event.label for segment in training for event in segment.events}))

    def pooled(segment: TrainingSegment) -> np.ndarray:
        parts = [segment]
        while backgrounds and sum(part.frames for part in parts) < FRAMES:
            parts.append(backgrounds[int(rng.integers(len(backgrounds)))])
        return pool(run_network(network, cache.inputs(parts)), manifest.pooling)

    rows = []
    # A sound library's recordings are louder and cleaner than the field, and would mislead a threshold.
    for bag in group_into_bags(segment for segment in held_out if segment.complete):
        truth, known = bag_labels(bag, names)
        draws = _BACKGROUND_DRAWS if backgrounds and bag[0].frames < FRAMES else 1
        weight = (trained_on & known) / draws
        rows += [[np.max([pooled(segment) for segment in bag], axis=0), truth, weight] for _ in range(draws)]
    return np.array(rows, np.float64).reshape(-1, 3, len(names))


def _sample(bags: list[list[TrainingSegment]], count: int) -> list[list[TrainingSegment]]:
    return [bags[index] for index in np.random.default_rng(0).permutation(len(bags))[:count]]
