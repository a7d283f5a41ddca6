"""BirdNET's folded bundle against the stock model: its scores, its cost in a replay, and its cost live.

    python benchmarks/birdnet.py [scores] [replay] [live] [--split train] [--days 3] [--minutes 2]

With no part named, it runs all three. It needs TINAMOU_DATA. Times are processor time, over all threads.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import listening
import numpy as np
import soundfile
from ai_edge_litert.interpreter import Interpreter

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from rigs.birdnet import birdnet_model
from rigs.commands import TINAMOU
from rigs.mosquitto import Mosquitto
from tinamou.audio.segments import RATE_HZ, SEGMENT_S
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
# A child's peak memory starts at its parent's size, so a small process has to start the daemon.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
"""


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
            f"models: {bundle.folder}\nstate_dir: state\nsite: {{timezone: UTC}}\n"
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
    for day in range(1, days + 1):
        soundfile.write(as_wav / f"201905{day:02}_000000.wav", sound, RATE_HZ, "PCM_16")
        for clip in (DATA / "jura").glob("*.ogg"):
            shutil.copy(clip, as_ogg / clip.name.replace("20190522", f"201905{day:02}"))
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
            f"peak {peak_mb:.0f} MB",
            flush=True,
        )


def compare_live(folder, bundle, sound, minutes):
    print("Live, on the virtual microphone:", flush=True)
    (folder / "live").mkdir()
    share = listening.measure(folder / "live", bundle.folder, 60 * minutes, clips=False)
    daemon_ms, baseline_ms = 1000 * SEGMENT_S * share, stock_ms(sound)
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
        clips = sorted((DATA / "jura").glob("*.ogg"))
        sound = np.concatenate([segment.samples for clip in clips for segment in read_segments(clip)])
        if "replay" in parts:
            compare_replays(folder, bundle, sound, arguments.days)
        if "live" in parts:
            compare_live(folder, bundle, sound, arguments.minutes)


if __name__ == "__main__":
    main()
