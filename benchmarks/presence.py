"""Deep MIL as published against lean-mil, on the clips that say only whether they hold a bird.

    python benchmarks/presence.py WORK [--only NAME...] [--seeds N] [--test]

Each seed holds out another fifth of presence/train, which picks the epoch and the threshold with the best F1.
The int8 networks are scored through the sensor's classifier: on that fifth, or with --test on presence/test.
Finished networks are kept in WORK, so empty it after a change. The figure of F1 by epoch goes there too.
"""

import argparse
import csv
import json
import os
import shutil
from dataclasses import astuple
from pathlib import Path

import msgspec
import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import f1_score, roc_auc_score

from tinamou.model.classifier import load_ensemble
from tinamou_tools.evaluation.scoring import score_recordings
from tinamou_tools.labels.dataset import load_dataset
from tinamou_tools.training.plan import plan_training
from tinamou_tools.training.recipe import FrontEndRecipe, load_recipe
from tinamou_tools.training.train import FoldTrainer

DATA = Path(os.environ["TINAMOU_DATA"]) / "presence"
RECIPES = {
    f"deep-mil-{count}": msgspec.structs.replace(
        load_recipe(None, "deep-mil"), front_end=FrontEndRecipe(coefficients=count)
    )
    for count in (15, 30, 60, 120)
} | {"lean-mil": load_recipe(Path("presence"))}
SOURCES = {
    row["file"]: row["source"]
    for part in ("train", "test")
    for row in csv.DictReader((DATA / part / "labels.csv").read_text().splitlines())
}


def score_with_sources(bundle, recordings):
    scored = score_recordings(load_ensemble([bundle]), recordings)
    sources = np.array([SOURCES[recording.path.name] for recording, _ in scored.segments])
    return scored.scores[:, 0], scored.truth[:, 0], sources


def train_or_load(recipe, seed, folder, recordings):
    """The held-out recordings, and (epochs, 3) of number, training F1 and validation F1."""
    plan = plan_training(recordings, msgspec.structs.replace(recipe, seed=seed, folds=5))
    if not (folder / "epochs.json").exists():
        trainer = FoldTrainer(plan, folder.with_suffix(".work"))
        fitted = trainer.fit(seed, folder.name)
        trainer.write(fitted, folder)
        trainer.write(fitted, folder.with_suffix(".float"), int8=False)
        (folder / "epochs.json").write_text(json.dumps([astuple(one)[:3] for one in fitted.state.epochs]))
        shutil.rmtree(folder.with_suffix(".work"))
    held_out = [recording for recording, fold in zip(recordings, plan.folds, strict=True) if fold == seed]
    return held_out, np.array(json.loads((folder / "epochs.json").read_text()))


def f1_and_auc_by_source(bundle, held_out, recordings):
    score, truth, _ = score_with_sources(bundle, held_out)
    threshold = max(np.unique(score), key=lambda least: f1_score(truth, score >= least))
    score, truth, sources = score_with_sources(bundle, recordings)
    parts = [sources != "", sources == "ff1010bird", sources == "warblrb10k"]
    return [
        figure
        for part in parts
        for figure in (
            f1_score(truth[part], score[part] >= threshold),
            roc_auc_score(truth[part], score[part]),
        )
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--test", action="store_true")
    options = parser.parse_args()
    recordings = load_dataset([DATA / "train"]).recordings
    test = load_dataset([DATA / "test"]).recordings if options.test else None
    figure = Figure(figsize=(2.3 * len(options.only), 2.8), layout="constrained")
    panels = figure.subplots(1, len(options.only), sharey=True, squeeze=False)[0]
    print("Mean and deviation over seeds. Swing and gap are over the second half of the epochs.")
    titles = "F1", "AUC", "F1 ff1010", "AUC ff1010", "F1 warblr", "AUC warblr", "AUC float", "swing", "gap"
    print(" " * 13, *(f"{title:<13}" for title in titles))
    for name, panel in zip(options.only, panels, strict=True):
        rows = []
        for seed in range(options.seeds):
            folder = options.work / f"{name}-seed{seed}"
            held_out, epochs = train_or_load(RECIPES[name], seed, folder, recordings)
            late = epochs[len(epochs) // 2 :]
            original = f1_and_auc_by_source(folder.with_suffix(".float"), held_out, test or held_out)[1]
            swing, gap = np.abs(np.diff(late[:, 2])).mean(), np.mean(late[:, 1] - late[:, 2])
            rows.append([*f1_and_auc_by_source(folder, held_out, test or held_out), original, swing, gap])
            lines = panel.plot(*epochs.T[:2], "#8a8f94", *epochs.T[::2], "#1f6390", linewidth=0.7)
        print(f"{name:<13}", *(f"{np.mean(own):.3f} ± {np.std(own):.3f}" for own in np.transpose(rows)))
        panel.set(title=name, xlabel="Epoch", ylabel="F1", ylim=(0, 1.02))
        panel.label_outer()
    panel.legend(lines, ["training", "validation"], frameon=False, loc="lower right")
    figure.savefig(options.work / "presence.png", dpi=100)
    if test:
        _, truth, sources = score_with_sources(folder, test)
        print(f"Guessing from the source alone: F1 {f1_score(truth, sources == 'warblrb10k'):.3f}")


if __name__ == "__main__":
    main()
