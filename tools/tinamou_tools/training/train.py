"""Labels in; a calibrated int8 bundle, its float checkpoint and a report out."""

import shutil
import sys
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
from tinamou_tools.evaluation.metrics import Summary, summarise
from tinamou_tools.evaluation.originals import float_folder
from tinamou_tools.evaluation.pictures import f1_by_epoch
from tinamou_tools.evaluation.report import write_report
from tinamou_tools.evaluation.scoring import Scored, join, score_recordings
from tinamou_tools.labels.classes import ClassEntry
from tinamou_tools.labels.dataset import Dataset
from tinamou_tools.labels.duplicates import fingerprint
from tinamou_tools.labels.model import LabelledRecording
from tinamou_tools.packing import check_destination, write_bundle
from tinamou_tools.training import checkpoint
from tinamou_tools.training.account import caveats, describe, provenance_of
from tinamou_tools.training.architectures import build
from tinamou_tools.training.calibration import HeldOut, calibrate
from tinamou_tools.training.conversion import to_tflite
from tinamou_tools.training.epochs import best_epoch
from tinamou_tools.training.plan import for_training, make_plan
from tinamou_tools.training.recipe import Recipe
from tinamou_tools.training.trainer import Trainer, lessons_for, open_store

_FITTING_SHARE = 0.85  # of a time budget; converting and scoring take the rest


@dataclass(frozen=True)
class Trained:
    bundle: Bundle
    report: Path
    scored: Scored
    out_of_fold: Summary
    notes: list[str]


def train(
    dataset: Dataset,
    recipe: Recipe,
    out: Path,
    entries: Sequence[ClassEntry] = (),
    start: checkpoint.Checkpoint | None = None,
    minutes: float | None = None,
) -> Trained:
    deadline = time.monotonic() + minutes * 60 * _FITTING_SHARE if minutes else None
    out, recordings = out.resolve(), dataset.recordings
    float_out, work, report = float_folder(out), Path(f"{out}.work"), Path(f"{out}.html")
    check_destination(out)
    check_destination(float_out)
    if report.exists() and not float_out.exists():
        raise UsageError(f"The report would replace {report}. Move that file, or choose another --output.")

    fingerprints = {recording.path: fingerprint(recording.path) for recording in recordings}
    learnt = start.fingerprints if start else frozenset()
    seen_groups = frozenset(r.group for r in recordings if fingerprints[r.path] in learnt)
    plan = make_plan(recordings, _continuing(recipe, start.recipe) if start else recipe, entries, seen_groups)
    recipe = plan.recipe
    print(describe(plan), file=sys.stderr)
    trainer = Trainer(plan, work / f"{minutes or 'all'}-minutes", start)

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
    held_out = HeldOut(*np.concatenate(trials).transpose(1, 0, 2))
    classes, notes = calibrate(held_out, plan.classes, recipe.precision, recipe.calls_per_hour)
    scored = join([
        score_recordings(_calibrated(int8, classes), trainer.held_out(fold), _calibrated(original, classes))
        for fold, (int8, original) in enumerate(folds)
    ])  # fmt: skip
    summary = summarise(scored)

    # The network that is kept learns from everything.
    mean_steps = round(np.mean(steps))
    epoch = round(np.median([best_epoch(own).number for own in histories])) if plan.weak else recipe.epochs
    fitted = trainer.fit(None, "Final network", steps=mean_steps, until=epoch / recipe.epochs)
    provenance = provenance_of(plan, fitted.course.steps, summary, start)
    trainer.write(fitted, float_out, classes, provenance, int8=False)
    checkpoint.save(float_out, fitted.model, recipe, plan.outputs, learnt.union(fingerprints.values()))
    bundle = trainer.write(fitted, out, classes, provenance)

    notes = [*caveats(plan, mean_steps, epoch), *notes]
    if deaf := [one.name for one in (*summary.classes, *summary.interference) if one.recall == 0]:
        notes.append(
            f"No held-out call reaches the threshold for {', '.join(deaf)}, so expect few detections. "
            "Label more of them, or ask for less precision in the recipe."
        )
    title = f"{out.name}: cross-validation over {recipe.folds} folds"
    curves = [np.array([astuple(one)[:3] for one in own]) for own in histories if own]
    write_report(
        report, scored, title, [*notes, *dataset.notes], epochs=f1_by_epoch(curves) if curves else None
    )
    shutil.rmtree(trainer.folder.parent)
    if not any(work.iterdir()):
        work.rmdir()
    return Trained(bundle, report, scored, summary, notes)


def convert(start: checkpoint.Checkpoint, recordings: Sequence[LabelledRecording], out: Path) -> Bundle:
    """Quantise a checkpoint again, on scenes from `recordings`. Its calibration and thresholds carry over."""
    check_destination(out)
    if out.resolve() == start.bundle.folder.resolve():
        raise UsageError(f"{out} is the checkpoint itself. Name another folder.")
    manifest, recipe = start.bundle.manifest, start.recipe
    assert not isinstance(manifest.front_end, Waveform)
    model = build(recipe.architecture, len(start.outputs), manifest.front_end.shape[1], recipe.width)
    start.load_into(model, start.outputs)
    with tempfile.TemporaryDirectory() as work:
        targets = {entry.name for entry in manifest.classes if entry.kind == "target"}
        store = open_store(for_training(recordings, targets), manifest.front_end, Path(work, "spectra"))
        samples = lessons_for(model, store, store.pieces, start.outputs, recipe).samples()
        network = to_tflite(model, len(recipe.classes), samples)
    return write_bundle(
        out,
        network,
        front_end=manifest.front_end,
        pooling=manifest.pooling,
        classes=manifest.classes,
        region=manifest.region,
        provenance=manifest.provenance,
    )


def _continuing(recipe: Recipe, earlier: Recipe) -> Recipe:
    """Weights fit only the network and the band that they were trained with."""
    kept = {field: getattr(earlier, field) for field in ("architecture", "width", "front_end")}
    for field, value in kept.items():
        if getattr(recipe, field) not in (value, getattr(Recipe(), field)):
            raise UsageError(f"With --start-from the {field} is the starting model's. Do not set another.")
    return msgspec.structs.replace(recipe, **kept)


def _calibrated(bundle: Bundle, classes: Sequence[ModelClass]) -> Ensemble:
    return Ensemble(
        [replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, classes=tuple(classes)))]
    )
