"""BirdNET's folded bundle against the stock model: its scores, its cost in a replay, and its cost live.

    python benchmarks/birdnet.py [scores] [replay] [live] [--split train] [--days 3] [--minutes 2]

With no part named, it runs all three. It needs TINAMOU_DATA. Times are processor time, over all threads.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import listening
import numpy as np
from replaying import compare_replays, jura_sound, stock_ms

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from rigs.birdnet import birdnet_model
from tinamou.model.classifier import Ensemble, run_network
from tinamou.model.network import Network
from tinamou.recordings.files import read_segments
from tinamou_tools.bundles.birdnet.fold import FRONT_END, fold_birdnet
from tinamou_tools.bundles.birdnet.importing import import_birdnet
from tinamou_tools.bundles.birdnet.places import NamedLocation
from tinamou_tools.evaluation.bench import processor_name
from tinamou_tools.evaluation.metrics import RESAMPLES, summarise
from tinamou_tools.evaluation.scoring import score_recordings
from tinamou_tools.labels.dataset import load_dataset
from tinamou_tools.labels.options import LabelOptions

DATA = Path(os.environ["TINAMOU_DATA"]).resolve()
PARTS = ["scores", "replay", "live"]


def compare_scores(folder, split):
    stock = Network(birdnet_model(), FRONT_END.shape)
    everything = fold_birdnet(birdnet_model().read_bytes(), range(stock.outputs))
    (folder / "all.tflite").write_bytes(everything)
    folded = Network(folder / "all.tflite", FRONT_END.shape)
    classes = DATA / "nips4b/classes.csv"
    recordings = load_dataset([DATA / "nips4b" / split], LabelOptions(classes=classes)).recordings
    apart = []
    for recording in recordings:
        for segment in read_segments(recording.path):
            inputs = FRONT_END.inputs(segment.samples)
            difference = run_network(folded, inputs).logits - run_network(stock, inputs).logits
            apart += np.abs(difference).max(axis=1).tolist()
    print(
        f"nips4b/{split}: over {len(apart)} windows and {stock.outputs} classes, logits differ by at most "
        f"{max(apart):.3f}. The median window's largest difference is {np.median(apart):.3f}."
    )
    for name, unchanged in ("stock", True), ("folded", False):
        bundle = import_birdnet(birdnet_model(), folder / name, species=classes, unchanged=unchanged)
        summary = summarise(score_recordings(Ensemble([bundle]), recordings), RESAMPLES)
        print(f"  {name}: macro AUC {summary.macro_auc:.4f}, macro AP {summary.macro_ap:.4f}")


def compare_live(folder, bundle, sound, minutes):
    print("Live, on the virtual microphone:", flush=True)
    (folder / "live").mkdir()
    ((daemon_ms, _),) = listening.measure(folder / "live", [(listening.ROOT, bundle.folder)], 60 * minutes)
    baseline_ms = stock_ms(sound)
    print(
        f"  the daemon {daemon_ms:.1f} ms, the stock interpreter {baseline_ms:.1f} ms, "
        f"ratio {daemon_ms / baseline_ms:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--split", choices=["train", "test"], default="train", help="of NIPS4B, for scores")
    parser.add_argument("--days", type=int, default=3, help="copies of the Jura's day to replay")
    parser.add_argument("--minutes", type=float, default=2, help="of live listening")
    parser.add_argument("--site", type=float, nargs=2, default=[46.55, 6.08], help="latitude and longitude")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    if not set(parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    print(processor_name())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "scores" in parts:
            compare_scores(folder, arguments.split)
        bundle = import_birdnet(birdnet_model(), folder / "place", sites=[NamedLocation(*arguments.site)])
        sound = jura_sound()
        if "replay" in parts:
            compare_replays(folder, bundle, sound, arguments.days)
        if "live" in parts:
            compare_live(folder, bundle, sound, arguments.minutes)


if __name__ == "__main__":
    main()
