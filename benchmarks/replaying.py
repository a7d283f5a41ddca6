"""The whole daemon's cost in a replay with any bundle, against BirdNET's stock interpreter.

    python benchmarks/replaying.py [--model BUNDLE] [--days 24]

It needs TINAMOU_DATA. A day is the Jura's 96 clips of 10 s. Times are processor time, over all threads.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import soundfile
from ai_edge_litert.interpreter import Interpreter

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from rigs.birdnet import birdnet_model
from rigs.commands import TINAMOU
from rigs.mosquitto import Mosquitto
from tinamou.audio.segments import RATE_HZ, SEGMENT_S
from tinamou.model.bundle import load_bundle
from tinamou.recordings.files import read_segments
from tinamou_tools.evaluation.bench import processor_name

CLIPS = sorted((Path(os.environ["TINAMOU_DATA"]).resolve() / "jura").glob("*.ogg"))
# A child's peak memory starts at its parent's size, so a small process has to start the daemon.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
"""


def jura_sound():
    return np.concatenate([segment.samples for clip in CLIPS for segment in read_segments(clip)])


def stock_ms(sound):
    """The stock interpreter alone on windows laid end to end, for each 10 s. Loading it is left out."""
    interpreter = Interpreter(model_path=str(birdnet_model()), num_threads=1)
    interpreter.allocate_tensors()
    interpreter.invoke()
    windows = sound.reshape(-1, 1, 3 * RATE_HZ)
    began_s = time.process_time()
    for window in windows:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], window)
        interpreter.invoke()
    return 1000 * (time.process_time() - began_s) / (len(sound) / RATE_HZ / SEGMENT_S)


def replay(folder, bundle, recordings, length_s):
    """The daemon's seconds from its start to its exit, and its peak in MB."""
    folder.mkdir()
    with Mosquitto(folder) as broker, broker.subscribe() as heard:
        (folder / "tinamou.yaml").write_text(
            f"models: {json.dumps(str(bundle.folder.resolve()))}\nstate_dir: state\nsite: {{timezone: UTC}}\n"
            f"mqtt:\n  url: {broker.url}\n"
        )
        command = [*TINAMOU, "run", "--config", folder / "tinamou.yaml", "--input", recordings]
        done = subprocess.run([sys.executable, "-c", LAUNCHER, *command], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        heard.wait_for("status", where=lambda status: status["state"] == "offline")
        assert abs(sum(window["listened_s"] for window in heard.json("scores")) - length_s) < 1
    return map(float, done.stdout.split()[-2:])


def compare_replays(folder, bundle, sound, days):
    """The stock model runs before and after each replay, so that drift in the machine falls on both."""
    as_wav, as_ogg = folder / "wav", folder / "ogg"
    as_wav.mkdir()
    as_ogg.mkdir()
    soundfile.write(folder / "day.wav", sound, RATE_HZ, "PCM_16")
    for index in range(days):
        day = f"{date(2019, 5, 1) + timedelta(index):%Y%m%d}"
        os.link(folder / "day.wav", as_wav / f"{day}_000000.wav")
        for clip in CLIPS:
            shutil.copy(clip, as_ogg / clip.name.replace("20190522", day))
    length_s = days * len(sound) / RATE_HZ
    print(
        f"A replay of {length_s / 60:.0f} minutes with {len(bundle.manifest.classes)} classes, for each 10 s:"
    )
    soundfile.write(folder / "20190501_000000.wav", sound[:RATE_HZ], RATE_HZ, "PCM_16")
    start_s, _ = replay(folder / "start", bundle, folder / "20190501_000000.wav", 1)
    print(f"  Starting and stopping take {start_s:.2f} s once, which the figures in brackets include.")
    before_ms = stock_ms(sound)
    for name, recordings in ("48 kHz WAV", as_wav), ("10 s clips of 32 kHz Vorbis", as_ogg):
        spent_s, peak_mb = replay(recordings.with_suffix(".run"), bundle, recordings, length_s)
        daemon_ms, whole_ms = (1000 * one * SEGMENT_S / length_s for one in (spent_s - start_s, spent_s))
        after_ms = stock_ms(sound)
        baseline_ms, before_ms = (before_ms + after_ms) / 2, after_ms
        print(
            f"  {name}: the daemon {daemon_ms:.1f} ms ({whole_ms:.1f}), the stock interpreter "
            f"{baseline_ms:.1f} ms, ratio {daemon_ms / baseline_ms:.2f} ({whole_ms / baseline_ms:.2f}), "
            f"{baseline_ms / daemon_ms:.1f} times cheaper, peak {peak_mb:.0f} MB",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="europe20", help="a bundle's folder, or a shipped name")
    parser.add_argument("--days", type=int, default=24, help="enough to outweigh the start")
    arguments = parser.parse_args()
    print(processor_name())
    with tempfile.TemporaryDirectory() as folder:
        compare_replays(Path(folder), load_bundle(arguments.model), jura_sound(), arguments.days)


if __name__ == "__main__":
    main()
