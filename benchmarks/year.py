"""Memory and disk over 14 simulated months: 20 classes around the clock, offline 30 days in every 90.

Usage: python benchmarks/year.py [STORE_MB]

Worker, store and outbox are real. Scores are random, nothing is synced, and the broker is made up.
"""

import os
import sys
import tempfile
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rigs.simulation import PaperBroker, Simulation, TokenSegment
from tinamou import worker
from tinamou.audio.levels import Levels
from tinamou.status_reporter import live_origin

worker.measure_levels = lambda samples: Levels(
    -50, 0, flat=False, saturated=False, wind=False
)  # there is no sound
cap_mb = int(sys.argv[1]) if sys.argv[1:] else 1000
with tempfile.TemporaryDirectory() as name, Simulation(Path(name), f"store_mb: {cap_mb}") as sensor:
    sensor.skip_syncing()
    origin = live_origin(sensor.clock)
    broker, delivered, most_mb = PaperBroker(sensor), 0, 0.0
    print("day  memory_mb  most_disk_mb  delivered  given_up")
    for day in range(1, 421):
        for start_s in range((day - 1) * 86_400, day * 86_400, 10):
            sensor.pipeline.worker.process(TokenSegment(start_s, None), origin)
        sensor.clock.at_s = day * 86_400
        sensor.reporter.report_changes()
        while not 0 < day % 90 <= 30 and ((sent := broker.send()) or not broker.outbox.idle):
            delivered += sum(len(parcel.windows) for parcel in sent)
            broker.answer()
        most_mb = max(most_mb, sum(map(os.path.getsize, sensor.state.iterdir())) / 1e6)
        if day % 60 == 0:
            memory_mb, given_up = psutil.Process().memory_info().rss / 1e6, sensor.status().health.given_up
            print(f"{day:3}  {memory_mb:9.1f}  {most_mb:12.1f}  {delivered:9}  {given_up}", flush=True)
