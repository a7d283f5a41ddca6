"""The paper's experiment: several architectures on the same folds, with repeats."""

import csv
import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from matplotlib.figure import Figure

from tinamou.errors import TinamouError
from tinamou.model.bundle import load_bundle
from tinamou.model.classifier import Ensemble
from tinamou.model.timing import noise_segment, time_stages
from tinamou_tools.evaluation.metrics import summarise
from tinamou_tools.evaluation.scoring import score_recordings
from tinamou_tools.labels.classes import ClassEntry
from tinamou_tools.labels.model import LabelledRecording
from tinamou_tools.training.architectures import measure_network
from tinamou_tools.training.catalogue import canonical_name
from tinamou_tools.training.job import plan_folder
from tinamou_tools.training.plan import TrainingPlan, plan_training
from tinamou_tools.training.recipe import Recipe
from tinamou_tools.training.train import FoldTrainer

_TIMING_ROUNDS = 5


class SweepRun(msgspec.Struct, frozen=True):
    architecture: str
    repeat: int
    receptive_field: int
    macro_auc: float
    macro_ap: float
    unscored: str
    processing_factor: float = 0


def sweep(
    recordings: Sequence[LabelledRecording],
    recipes: Sequence[Recipe],
    entries: Sequence[ClassEntry],
    repeats: int,
    out: Path,
) -> list[SweepRun]:
    """Each repeat has its own seed and holds out the next fold. A finished run is not done again."""
    named = {canonical_name(recipe.architecture): recipe for recipe in recipes}
    runs, bundles = [], {}
    for repeat in range(repeats):
        for name, recipe in named.items():
            own = msgspec.structs.replace(recipe, seed=recipe.seed + repeat)
            plan = plan_training(recordings, own, entries)
            folder = plan_folder(plan, out / "runs") / f"repeat{repeat}"
            if not (folder / "run.json").exists():
                _train_and_score(
                    plan, repeat, out / "runs", folder, f"{name}, repeat {repeat + 1} of {repeats}"
                )
            runs.append(msgspec.json.decode((folder / "run.json").read_bytes(), type=SweepRun))
            bundles[name] = folder

    # Timed last and in turns, so that a busy spell on the machine cannot favour one network.
    ensembles = {name: Ensemble([load_bundle(folder)]) for name, folder in bundles.items()}
    rounds = [
        [time_stages(ensemble, noise_segment(), 3).processing_factor for ensemble in ensembles.values()]
        for _ in range(_TIMING_ROUNDS)
    ]
    factors = dict(zip(ensembles, np.median(rounds, axis=0).round().tolist(), strict=True))
    runs = [msgspec.structs.replace(run, processing_factor=factors[run.architecture]) for run in runs]
    with (out / "sweep.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([SweepRun.__struct_fields__, *map(msgspec.structs.astuple, runs)])
    plot_sweep(runs).savefig(out / "sweep.png", dpi=100)
    return runs


def _train_and_score(plan: TrainingPlan, repeat: int, work: Path, folder: Path, title: str) -> None:
    recipe, trainer = plan.recipe, FoldTrainer(plan, work)
    fold = repeat % recipe.folds
    fitted = trainer.fit(fold, title, validate=False)
    shutil.rmtree(folder, ignore_errors=True)
    summary = summarise(score_recordings(Ensemble([trainer.write(fitted, folder)]), plan.held_out(fold)))
    (trainer.folder / "spectra").unlink()  # the cached features are large, and quick to make again
    if summary.macro_auc is None or summary.macro_ap is None:
        raise TinamouError(f"Fold {fold + 1} holds no target class to score. Use fewer folds in the recipe.")
    size = measure_network(recipe.architecture, len(plan.classes), plan.front_end.shape[1], recipe.width)
    unscored = f"{len(summary.unscored)}: {'; '.join(summary.unscored)}" if summary.unscored else ""
    auc, ap = round(summary.macro_auc, 4), round(summary.macro_ap, 4)
    run = SweepRun(recipe.architecture, repeat, size.receptive_field, auc, ap, unscored)
    (folder / "run.part").write_bytes(msgspec.json.encode(run))
    (folder / "run.part").replace(folder / "run.json")


def plot_sweep(runs: Sequence[SweepRun]) -> Figure:
    """A line through the means of each series, and a dot for each repeat."""
    figure = Figure(figsize=(10, 7), layout="constrained")
    panels = figure.subplots(2, 2, sharex="col", sharey="row")
    series: dict[str, dict[str, list[SweepRun]]] = {}
    for run in sorted(runs, key=lambda run: run.receptive_field):
        family = run.architecture.split("-")[0].rstrip("0123456789")
        series.setdefault(family, {}).setdefault(run.architecture, []).append(run)
    x_titles = {
        "receptive_field": "Receptive field (time bins)",
        "processing_factor": "Processing factor (one thread)",
    }
    y_titles = {"macro_auc": "Macro AUC", "macro_ap": "Macro AP"}
    for row, (score, score_title) in zip(panels, y_titles.items(), strict=True):
        for panel, (measure, measure_title) in zip(row, x_titles.items(), strict=True):
            by_field = measure == "receptive_field"
            for index, members in enumerate(series.values()):
                places = [getattr(own[0], measure) for own in members.values()]
                scores = [[getattr(run, score) for run in own] for own in members.values()]
                panel.plot(places, np.mean(scores, axis=1), "o-" if by_field else "o", color=f"C{index}")
                panel.plot(places, scores, ".", color=f"C{index}", alpha=0.35)
                for name, place, own in zip(members, places, scores, strict=True):
                    panel.annotate(name, (place, float(np.mean(own))), (5, 5), textcoords="offset points")
            panel.set(xlabel=measure_title, ylabel=score_title)
            panel.margins(0.1)
            if by_field:
                fields = sorted({run.receptive_field for run in runs})
                panel.set_xscale("log")
                panel.set_xticks(fields, map(str, fields))
                panel.minorticks_off()
            panel.grid(alpha=0.3)
            panel.label_outer()
    return figure
