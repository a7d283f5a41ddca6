"""How a network does after each epoch, on recordings that it learns from and on those held out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinamou.audio.segments import Floats
from tinamou.model.bundle import Pooling
from tinamou.model.classifier import pool, run_network
from tinamou.model.frontends import Input
from tinamou_tools.evaluation.ranking import Ranking
from tinamou_tools.training.architectures import Model
from tinamou_tools.training.batches.segments import FeatureCache, TrainingSegment, bag_labels, bags_of

_PIECES_AT_ONCE = 16
_MOST_BAGS = 300
_AS_GOOD = 0.01  # in AUC, where a held-out fold cannot tell two epochs apart


@dataclass(frozen=True)
class EpochMetrics:
    """F1 is over (bag, class) pairs, with a logit above zero as yes. AUC is the mean over classes, or NaN."""

    number: int
    training_f1: float
    validation_f1: float
    validation_auc: float


def best_epoch(epochs: Sequence[EpochMetrics]) -> EpochMetrics:
    """The latest of those with the best validation AUC, which is far steadier than F1."""
    best = max((epoch.validation_auc for epoch in epochs if epoch.validation_auc >= 0), default=0)
    return next(epoch for epoch in reversed(epochs) if not epoch.validation_auc < best - _AS_GOOD)


class EpochValidator:
    """It looks at as many training bags as held-out ones, and at the same ones each time."""

    def __init__(
        self,
        store: FeatureCache,
        training: Sequence[TrainingSegment],
        held_out: Sequence[TrainingSegment],
        names: Sequence[str],
        pooling: Pooling,
    ) -> None:
        self._store, self._names, self._pooling = store, names, pooling
        self._held_out = _some(bags_of(held_out), _MOST_BAGS)
        self._training = _some(bags_of(training), len(self._held_out))

    def __call__(self, model: Model, number: int) -> EpochMetrics:
        return EpochMetrics(
            number, self._figures(model, self._training)[0], *self._figures(model, self._held_out)
        )

    def _figures(self, model: Model, bags: Sequence[Sequence[TrainingSegment]]) -> tuple[float, float]:
        by_piece = pooled_logits(model, self._store, [piece for bag in bags for piece in bag], self._pooling)
        firsts = np.cumsum([0, *map(len, bags[:-1])])
        logits = np.maximum.reduceat(by_piece, firsts)[:, : len(self._names)]
        truth = np.array([bag_labels(bag, self._names)[0] for bag in bags])
        f1 = 2 * np.sum(truth & (logits > 0)) / max(np.sum(truth) + np.sum(logits > 0), 1)
        aucs = [Ranking(own, holds).auc_and_ap()[0] for own, holds in zip(logits.T, truth.T, strict=True)]
        return float(f1), float(np.nanmean(aucs) if np.isfinite(aucs).any() else np.nan)


def pooled_logits(
    model: Model, store: FeatureCache, pieces: Sequence[TrainingSegment], pooling: Pooling
) -> Floats:
    """(pieces, outputs), from the network as it stands."""
    pooled = []
    for first in range(0, len(pieces), _PIECES_AT_ONCE):
        inputs = [store.inputs([piece]) for piece in pieces[first : first + _PIECES_AT_ONCE]]
        pooled += _pooled_together(model, inputs, pooling)
    return np.array(pooled)


def _pooled_together(model: Model, inputs: Sequence[Sequence[Input]], pooling: Pooling) -> list[Floats]:
    """One batch is far quicker than a call for each input, so the classifier is handed ready outputs."""
    batch = np.stack([one.values[..., None] for own in inputs for one in own])
    outputs = iter(np.asarray(model(batch))[:, :, 0])
    return [pool(run_network(lambda _values: next(outputs), own), pooling) for own in inputs]


def _some(bags: list[list[TrainingSegment]], count: int) -> list[list[TrainingSegment]]:
    return [bags[index] for index in np.random.default_rng(0).permutation(len(bags))[:count]]
