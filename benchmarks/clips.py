"""What clips cost with a region's species: 1,200 classes, and three days of segments.

Usage: python benchmarks/clips.py

Scores are made up. Each segment has three classes over 0.05, drawn from 300 with a few common and most rare.
Clips and the default quota are both a hundredth of their real size, and the speech detector is left out. So
the time is that of choosing clips and keeping the quota.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tinamou.audio.segments import SEGMENT_SAMPLES, Segment
from tinamou.clips.saver import ClipSaver, ClipSettings
from tinamou.model.bundle import ModelClass, load_bundle
from tinamou.report.windows import TimeOrigin

CLASSES, PRESENT, DAY_SEGMENTS = 1200, 300, 8640
chance = np.random.default_rng(0)
noise = chance.normal(0, 0.01, SEGMENT_SAMPLES // 100).astype(np.float32)
classes = tuple(ModelClass(name=f"Bird {number}", output=number) for number in range(CLASSES))
manifest = replace(load_bundle("europe20").manifest, classes=classes)
shares = 1 / np.arange(1, PRESENT + 1)
origin, detected = TimeOrigin("b0000001", 1_798_761_600, "synced"), set()

with tempfile.TemporaryDirectory() as name:
    folder, settings = Path(name), ClipSettings(enabled=True, quota_mb=5)
    clips = ClipSaver(settings, folder, [manifest], [0.5] * CLASSES, lambda: 0, lambda _: False)
    print("day  cpu_ms_a_segment  clips_written  clips_held  species_detected  with_a_best_clip")
    for day in range(3):
        written, began_s = 0, time.process_time()
        for index in range(day * DAY_SEGMENTS, (day + 1) * DAY_SEGMENTS):
            scores = np.full(CLASSES, 0.001, np.float32)
            scores[chance.choice(PRESENT, 3, p=shares / shares.sum())] = 0.05 + 0.95 * chance.random(3) ** 4
            detected.update(np.flatnonzero(scores >= 0.5).tolist())
            written += clips.save_if_wanted(Segment(10 * index, noise), scores, origin)
        cpu_ms = 1000 * (time.process_time() - began_s) / DAY_SEGMENTS
        inodes = {path.stat().st_ino for path in folder.rglob("*.flac")}
        with_best = len({path.parent for path in folder.rglob("best/*.flac")})
        costs = f"{cpu_ms:16.1f}  {written:13}  {len(inodes):10}"
        print(f"{day + 1:3}  {costs}  {len(detected):16}  {with_best:16}", flush=True)
