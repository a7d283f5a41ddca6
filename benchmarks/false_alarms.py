"""Detections of a bundle's targets in audio that holds none of them.

    python benchmarks/false_alarms.py tuning|held-out [--model BUNDLE]

Each source under $TINAMOU_DATA is halved by group, by a hash of the group's name. Tune on the first half, and
score the second once the recipe is frozen. The 16 kHz sources have nothing above 8 kHz, which a network could
use to reject them, so each is also scored with the top of the band filled by noise at the level of the rest.
"""

import argparse
import hashlib
import os
from pathlib import Path

import numpy as np

from tinamou.audio.segments import RATE_HZ
from tinamou.model.classifier import load_ensemble
from tinamou.recordings.decoder import read_header
from tinamou.recordings.files import read_segments
from tinamou_tools.labels.dataset import load_dataset
from tinamou_tools.labels.options import GroupBy, LabelOptions


def sources(data):
    presence = load_dataset([data / "presence/train"]).recordings
    boobook = load_dataset([data / "boobook"], LabelOptions(label="owl", group_by=GroupBy.SITE)).recordings
    noises = load_dataset([data / "interference"]).recordings
    return {
        "presence, no bird": [(r.path, r.path.name) for r in presence if not r.events],
        "boobook": [(r.path, r.group) for r in boobook],
        "rain": [(r.path, r.group) for r in noises if r.path.parent.name == "rain"],
        "engines": [(r.path, r.group) for r in noises if r.path.parent.name in ("chainsaw", "helicopter")],
    }


def half_of(members, half):
    groups = sorted({group for _, group in members}, key=lambda name: hashlib.sha256(name.encode()).digest())
    return [path for path, group in members if group in groups[half == "held-out" :: 2]]


def filled(samples, top_hz):
    spectrum, hz = np.fft.rfft(samples), np.fft.rfftfreq(len(samples), 1 / RATE_HZ)
    level = np.median(np.abs(spectrum[(hz > 0.7 * top_hz) & (hz < 0.85 * top_hz)]))
    above = hz > 0.9 * top_hz
    spectrum[above] += level * np.random.default_rng(0).normal(size=(above.sum(), 2)) @ [1, 1j]
    return np.fft.irfft(spectrum, len(samples)).astype(np.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", choices=["tuning", "held-out"])
    parser.add_argument("--model", default="europe20")
    options, data = parser.parse_args(), Path(os.environ["TINAMOU_DATA"]).resolve()
    halves = {name: half_of(members, options.half) for name, members in sources(data).items()}
    ensemble = load_ensemble([options.model])
    least = np.array([entry.threshold if entry.kind == "target" else 2 for entry in ensemble.classes])
    print(f"{'source':<20}{'segments':>9}{'with a detection':>18}{'band filled':>13}{'detections/h':>14}")
    for name, paths in halves.items():
        counts, seconds = [], 0
        for path in paths:
            top_hz = read_header(path).rate_hz / 2
            for segment in read_segments(path):
                if segment.length_s >= 1:
                    wide = filled(segment.samples, top_hz) if top_hz < 12_000 else segment.samples
                    counts.append([np.sum(ensemble.score(one) >= least) for one in (segment.samples, wide)])
                    seconds += segment.length_s
        plain, wide = np.count_nonzero(counts, axis=0)
        print(
            f"{name:<20}{len(counts):>9}{plain:>18}{wide:>13}{np.sum(counts, 0)[0] * 3600 / seconds:>14.1f}"
        )


if __name__ == "__main__":
    main()
