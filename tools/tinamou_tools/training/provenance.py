"""A training in words: what it will do, what its figures rest on, and what the bundle records of it."""

from datetime import date
from importlib.metadata import version

from tinamou.analyze.regions import band_hz
from tinamou_tools.evaluation.metrics import EvaluationSummary
from tinamou_tools.labels.model import LabelledRecording
from tinamou_tools.training.checkpoint import Checkpoint
from tinamou_tools.training.plan import NEVER_HELD_OUT, TrainingPlan, with_non_targets_timed


def evaluation_recordings(plan: TrainingPlan) -> list[LabelledRecording]:
    """The recordings that the report scores: those from the field, if they hold any target."""
    field, targets = _from_field(plan), plan.targets
    holds = any(event.label in targets for recording in field for event in recording.events)
    return field if holds else list(plan.recordings)


def _from_field(plan: TrainingPlan) -> list[LabelledRecording]:
    as_taught = with_non_targets_timed(plan.recordings, plan.targets)
    return [
        r for r, taught in zip(plan.recordings, as_taught, strict=True) if taught.timed or not r.from_folder
    ]


def describe_plan(plan: TrainingPlan) -> str:
    low_hz, high_hz = band_hz(plan.front_end)
    return (
        f"Training {plan.recipe.architecture} for {len(plan.classes)} class(es) in "
        f"{low_hz:g} to {high_hz:g} Hz. If it stops, this command resumes it."
    )


def _untestable(plan: TrainingPlan) -> list[str]:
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
    if deaf := [one.name for one in (*summary.classes, *summary.interference) if one.recall == 0]:
        notes.append(
            f"Warning: no held-out call reaches the threshold for {', '.join(deaf)}, so expect few "
            "detections. Label more of them, train for longer, or ask for less precision in the recipe."
        )
    if plan.weak:
        notes.append(
            f"The bundle is the network from {epoch / plan.recipe.epochs:.0%} of the way through its "
            "training. The held-out groups chose that epoch, so their figures lean high."
        )
    if len(evaluation_recordings(plan)) > len(_from_field(plan)):
        notes.append("The figures come from the classes' folders, with other classes counted as absent.")
    if alone := _untestable(plan):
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
    if summary.macro_auc is not None and not _untestable(plan):
        provenance["out_of_fold"] = f"macro AUC {summary.macro_auc:.3f}, macro AP {summary.macro_ap:.3f}"
    if start:
        provenance["started_from"] = f"{start.bundle.manifest.name} {start.bundle.manifest.sha256[:12]}"
    return provenance
