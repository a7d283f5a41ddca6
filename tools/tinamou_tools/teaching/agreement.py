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

SHARED_WITH_TEACHER = 0.8
_LEAST_AUC = 0.7
_FEWEST_MIXTURES_FOUND = 2
_FEWEST_FROM_FIELD = 20
_MARGINS = np.arange(-2, 6, 0.05)  # in logits, above the teacher's thresholds


@dataclass(frozen=True)
class StudentLogits:
    """Pooled logits of the held-out segments and of mixtures of them, each of shape (count, classes).

    `slope` and `offset` put them on the teacher's scale.
    """

    segments: Floats
    mixtures: Floats
    slope: float
    offset: float


@dataclass(frozen=True)
class ClassAgreement:
    """AUC and AP take the teacher's detections as the truth, and are NaN without any.

    `entry` is the class as the student's bundle lists it, unless `left_out` says why it does not.
    """

    entry: ModelClass
    learnt_from: int
    by_teacher: int
    by_student: int
    by_both: int
    mixtures_by_teacher: int
    mixtures_by_both: int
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
    teacher: Teacher, survey: Survey, selection: Selection, student: StudentLogits, teacher_mixtures: Floats
) -> Agreement:
    """`teacher_mixtures` are the teacher's logits for the mixtures of held-out segments."""
    slope, offset = student.slope, student.offset
    held_out = np.ix_(selection.held_out, selection.columns)
    detected, holds = survey.detected[held_out], survey.holds[held_out]
    thresholds = teacher.threshold_logits[selection.columns]
    by_teacher = teacher_mixtures >= thresholds
    # A student is less sure than its teacher, and would seldom reach the highest of its thresholds.
    thresholds = (thresholds + np.median(thresholds)) / 2
    excess = slope * student.segments + offset - thresholds
    # A sound library's recordings are louder and cleaner than the field, and would make the margin too low.
    field = np.array([not survey.excerpts[index].in_class_folder for index in selection.held_out])
    rows = field if holds[field].sum() >= _FEWEST_FROM_FIELD else slice(None)
    margin = _margin(excess[rows], detected[rows], holds[rows])
    by_both = (by_teacher & (slope * student.mixtures + offset - thresholds >= margin)).sum(axis=0)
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
                int(by_teacher[:, output].sum()),
                int(by_both[output]),
                *Ranking(excess[:, output], detected[:, output]).auc_and_ap(),
                _why_left_out(excess[:, output], found, holds[:, output], by_both[output]),
            )
        )
    groups = len({survey.excerpts[index].group for index in selection.held_out})
    return Agreement(tuple(classes), scarce_classes(teacher, survey, selection), len(excess), groups)


def _margin(excess: Floats, detected: Flags, holds: Flags) -> float:
    """The lowest margin at which the teacher shares enough of the student's detections.

    One margin serves all classes, since most have too few held-out detections for one of their own. A
    labelled call that the teacher missed counts neither way.
    """
    for margin in _MARGINS:
        shared = detected[(excess >= margin) & (detected | ~holds)]
        if shared.sum() >= SHARED_WITH_TEACHER * len(shared):
            return float(margin)
    return math.inf


def _why_left_out(excess: Floats, found: Flags, holds: Flags, mixtures_found: int) -> str | None:
    if not (found & holds).any() and mixtures_found < _FEWEST_MIXTURES_FOUND:
        return f"the student misses it in its {holds.sum()} held-out segment(s), and in mixtures of them"
    if Ranking(excess, holds).auc_and_ap()[0] < _LEAST_AUC:
        return "the student scores other segments about as high as those that hold it"
    return None
