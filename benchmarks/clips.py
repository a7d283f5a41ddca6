"""What clips cost with a region's species: 1,200 classes, the default quota, and three days of segments.

Usage: python benchmarks/clips.py

Scores are made up. Each segment has three classes over 0.05, drawn from 300 with a few common and most rare.
The sound is noise, and the speech detector is left out, since benchmarks/speech.py times it.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tinamou.audio.segments import SEGMENT_SAMPLES, Segment
from tinamou.model.bundle import ModelClass, load_bundle
from tinamou.report.windows import Epoch
from tinamou.store.clips import Clips, ClipSettings

CLASSES, PRESENT, DAY_SEGMENTS = 1200, 300, 8640
chance = np.random.default_rng(0)
noise = chance.normal(0, 0.01, SEGMENT_SAMPLES).astype(np.float32)
classes = tuple(ModelClass(name=f"Bird {number}", output=number) for number in range(CLASSES))
manifest = replace(load_bundle("europe20").manifest, classes=classes)
shares = 1 / np.arange(1, PRESENT + 1)
epoch, detected = Epoch("b0000001", 1_798_761_600, "synced"), set()

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    clips = Clips(ClipSettings(enabled=True), folder, [manifest], [0.5] * CLASSES, lambda: 0, lambda _: False)
    print("day  cpu_ms_a_segment  clips_written  stored_mb  species_detected  with_a_best_clip")
    for day in range(3):
        written, began_s = 0, time.process_time()
        for index in range(day * DAY_SEGMENTS, (day + 1) * DAY_SEGMENTS):
            scores = np.full(CLASSES, 0.001, np.float32)
            scores[chance.choice(PRESENT, 3, p=shares / shares.sum())] = 0.05 + 0.95 * chance.random(3) ** 4
            detected.update(np.flatnonzero(scores >= 0.5).tolist())
            written += clips.offer(Segment(10 * index, noise), scores, epoch)
        cpu_ms = 1000 * (time.process_time() - began_s) / DAY_SEGMENTS
        sizes = {stat.st_ino: stat.st_size for stat in map(Path.stat, folder.rglob("*.flac"))}
        with_best = len({path.parent for path in folder.rglob("best/*.flac")})
        costs = f"{cpu_ms:16.1f}  {written:13}  {sum(sizes.values()) / 1e6:9.0f}"
        print(f"{day + 1:3}  {costs}  {len(detected):16}  {with_best:16}", flush=True)
