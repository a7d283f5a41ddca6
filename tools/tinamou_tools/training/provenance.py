"""The text about a training run: its announcement, the report's caveats, and the bundle's provenance."""

from datetime import date
from importlib.metadata import version

from tinamou.analyze.regions import band_hz
from tinamou_tools.evaluation.metrics import EvaluationSummary
from tinamou_tools.training.checkpoint import Checkpoint
from tinamou_tools.training.duration import FEWEST_STEPS
from tinamou_tools.training.missed_classes import (
    classes_in_one_fold,
    missed_classes,
    untested_classes,
    why_not_found,
)
from tinamou_tools.training.plan import NEVER_HELD_OUT, TrainingPlan


def describe_plan(plan: TrainingPlan) -> str:
    low_hz, high_hz = band_hz(plan.front_end)
    return (
        f"Training {plan.recipe.architecture} for {len(plan.classes)} class(es) in "
        f"{low_hz:g} to {high_hz:g} Hz. If it stops, this command resumes it."
    )


def why_missed(plan: TrainingPlan, steps: int, summary: EvaluationSummary) -> str:
    """A training that was too short says nothing about the labels, so then they are not blamed."""
    missed = missed_classes(plan, summary)
    if steps < plan.recipe.steps:
        cause = f"--minutes left time for only {steps} of the recipe's {plan.recipe.steps} steps"
    elif steps < FEWEST_STEPS:
        cause = f"the recipe has only {steps} steps"
    else:
        return why_not_found(plan, summary, missed)
    return f"The model did not find {', '.join(missed)} in held-out groups, and {cause}. Train for longer."


def caveats(plan: TrainingPlan, steps: int, epoch_share: float, summary: EvaluationSummary) -> list[str]:
    notes = ["Each group was scored by a network that never met it. The bundle then learnt from all."]
    if seen := plan.folds.count(NEVER_HELD_OUT):
        notes.append(
            f"The figures and thresholds leave out {seen} recording(s), from groups that the starting model "
            "had learnt."
        )
    if missed := missed_classes(plan, summary):
        notes.append(
            f"Warning: the bundle does not listen for {', '.join(missed)}. "
            f"{why_missed(plan, steps, summary)} The figures cover every class that was trained."
        )
    if plan.weak:
        notes.append(
            f"The bundle is the network from {epoch_share:.0%} of the way through its "
            "training. The held-out groups chose that epoch, so their figures lean high."
        )
    if len(plan.evaluation_recordings) > len(plan.field_recordings):
        notes.append("The figures come from the classes' folders, with other classes counted as absent.")
    if untested := untested_classes(plan, summary):
        notes.append(
            f"Warning: the bundle lists {', '.join(untested)} untested, as no fold could both learn and test "
            "them. Any figures for them mean nothing. Label them in field recordings from two sites or days."
        )
    if steps < plan.recipe.steps:
        notes.append(f"The time budget allowed {steps} of the recipe's {plan.recipe.steps} steps.")
    return notes


def describe_training_data(plan: TrainingPlan) -> str:
    hours = sum(recording.duration_s for recording in plan.recordings) / 3600
    groups = len({recording.group for recording in plan.recordings})
    return f"{len(plan.recordings)} recordings in {groups} groups, {hours:.2f} hours"


def provenance_of(
    plan: TrainingPlan, steps: int, summary: EvaluationSummary, start: Checkpoint | None
) -> dict[str, str]:
    provenance = {
        "made": f"{date.today()} by tinamou {version('tinamou')} with tensorflow {version('tensorflow')}",
        "network": f"{plan.recipe.architecture}, {steps} steps, seed {plan.recipe.seed}",
        "data": describe_training_data(plan),
    }
    if summary.macro_auc is not None and not classes_in_one_fold(plan):
        provenance["out_of_fold"] = f"macro AUC {summary.macro_auc:.3f}, macro AP {summary.macro_ap:.3f}"
    if missed := missed_classes(plan, summary):
        provenance["left_out"] = ", ".join(missed)
    if untested := untested_classes(plan, summary):
        provenance["untested"] = ", ".join(untested)
    if start:
        provenance["started_from"] = f"{start.bundle.manifest.name} {start.bundle.manifest.sha256[:12]}"
    return provenance
