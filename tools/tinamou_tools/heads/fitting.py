"""Fitting the rows of a head: logistic regression that is drawn toward the base's own rows."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from tinamou.audio.segments import Floats
from tinamou_tools.heads.examples import ABSENT, PRESENT, HeadExamples, SoundOrigin

# On the squared change of a row, with embeddings scaled to lie at a distance of about 1 from their mean.
_KNOWN_PENALTY, _NEW_PENALTY = 2.0, 0.4
_BIAS_PENALTY = 0.01  # it only keeps the bias finite for a class with no examples in some fold
_SHARED = 0.8  # the size of the change that all the base's classes share, beside that of a class's own
_FOLDER_SOFTNESS = 3  # a library's recording is mostly its class, so more of its windows count
_ITERATIONS = 60


def fit_rows(examples: HeadExamples, start: Floats, used: NDArray[np.bool_]) -> Floats:
    """Rows (classes, features + 1) from the bags that are `used`. A new class has a `start` of zeros.

    Every window without a class should score low. Of the windows in a bag that may hold it, at least one
    should score high, so their logits are pooled by a soft maximum: this is multiple-instance learning.
    """
    embeddings, first, bag = examples.embeddings, examples.first_window, examples.bag_of_window
    absent = (examples.labels == ABSENT) & used[bag, None]
    known = np.asarray(start.any(axis=1))

    # The windows that may hold a class, in one run for each class and bag.
    column, window = np.nonzero(((examples.labels == PRESENT) & used[bag, None]).T)
    _, runs, run, sizes = np.unique(
        column * len(first) + bag[window], return_index=True, return_inverse=True, return_counts=True
    )
    from_folder = np.isin(examples.origin[bag[window[runs]]], [SoundOrigin.FOLDER, SoundOrigin.DISTANT])
    softness = np.where(from_folder, _FOLDER_SOFTNESS, 1)
    # A new class has only its few examples to go by, so they count for more.
    rarity = absent.sum(axis=0) / np.maximum(np.bincount(column[runs], minlength=len(start)), 1)
    weight = np.where(known, 1, np.sqrt(np.maximum(rarity, 1)))[column[runs]]

    mean, spread = embeddings.mean_and_spread
    # The last row of the variables is the change that the known classes share, such as for a site's noise.
    mixing = np.column_stack([np.eye(len(start)), _SHARED * known])
    penalty = np.where([*known, True], _KNOWN_PENALTY, _NEW_PENALTY)[:, None].repeat(start.shape[1], axis=1)
    penalty[:, -1] = _BIAS_PENALTY

    def as_rows(variables: NDArray[np.float64]) -> Floats:
        change = mixing @ variables.reshape(len(start) + 1, -1)
        weights = change[:, :-1] / spread
        return np.asarray(start + np.column_stack([weights, change[:, -1] - weights @ mean]), np.float32)

    def cost(variables: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = embeddings.logits(as_rows(variables))
        possible = logits[window, column] / softness[run]
        top = np.maximum.reduceat(possible, runs)
        odds = np.exp(possible - top[run])
        total = np.add.reduceat(odds, runs)
        pooled = softness * (top + np.log(total / sizes))
        loss = np.logaddexp(0, logits).sum(where=absent, dtype=np.float64) + weight @ np.logaddexp(0, -pooled)

        errors = expit(logits, out=logits)
        errors *= absent
        errors[window, column] = -(weight * expit(-pooled) / total)[run] * odds
        sums = errors.sum(axis=0, dtype=np.float64)
        of_weights = (embeddings.weighted_sums(errors) - np.outer(sums, mean)) / spread
        gradient = mixing.T @ np.column_stack([of_weights, sums])
        pull = penalty.ravel() * variables
        return float(loss + pull @ variables / 2), gradient.ravel() + pull

    zeros = np.zeros((len(start) + 1) * start.shape[1])
    return as_rows(minimize(cost, zeros, jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS}).x)
