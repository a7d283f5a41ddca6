"""Folds for cross-validation. A group is never divided."""

from collections.abc import Sequence

import numpy as np

from tinamou.errors import TinamouError
from tinamou_tools.labels.model import LabelledRecording

_MINOR_WEIGHT = 0.3  # for the empty recordings and for a fold's size, where each class weighs 1
_PASSES = 10


def assign_folds(
    recordings: Sequence[LabelledRecording], folds: int, classes: Sequence[str], seed: int
) -> list[int]:
    """Each recording's fold, from 0. No fold is empty, so with as many folds as groups each has one.

    `load_dataset` has already put duplicates into one group.
    """
    names = sorted({recording.group for recording in recordings})
    if len(names) == 1:
        raise TinamouError(
            "All the labelled recordings are one group, so none can be held out to test the model on. "
            "Label recordings from another site or day, or choose a finer --group-by."
        )
    if not 2 <= folds <= len(names):
        raise TinamouError(
            f"{len(names)} group(s) of recordings cannot make {folds} folds: it takes two folds or more, and "
            "a group for each. Add other sites or days, use fewer folds, or choose a finer --group-by."
        )
    rows = {name: row for row, name in enumerate(names)}
    counts = np.zeros((len(names), len(classes) + 2))
    for recording in recordings:
        labels = {event.label for event in recording.events}
        present = [name in labels for name in classes]
        counts[rows[recording.group]] += [*present, not any(present), 1]
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    shares[:, -2:] *= _MINOR_WEIGHT

    # The sum of the folds' squared shares is least when they are even. Place the groups that weigh most
    # first, each where it adds least, then move any that would now add less elsewhere.
    jitter = np.random.default_rng(seed).uniform(0.7, 1, len(names))
    order = np.lexsort((-jitter * np.square(shares).sum(axis=1), ~counts[:, :-2].any(axis=1)))
    loads = np.zeros((folds, shares.shape[1]))
    placed: dict[int, int] = {}
    for _ in range(_PASSES):
        before = dict(placed)
        for row in map(int, order):
            if row in placed:
                loads[placed[row]] -= shares[row]
            placed[row] = int(np.argmin(loads @ shares[row]))
            loads[placed[row]] += shares[row]
        if placed == before:
            break
    return [placed[rows[recording.group]] for recording in recordings]
