"""The text about a training run: its announcement, the report's caveats, and the bundle's provenance."""

from datetime import date
from importlib.metadata import version

from tinamou.analyze.regions import band_hz
from tinamou_tools.evaluation.metrics import EvaluationSummary
from tinamou_tools.training.checkpoint import Checkpoint
from tinamou_tools.training.plan import NEVER_HELD_OUT, TrainingPlan


def describe_plan(plan: TrainingPlan) -> str:
    low_hz, high_hz = band_hz(plan.front_end)
    return (
        f"Training {plan.recipe.architecture} for {len(plan.classes)} class(es) in "
        f"{low_hz:g} to {high_hz:g} Hz. If it stops, this command resumes it."
    )


def _classes_in_one_fold(plan: TrainingPlan) -> list[str]:
    folds_of: dict[str, set[int]] = {entry.name: set() for entry in plan.classes}
    for recording, fold in zip(plan.recordings, plan.folds, strict=True):
        for event in recording.events:
            folds_of.get(event.label, set()).add(fold)
    return [name for name, folds in folds_of.items() if len(folds) < 2]


def caveats(plan: TrainingPlan, steps: int, epoch: int, summary: EvaluationSummary) -> list[str]:
    notes = ["Each group was scored by a network that never met it. The bundle then learnt from all."]
    if seen := plan.folds.count(NEVER_HELD_OUT):
        notes.append(
            f"The figures and thresholds leave out {seen} recording(s), from groups that the starting model "
            "had learnt."
        )
    if undetected := [one.name for one in (*summary.classes, *summary.interference) if one.recall == 0]:
        notes.append(
            f"Warning: no held-out call reaches the threshold for {', '.join(undetected)}, so expect few "
            "detections. Label more of them, train for longer, or ask for less precision in the recipe."
        )
    if plan.weak:
        notes.append(
            f"The bundle is the network from {epoch / plan.recipe.epochs:.0%} of the way through its "
            "training. The held-out groups chose that epoch, so their figures lean high."
        )
    if len(plan.evaluation_recordings) > len(plan.field_recordings):
        notes.append("The figures come from the classes' folders, with other classes counted as absent.")
    if alone := _classes_in_one_fold(plan):
        notes.append(
            f"Warning: the figures for {', '.join(alone)} mean nothing, as no fold could both learn and test "
            "them. Label them at other sites or on other days."
        )
    if steps < plan.recipe.steps:
        notes.append(
            f"The time budget ended training after {steps} of the recipe's {plan.recipe.steps} steps."
        )
    return notes


def provenance_of(
    plan: TrainingPlan, steps: int, summary: EvaluationSummary, start: Checkpoint | None
) -> dict[str, str]:
    hours = sum(recording.duration_s for recording in plan.recordings) / 3600
    groups = len({recording.group for recording in plan.recordings})
    provenance = {
        "made": f"{date.today()} by tinamou {version('tinamou')} with tensorflow {version('tensorflow')}",
        "network": f"{plan.recipe.architecture}, {steps} steps, seed {plan.recipe.seed}",
        "data": f"{len(plan.recordings)} recordings in {groups} groups, {hours:.2f} hours",
    }
    if summary.macro_auc is not None and not _classes_in_one_fold(plan):
        provenance["out_of_fold"] = f"macro AUC {summary.macro_auc:.3f}, macro AP {summary.macro_ap:.3f}"
    if start:
        provenance["started_from"] = f"{start.bundle.manifest.name} {start.bundle.manifest.sha256[:12]}"
    return provenance
