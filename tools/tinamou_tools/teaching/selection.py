"""From the teacher's scores: the classes to teach, and the segments to learn from and to test on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tinamou.audio.segments import RATE_HZ, Floats
from tinamou_tools.teaching.archive import SHORTEST_S, Excerpt
from tinamou_tools.teaching.rows import computed_rows
from tinamou_tools.teaching.teacher import Teacher

Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]

FEWEST_SEGMENTS = 5  # that hold a class, in at least two groups
MOST_LEARNT = 2400  # segments, which take 2.3 GB of disk
_MOST_MIXED_FOR_TESTS = 400
_HELD_OUT_SHARE = 0.12


@dataclass(frozen=True)
class Survey:
    """The teacher's scores of the excerpts. Arrays are (excerpts, classes), but for `readable`."""

    excerpts: Sequence[Excerpt]
    readable: Flags
    logits: Floats
    peaks_s: Floats
    detected: Flags
    labelled: Flags

    @property
    def holds(self) -> Flags:
        return self.detected | self.labelled


@dataclass(frozen=True)
class Selection:
    """`columns` are the teacher's classes that are taught. The others index the survey's excerpts."""

    columns: Indices
    learnt: Indices
    held_out: Indices
    mixed_for_tests: Indices  # some of those held out


def survey_excerpts(teacher: Teacher, excerpts: Sequence[Excerpt], path: Path) -> Survey:
    count = len(teacher.classes)

    def score(index: int) -> tuple[bool, Floats, Floats]:
        samples = excerpts[index].read()
        if len(samples) < SHORTEST_S * RATE_HZ / 2 or not samples.any():
            return False, np.full(count, -np.inf, np.float32), np.zeros(count, np.float32)
        scores = teacher.score(samples)
        return True, scores.logits, scores.peaks_s

    row_type = np.dtype([("readable", "?"), ("logits", "f4", (count,)), ("peaks_s", "f4", (count,))])
    rows = computed_rows(path, row_type, len(excerpts), score, "Scoring the recordings")
    columns = {entry.name: column for column, entry in enumerate(teacher.classes)}
    labelled = np.zeros((len(excerpts), count), bool)
    for row in np.flatnonzero(rows["readable"]).tolist():
        labelled[row, [columns[event.label] for event in excerpts[row].events]] = True
    detected = rows["logits"] >= teacher.threshold_logits
    return Survey(excerpts, rows["readable"], rows["logits"], rows["peaks_s"], detected, labelled)


def select(survey: Survey) -> Selection:
    """Whole groups are held out. Of the rest, each class in turn adds its best segment that is left."""
    rng = np.random.default_rng(0)
    _, groups = np.unique([excerpt.group for excerpt in survey.excerpts], return_inverse=True)
    enough = [own.sum() >= FEWEST_SEGMENTS and len(set(groups[own])) > 1 for own in survey.holds.T]
    columns = np.flatnonzero(enough)
    held_out = _held_out(groups, survey.holds[:, columns], survey.detected[:, columns], rng)

    def best(among: Indices, most: int) -> Indices:
        # Half of the places go to segments at random, since a sensor mostly hears none of its classes.
        ranks = rng.permutation(len(among))
        for column in columns:
            order = np.lexsort((-survey.logits[among, column], ~survey.labelled[among, column]))
            ranks[order] = np.minimum(ranks[order], np.arange(len(among)) * len(columns))
        return among[np.argsort(ranks, kind="stable")[:most]]

    rest, tested = np.flatnonzero(survey.readable & ~held_out), np.flatnonzero(survey.readable & held_out)
    return Selection(columns, best(rest, MOST_LEARNT), tested, best(tested, _MOST_MIXED_FOR_TESTS))


def _held_out(groups: Indices, holds: Flags, detected: Flags, rng: np.random.Generator) -> Flags:
    """For each excerpt. Every class gets some of its segments held out, and keeps most of them."""
    sizes = np.bincount(groups)
    counts, detections = np.zeros((2, len(sizes), holds.shape[1]))
    np.add.at(counts, groups, holds)
    np.add.at(detections, groups, detected)
    totals, chosen = counts.sum(axis=0), np.zeros(len(sizes), bool)
    order = rng.permutation(len(sizes))

    def takes_from_a_class(candidates: Indices) -> NDArray[np.float64]:
        """The largest share of any class that would be held out with each of these groups."""
        shares = (counts[chosen].sum(axis=0) + counts[candidates]) / totals * (counts[candidates] > 0)
        return np.asarray(shares.max(axis=1, initial=0))

    for column in np.argsort(totals):
        # Agreement can be measured only where the teacher detects the class, so those groups come first.
        own = detections[:, column] if detections[:, column].any() else counts[:, column]
        while own[chosen].sum() < max(2, _HELD_OUT_SHARE * own.sum()):
            candidates = order[(own[order] > 0) & ~chosen[order]]
            costs = np.maximum(takes_from_a_class(candidates), 2 * _HELD_OUT_SHARE)
            if costs.min(initial=1) >= (3 * _HELD_OUT_SHARE if own[chosen].any() else 1):
                break
            chosen[candidates[costs.argmin()]] = True
    held = sizes[chosen].sum()
    for group in order[~chosen[order]]:
        if held + sizes[group] <= _HELD_OUT_SHARE * len(groups):
            chosen[group] = takes_from_a_class(np.array([group]))[0] <= 2 * _HELD_OUT_SHARE
            held += sizes[group] * chosen[group]
    return np.asarray(chosen[groups])
