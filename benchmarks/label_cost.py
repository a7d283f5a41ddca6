"""What one species list for each clip costs against the start and end of every call, on nips4b/train.

    python benchmarks/label_cost.py WORK

The network, recipe and three folds are the same. Each clip is scored by the int8 network that never met its
group. The same command resumes.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

from tinamou.model.classifier import Ensemble
from tinamou_tools.evaluation.metrics import RESAMPLES, summarise
from tinamou_tools.evaluation.scoring import join_scores, score_recordings
from tinamou_tools.evaluation.summary_text import summary_lines
from tinamou_tools.labels.classes import read_classes
from tinamou_tools.labels.dataset import load_dataset
from tinamou_tools.labels.model import IGNORED, Event
from tinamou_tools.training.plan import plan_training
from tinamou_tools.training.recipe import FrontEndRecipe, Recipe
from tinamou_tools.training.train import FoldTrainer

DATA = Path(os.environ["TINAMOU_DATA"]) / "nips4b"
RECIPE = Recipe(
    architecture="lean-mil",
    front_end=FrontEndRecipe(low_hz=800, high_hz=11_000),
    scene_s=5.1,
    segment_loss=1,
    folds=3,
)


def without_times(recording):
    labels = sorted({event.label for event in recording.events} - {IGNORED})
    return replace(
        recording, timed=False, events=tuple(Event(0, recording.duration_s, one) for one in labels)
    )


def main(work):
    timed = load_dataset([DATA / "train"]).recordings
    for name, recordings in {"a list": [without_times(one) for one in timed], "every call": timed}.items():
        trainer, parts = (
            FoldTrainer(plan_training(recordings, RECIPE, read_classes(DATA / "classes.csv").entries), work),
            [],
        )
        for fold in range(RECIPE.folds):
            bundle = trainer.write(
                trainer.fit(fold, f"{name}, fold {fold + 1}", validate=False), trainer.folder / f"fold{fold}"
            )
            parts.append(score_recordings(Ensemble([bundle]), trainer.plan.held_out(fold)))
        marks = sum(len(recording.events) for recording in recordings)
        lines = summary_lines(summarise(join_scores(parts), RESAMPLES))
        print(
            f"{name}: {marks} labels.", *(line for line in lines if line.startswith(("Macro", "Not scored")))
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
