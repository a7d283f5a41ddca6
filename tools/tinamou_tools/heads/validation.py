"""Cross-validation of a head: its logits for held-out groups, as calibration and the report take them."""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
from msgspec.structs import replace

from tinamou.audio.segments import SEGMENT_S, Floats
from tinamou.model.bundle import ModelClass
from tinamou.model.classifier import sigmoid
from tinamou.progress import progress
from tinamou_tools.evaluation.metrics import EvaluationSummary
from tinamou_tools.evaluation.scoring import LabelledScores
from tinamou_tools.heads.examples import (
    ENOUGH_BACKGROUND_S,
    PRESENT,
    UNKNOWN,
    HeadExamples,
    SoundOrigin,
    field_evidence,
)
from tinamou_tools.heads.fitting import fit_rows
from tinamou_tools.labels.model import LabelledRecording
from tinamou_tools.training.calibration import HeldOutLogits, calibrate
from tinamou_tools.training.missed_classes import beats_chance, is_found
from tinamou_tools.training.plan import NEVER_HELD_OUT, TrainingPlan

_FEWEST_TO_DOUBT_BASE = 5  # segments; one or two faint calls do not show that the base is deaf to a class


class ClassOutcome(Enum):
    LEARNT = auto()
    AS_IN_BASE = auto()
    LEFT_OUT = auto()


def fit_and_validate(examples: HeadExamples, start: Floats, folds: int) -> tuple[Floats, Floats]:
    """The rows that learnt from everything, and each window's logits from rows that never met its fold."""
    with progress("Fitting the head", folds + 1) as advance:
        final = fit_rows(examples, start, np.ones(len(examples.fold), bool))
        advance(1)
        mean, _ = examples.embeddings.mean_and_spread
        logits = np.zeros(examples.labels.shape, np.float32)
        for fold in range(folds):
            rows = fit_rows(examples, start, examples.fold != fold)
            # Holding out most of a class's calls lowers its bias, just where those calls are scored. So
            # every fold's head is shifted to the same mean logit, which makes their scores comparable.
            rows[:, -1] += (final - rows) @ np.append(mean, 1)
            held_out = examples.fold[examples.bag_of_window] == fold
            logits[held_out] = examples.embeddings.logits(rows)[held_out]
            advance(1)
    return final, logits


def calibrate_head(
    plan: TrainingPlan, examples: HeadExamples, logits: Floats, start: Floats
) -> tuple[list[ModelClass], list[str]]:
    """The classes, and sentences on their thresholds.

    Field recordings set the thresholds. Other sound counts only as far as a class lacks them.
    """
    in_field, without_s = field_evidence(plan)
    shares = np.zeros((len(SoundOrigin), len(plan.classes)))
    shares[SoundOrigin.FIELD] = 1
    shares[[SoundOrigin.FOLDER, SoundOrigin.DISTANT]] = ~in_field / 2  # a recording and its copy count as one
    shares[SoundOrigin.SCENE] = np.maximum(1 - without_s / ENOUGH_BACKGROUND_S, 0)

    labels = examples.bag_labels
    weight = shares[examples.origin] * (labels != UNKNOWN) * (examples.fold != NEVER_HELD_OUT)[:, None]
    for fold in range(plan.recipe.folds):
        # A head that never met a class says nothing about the final head's scores for it.
        taught = start.any(axis=1) | (labels[examples.fold != fold] == PRESENT).any(axis=0)
        weight[examples.fold == fold] *= taught
    pooled = np.maximum.reduceat(logits, examples.first_window)
    held_out = HeldOutLogits(pooled.astype(np.float64), (labels == PRESENT).astype(np.float64), weight)
    precision = plan.recipe.precision
    classes, notes = calibrate(held_out, plan.classes, precision, plan.recipe.calls_per_hour)

    # Real animals score higher than generated ones, so a threshold just above those would be far too low.
    for at in np.flatnonzero(without_s < ENOUGH_BACKGROUND_S):
        classes[at] = replace(classes[at], threshold=max(classes[at].threshold, precision))
    return classes, notes


def score_held_out(
    plan: TrainingPlan, examples: HeadExamples, logits: Floats, classes: Sequence[ModelClass]
) -> LabelledScores:
    """What `score_recordings` would give. Each class's `output` is its column in the plan.

    It scores the field recordings, and those in folders too if some class is in no field recording.
    """
    origins = (
        [SoundOrigin.FIELD] if field_evidence(plan)[0].all() else [SoundOrigin.FIELD, SoundOrigin.FOLDER]
    )
    columns = [entry.output for entry in classes]
    ends = np.append(examples.first_window[1:], len(logits))
    bags, segments, peaks = [], [], []
    for bag in np.flatnonzero(np.isin(examples.origin, origins) & (examples.fold != NEVER_HELD_OUT)):
        recording = plan.recordings[examples.recording[bag]]
        windows = slice(examples.first_window[bag], ends[bag])
        starts_s = examples.segment_start_s[windows]
        if not recording.timed or _is_reviewed(recording, starts_s[0]):
            bags.append(bag)
            segments.append((recording, float(starts_s[0])))
            peaks.append(starts_s[logits[windows, columns].argmax(axis=0)])
    pooled = np.maximum.reduceat(logits, examples.first_window)[bags][:, columns]
    slopes, offsets = np.array([(entry.slope, entry.offset) for entry in classes], np.float32).T
    truth = examples.bag_labels[bags][:, columns] == PRESENT
    return LabelledScores(
        tuple(classes), sigmoid(pooled * slopes + offsets), truth, tuple(segments), None, np.array(peaks)
    )


def _is_reviewed(recording: LabelledRecording, start_s: float) -> bool:
    return not any(first < start_s + SEGMENT_S and end > start_s for first, end in recording.unchecked)


def class_outcomes(head: EvaluationSummary, base: EvaluationSummary | None) -> dict[str, ClassOutcome]:
    """A bundle that listed a class which it cannot find would report it absent everywhere.

    A new class must also have a detection. The base has heard many calls of its own classes, so for those it
    is enough that the held-out calls rank high, even if all are too faint for the threshold.
    """
    of_base = {one.name: one for one in (*base.classes, *base.interference)} if base else {}
    outcomes = {}
    for one in (*head.classes, *head.interference):
        before = of_base.get(one.name)
        if is_found(one, head.segments) or (before and beats_chance(one, head.segments)):
            outcomes[one.name] = ClassOutcome.LEARNT
        elif before and (before.positives < _FEWEST_TO_DOUBT_BASE or beats_chance(before, head.segments)):
            outcomes[one.name] = ClassOutcome.AS_IN_BASE
        else:
            outcomes[one.name] = ClassOutcome.LEFT_OUT
    return outcomes
