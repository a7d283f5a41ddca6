"""Train europe20, and give its cross-validated figures on the NIPS4B clips alone.

    python benchmarks/europe20.py BUNDLE

It is `tinamou-tools train` on nips4b/train and a folder of hard negatives: the speech, and the tuning halves
of false_alarms.py. The presence clips stay out of the weights, as their licences are mixed.
"""

import csv
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from false_alarms import half_of, sources

from tinamou_tools.evaluation.metrics import RESAMPLES, summarise
from tinamou_tools.evaluation.summary_text import summary_lines
from tinamou_tools.labels.dataset import load_dataset
from tinamou_tools.labels.options import LabelOptions
from tinamou_tools.training.job import prepare_job
from tinamou_tools.training.recipe import load_recipe
from tinamou_tools.training.train import train

DATA = Path(os.environ["TINAMOU_DATA"]).resolve()
RECIPE = Path(__file__).parent.parent / "models/europe20/recipe.yaml"


def copy_negatives(folder):
    members = [(path, path.stem.split("_")[0]) for path in sorted(DATA.glob("interference/speech/*.flac"))]
    for name, source in sources(DATA).items():
        tuning = [] if name.startswith("presence") else half_of(source, "tuning")
        members += [(path, f"{name}-{group}") for path, group in source if path in tuning]
    (folder / "no_calls").mkdir(parents=True, exist_ok=True)
    for path, _ in members:
        shutil.copy2(path, folder / "no_calls")
    with (folder / "groups.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("file", "group"), *((path.name, group) for path, group in members)])


def main(out):
    negatives = out.with_suffix(".negatives")
    copy_negatives(negatives)
    dataset = load_dataset(
        [DATA / "nips4b/train", negatives], LabelOptions(classes=DATA / "nips4b/classes.csv")
    )
    scored = train(prepare_job(dataset, load_recipe(RECIPE), out)).scored
    shutil.rmtree(negatives)
    rows = np.flatnonzero([recording.path.is_relative_to(DATA) for recording, _ in scored.segments])
    arrays = {
        name: getattr(scored, name)[rows] for name in ("scores", "truth", "float_scores", "peak_start_s")
    }
    nips4b = replace(scored, segments=tuple(scored.segments[row] for row in rows), **arrays)
    print(*summary_lines(summarise(nips4b, RESAMPLES)), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
