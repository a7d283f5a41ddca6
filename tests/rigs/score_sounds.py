"""Print a bundle's scores for recordings as JSON, with the runtime that made them.

Run it in another Python or on another processor to compare: score_sounds.py BUNDLE RECORDING...
"""

import json
import platform
import sys
from pathlib import Path

import numpy as np

from tinamou.model.classifier import load_ensemble
from tinamou.recordings.files import read_segments


def report(bundle, recordings):
    ensemble = load_ensemble([bundle])  # runs the bundle's self-test
    segments = (segment for path in recordings for segment in read_segments(Path(path)))
    return {
        "scores": [ensemble.score(segment.samples).tolist() for segment in segments],
        "thresholds": [entry.threshold for entry in ensemble.classes],
        "runtimes": [name for name in ("ai_edge_litert", "tflite_runtime") if name in sys.modules],
        "outside_xnnpack": ensemble.members[0].network.operators_outside_xnnpack(),
        "numpy": np.__version__,
        "machine": platform.machine(),
    }


if __name__ == "__main__":
    print(json.dumps(report(sys.argv[1], sys.argv[2:])))
