"""Students taught by `tinamou-tools teach`: their accuracy, their false alarms and their cost.

    python benchmarks/teaching.py FOLDER [head] [plain] [hundred] [--score test] [--cost]

`head` is taught by a head on BirdNET that learnt from nips4b/train, with that folder's labels. `plain` is
taught by BirdNET itself, from the same sound without any labels. `hundred` learns a hundred species. A bundle
that FOLDER already holds is not made again. It needs TINAMOU_DATA.

Without `--score test` it scores nips4b/train and the tuning halves of false_alarms.py. Score the test data
only once a recipe is frozen.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import false_alarms
import msgspec
import numpy as np
import replaying

from rigs.birdnet import birdnet_model
from rigs.commands import TOOLS
from tinamou.audio.segments import SEGMENT_SAMPLES
from tinamou.model.bundle import Bundle, ModelClass, load_bundle
from tinamou.model.classifier import Ensemble
from tinamou.model.timing import noise_segment, time_stages
from tinamou.recordings.files import find_recordings
from tinamou_tools.evaluation.metrics import summarise
from tinamou_tools.evaluation.scoring import score_recordings
from tinamou_tools.labels.dataset import load_dataset
from tinamou_tools.labels.options import LabelOptions

DATA = Path(os.environ["TINAMOU_DATA"]).resolve()
CLASSES = DATA / "nips4b/classes.csv"
SOUND = [DATA / "nips4b/train", DATA / "nips4b/unlabelled", DATA / "focal"]
NOT_IN_BIRDNET = {
    "Carduelis spinus",
    "Coloeus monedula",
    "Sylvia communis",
    "Sylvia curruca",
}  # by these names
# Most of the hundred species have just two recordings of 10 s, for which the command would leave them out.
WITH_TWO_SEGMENTS = [
    sys.executable,
    "-c",
    "from tinamou_tools import cli; from tinamou_tools.teaching import selection; "
    "selection.FEWEST_SEGMENTS = 2; cli.main()",
]


def make(bundle, *command, tools=TOOLS):
    if not (bundle / "model.yaml").exists():
        began_s = time.monotonic()
        subprocess.run([*tools, *map(str, command), "--output", bundle], check=True)
        print(f"{bundle.name} took {(time.monotonic() - began_s) / 60:.1f} minutes.", flush=True)
    return bundle


def without_labels(folder):
    """The same sound in one folder, with its groups but without its label file or its class folders."""
    if not folder.exists():
        folder.mkdir()
        for path in [*find_recordings(SOUND), SOUND[0] / "groups.csv"]:
            (folder / path.name).symlink_to(path)
    return folder


def teach(folder, name, options):
    if name == "hundred":
        species = {path.name for path in (DATA / "focal").iterdir()} - NOT_IN_BIRDNET
        (folder / "hundred.txt").write_text("\n".join(sorted(species)).replace("ignicapillus", "ignicapilla"))
        teacher = make(
            folder / "birdnet100", "import-birdnet", birdnet_model(), "--classes", folder / "hundred.txt"
        )
        return make(folder / name, "teach", teacher, SOUND[0], SOUND[2], *options, tools=WITH_TWO_SEGMENTS)
    teacher = make(folder / "birdnet20", "import-birdnet", birdnet_model(), "--classes", CLASSES)
    if name == "plain":
        return make(folder / name, "teach", teacher, without_labels(folder / "sound"), *options)
    teacher = make(folder / "nips4b-head", "train", SOUND[0], "--base", teacher, "--classes", CLASSES)
    return make(folder / name, "teach", teacher, *SOUND, "--classes", CLASSES, *options)


def score(bundle, split):
    """The means are over all 20 species. One that the bundle leaves out counts as guessed, and as missed."""
    dataset = load_dataset([DATA / "nips4b" / split], LabelOptions(classes=CLASSES))
    student = load_bundle(bundle)
    names = {entry.name for entry in student.manifest.classes}
    # The network still has an output for each species left out. They are scored too, but never detected.
    silent = [ModelClass(name=c.name, output=at, threshold=1) for at, c in enumerate(dataset.classes)]
    classes = (*student.manifest.classes, *(entry for entry in silent if entry.name not in names))
    whole = Bundle(bundle, msgspec.structs.replace(student.manifest, classes=classes))
    summary = summarise(score_recordings(Ensemble([whole]), dataset.recordings))
    listed, figures, found, calls = {one.name: one for one in summary.classes if one.name in names}, [], 0, 0
    for entry in dataset.classes:
        positives = sum(any(event.label == entry.name for event in r.events) for r in dataset.recordings)
        one = listed.get(entry.name)
        figures.append((one.auc, one.ap) if one else (0.5, positives / summary.segments))
        found += round(one.recall * positives) if one else 0
        calls += positives
    auc, ap = np.mean(figures, axis=0)
    print(
        f"{bundle.name} on nips4b/{split}, with {len(listed)} species: AUC {auc:.3f}, AP {ap:.3f}. At its "
        f"thresholds {found} of {sum(one.detections for one in summary.classes)} detections are right, and "
        f"it finds {found / calls:.0%} of {calls}. {summary.false_alarms} of {summary.empty_segments} clips "
        "without these species have a detection. With the outputs of the species left out as well: "
        f"AUC {summary.macro_auc:.3f}, AP {summary.macro_ap:.3f}.",
        flush=True,
    )
    half = "held-out" if split == "test" else "tuning"
    subprocess.run([sys.executable, false_alarms.__file__, half, "--model", bundle], check=True)


def cost(bundle):
    """The classifier alone and the whole daemon, each in turns with BirdNET's stock interpreter."""
    ensemble, noise = Ensemble([load_bundle(bundle)]), noise_segment()
    rounds = []
    for _ in range(9):
        timing = time_stages(ensemble, noise, 100)
        stock_ms = replaying.stock_ms(np.resize(noise, 3 * SEGMENT_SAMPLES))
        own_ms = [1000 * one for one in (timing.front_end_s, timing.network_s, timing.end_to_end_s)]
        rounds.append([*own_ms, stock_ms, stock_ms / own_ms[-1]])
    line = "{}: front end {:.2f} ms, network {:.2f}, in all {:.2f}. Stock BirdNET {:.0f}, ratio {:.1f}."
    print(line.format(bundle.name, *np.median(rounds, axis=0)), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        replaying.compare_replays(Path(folder), load_bundle(bundle), replaying.jura_sound(), days=24)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("students", nargs="+", choices=["head", "plain", "hundred"])
    parser.add_argument("--score", choices=["train", "test", "none"], default="train")
    parser.add_argument("--cost", action="store_true", help="time the students, which needs an idle machine")
    parser.add_argument("--minutes", help="for each student, in place of the usual schedule")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.students:
        student = teach(arguments.folder, name, ["--minutes", arguments.minutes] if arguments.minutes else [])
        if name != "hundred" and arguments.score != "none":
            score(student, arguments.score)
        if arguments.cost:
            cost(student)


if __name__ == "__main__":
    main()
