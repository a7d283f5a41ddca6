"""AUC and average precision of one class. It sorts once, so that a bootstrap only has to count again."""

import math

import numpy as np
from numpy.typing import NDArray

from tinamou.audio.segments import Floats

Weights = NDArray[np.float64]


class Ranking:
    def __init__(self, scores: Floats, truth: NDArray[np.bool_]) -> None:
        levels, rank = np.unique(-scores, return_inverse=True)
        self._slots = 2 * rank + truth
        self._size = 2 * len(levels)

    def _counts(self, weights: Weights | None) -> tuple[Weights, Weights]:
        """Count the segments with and without the class at each score, from the highest down."""
        counts = np.bincount(self._slots, weights, self._size).astype(np.float64)
        return counts[1::2], counts[::2]

    def auc_and_ap(self, weights: Weights | None = None) -> tuple[float, float]:
        """Both are NaN unless there are segments with the class and segments without it."""
        hits, misses = self._counts(weights)
        if not hits.any() or not misses.any():
            return math.nan, math.nan
        found = hits.cumsum()
        auc = misses @ (found - hits / 2) / (found[-1] * misses.sum())
        ap = hits @ (found / np.maximum(found + misses.cumsum(), 1)) / found[-1]
        return float(auc), float(ap)

    def recall_and_precision(self) -> tuple[Weights, Weights]:
        """Return both at each score, from the highest down."""
        hits, misses = self._counts(None)
        found = hits.cumsum()
        return found / found[-1], found / (found + misses.cumsum())
