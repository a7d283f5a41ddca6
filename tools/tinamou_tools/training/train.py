"""Labels in; a calibrated int8 bundle, its float checkpoint and a report out."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from tinamou.errors import UsageError
from tinamou.model.bundle import Bundle, ModelClass
from tinamou.model.classifier import Ensemble
from tinamou.model.frontends import Waveform
from tinamou_tools.bundles.folders import float_folder, keep_earlier, training_report
from tinamou_tools.bundles.packing import check_destination, write_bundle
from tinamou_tools.evaluation.metrics import RESAMPLES, EvaluationSummary, summarise
from tinamou_tools.evaluation.pictures import f1_by_epoch
from tinamou_tools.evaluation.report import write_report
from tinamou_tools.evaluation.scoring import LabelledScores, join_scores, score_recordings
from tinamou_tools.labels.model import LabelledRecording
from tinamou_tools.training import checkpoint
from tinamou_tools.training.architectures import build_network, load_weights
from tinamou_tools.training.calibration import HeldOutLogits, calibrate
from tinamou_tools.training.conversion import to_tflite
from tinamou_tools.training.job import TrainingJob
from tinamou_tools.training.plan import with_non_targets_timed
from tinamou_tools.training.provenance import caveats, provenance_of
from tinamou_tools.training.trainer import Trainer, cache_features, make_batch_source
from tinamou_tools.training.validation import best_epoch

_FITTING_SHARE = 0.85  # of a time budget; converting and scoring take the rest


@dataclass(frozen=True)
class TrainingResult:
    bundle: Bundle
    report: Path
    scored: LabelledScores
    out_of_fold: EvaluationSummary
    notes: list[str]


def train(job: TrainingJob, minutes: float | None = None) -> TrainingResult:
    deadline = time.monotonic() + minutes * 60 * _FITTING_SHARE if minutes else None
    plan, recipe, out = job.plan, job.plan.recipe, job.out
    float_out, work, report = float_folder(out), Path(f"{out}.work"), training_report(out)
    trainer = Trainer(plan, work / f"{minutes or 'all'}-minutes", job.start)

    # Equal shares, so that the folds' networks are as well trained as the one that they vouch for.
    budget_s = max(deadline - time.monotonic(), 0.01) / (recipe.folds + 1) if deadline else None

    # One network for each fold, to learn how scores behave on recordings that a network has never met.
    folds, trials, steps, histories = [], [], [], []
    for fold in range(recipe.folds):
        fitted = trainer.fit(fold, f"Fold {fold + 1} of {recipe.folds}", budget_s)
        steps.append(fitted.course.steps)
        histories.append(fitted.course.epochs)
        int8 = trainer.write(fitted, trainer.folder / f"fold{fold}")
        folds.append((int8, trainer.write(fitted, trainer.folder / f"fold{fold}.float", int8=False)))
        trials.append(trainer.try_out(int8, fold))
    held_out = HeldOutLogits(*np.concatenate(trials).transpose(1, 0, 2))
    classes, notes = calibrate(held_out, plan.classes, recipe.precision, recipe.calls_per_hour)
    scored = join_scores([
        score_recordings(_calibrated(int8, classes), trainer.held_out(fold), _calibrated(original, classes))
        for fold, (int8, original) in enumerate(folds)
    ])  # fmt: skip
    summary = summarise(scored, RESAMPLES)

    # The network that is kept learns from everything.
    mean_steps = round(np.mean(steps))
    epoch = round(np.median([best_epoch(own).number for own in histories])) if plan.weak else recipe.epochs
    fitted = trainer.fit(None, "Final network", steps=mean_steps, until=epoch / recipe.epochs)
    provenance = provenance_of(plan, fitted.course.steps, summary, job.start)
    keep_earlier(out)
    trainer.write(fitted, float_out, classes, provenance, int8=False)
    checkpoint.save(float_out, fitted.model.get_weights(), recipe, plan.outputs, job.fingerprints)
    bundle = trainer.write(fitted, out, classes, provenance)

    notes = [*caveats(plan, mean_steps, epoch, summary), *notes]
    title = f"{out.name}: cross-validation over {recipe.folds} folds"
    curves = [np.array([astuple(one)[:3] for one in own]) for own in histories if own]
    epochs = f1_by_epoch(curves) if curves else None
    write_report(report, scored, title, [*notes, *job.dataset.report_notes], summary, epochs)
    shutil.rmtree(trainer.folder.parent)
    if not any(work.iterdir()):
        work.rmdir()
    return TrainingResult(bundle, report, scored, summary, notes)


def convert(start: checkpoint.Checkpoint, recordings: Sequence[LabelledRecording], out: Path) -> Bundle:
    """Quantise a checkpoint again, on scenes from `recordings`. Its calibration and thresholds carry over."""
    check_destination(out)
    if out.resolve() == start.bundle.folder.resolve():
        raise UsageError(f"{out} is the checkpoint itself. Name another folder.")
    if float_folder(out).exists() and float_folder(out).resolve() != start.bundle.folder.resolve():
        raise UsageError(
            f"{out} has a checkpoint of its own. Convert that one, or give --output a new folder."
        )
    manifest, recipe = start.bundle.manifest, start.recipe
    assert not isinstance(manifest.front_end, Waveform)
    model = build_network(recipe.architecture, len(start.outputs), manifest.front_end.shape[1], recipe.width)
    load_weights(model, start.outputs, start)
    with tempfile.TemporaryDirectory() as work:
        targets = {entry.name for entry in manifest.classes if entry.kind == "target"}
        store = cache_features(
            with_non_targets_timed(recordings, targets), manifest.front_end, Path(work, "spectra")
        )
        samples = make_batch_source(model, store, store.pieces, start.outputs, recipe).samples()
        network = to_tflite(model, len(recipe.classes), samples)
    keep_earlier(out)
    return write_bundle(
        out,
        network,
        front_end=manifest.front_end,
        pooling=manifest.pooling,
        classes=manifest.classes,
        region=manifest.region,
        provenance=manifest.provenance,
    )


def _calibrated(bundle: Bundle, classes: Sequence[ModelClass]) -> Ensemble:
    return Ensemble(
        [replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, classes=tuple(classes)))]
    )
