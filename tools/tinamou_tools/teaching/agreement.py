"""How the student agrees with its teacher on the groups left out, and the thresholds that follow from it."""

import math
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from scipy.special import expit

from tinamou.audio.segments import Floats
from tinamou.model.bundle import ModelClass
from tinamou_tools.evaluation.ranking import Ranking
from tinamou_tools.teaching.selection import Flags, Selection, Survey
from tinamou_tools.teaching.teacher import Teacher

CONFIRMED_SHARE = 0.8
_LEAST_AUC = 0.7
_FEWEST_FROM_FIELD = 20
_MARGINS = np.arange(-1, 6, 0.05)  # in logits, above the teacher's thresholds


@dataclass(frozen=True)
class ClassAgreement:
    """Counts are of segments. AUC and AP take the teacher's detections as the truth, and are NaN without any.

    `entry` is the class as the student's bundle lists it, unless `left_out` says why it does not.
    """

    entry: ModelClass
    learnt_from: int
    by_teacher: int
    by_student: int
    by_both: int
    auc: float
    ap: float
    left_out: str | None


@dataclass(frozen=True)
class Agreement:
    """`scarce` names the classes that were not taught, each with the number of segments that hold it."""

    classes: tuple[ClassAgreement, ...]
    scarce: dict[str, int]
    segments: int
    groups: int

    @property
    def kept(self) -> list[ClassAgreement]:
        return [one for one in self.classes if not one.left_out]

    @property
    def means(self) -> tuple[float, float]:
        """The mean AUC and AP of the classes that are kept."""
        figures = [(one.auc, one.ap) for one in self.kept if not math.isnan(one.auc)]
        auc, ap = np.mean(figures or [(math.nan, math.nan)], axis=0)
        return float(auc), float(ap)


def scarce_classes(teacher: Teacher, survey: Survey, selection: Selection) -> dict[str, int]:
    columns = np.setdiff1d(np.arange(len(teacher.classes)), selection.columns)
    return {teacher.classes[column].name: int(survey.holds[:, column].sum()) for column in columns}


def measure_agreement(
    teacher: Teacher, survey: Survey, selection: Selection, logits: Floats, slope: float, offset: float
) -> Agreement:
    """`logits` are the student's, of shape (held-out segments, classes).

    `slope` and `offset` put them on the teacher's scale.
    """
    held_out = np.ix_(selection.held_out, selection.columns)
    detected, holds = survey.detected[held_out], survey.holds[held_out]
    thresholds = teacher.threshold_logits[selection.columns]
    excess = slope * logits + offset - thresholds
    # A sound library's recordings are louder and cleaner than the field, and would make the margin too low.
    field = np.array([not survey.excerpts[index].in_class_folder for index in selection.held_out])
    rows = field if holds[field].sum() >= _FEWEST_FROM_FIELD else slice(None)
    margin = _margin(excess[rows], holds[rows])
    learnt_from = survey.holds[np.ix_(selection.learnt, selection.columns)].sum(axis=0)

    classes = []
    for output, column in enumerate(selection.columns):
        threshold = float(np.clip(round(float(expit(thresholds[output] + margin)), 4), 0.0001, 0.9999))
        entry = replace(
            teacher.classes[column], output=output, slope=slope, offset=offset, threshold=threshold
        )
        found = excess[:, output] >= margin
        classes.append(
            ClassAgreement(
                entry,
                int(learnt_from[output]),
                int(detected[:, output].sum()),
                int(found.sum()),
                int((found & detected[:, output]).sum()),
                *Ranking(excess[:, output], detected[:, output]).auc_and_ap(),
                _why_left_out(excess[:, output], found, holds[:, output]),
            )
        )
    groups = len({survey.excerpts[index].group for index in selection.held_out})
    return Agreement(tuple(classes), scarce_classes(teacher, survey, selection), len(logits), groups)


def _margin(excess: Floats, holds: Flags) -> float:
    """The lowest margin at which the teacher or a label confirms enough of the student's detections.

    One margin serves all classes, since most have too few held-out detections for one of their own.
    """
    for margin in _MARGINS:
        confirmed = holds[excess >= margin]
        if confirmed.sum() >= CONFIRMED_SHARE * len(confirmed):
            return float(margin)
    return math.inf


def _why_left_out(excess: Floats, found: Flags, holds: Flags) -> str | None:
    if not (found & holds).any():
        return f"the student finds none of the {holds.sum()} held-out segment(s) that hold it"
    if Ranking(excess, holds).auc_and_ap()[0] < _LEAST_AUC:
        return "the student scores other segments about as high as those that hold it"
    return None
