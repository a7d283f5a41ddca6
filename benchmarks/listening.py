"""The daemon's peak memory and share of a core, between the virtual microphone and a real Mosquitto.

    python benchmarks/listening.py [--model BUNDLE] [--minutes 6] [--clips]

It runs with default settings, and without the unit's environment. The start is left out of the share.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from rigs.commands import TINAMOU
from rigs.mosquitto import Mosquitto
from rigs.pulse import VirtualMicrophone
from tinamou.model.bundle import load_bundle


def measure(folder, model, length_s, clips):
    """Print the figures, and return the share of a core."""
    with soundfile.SoundFile(folder / "noise.wav", "w", 48_000, 1) as file:
        random = np.random.default_rng(0)
        for _ in range(round(length_s) + 120):
            file.write(random.normal(0, 0.003, 48_000))
    with VirtualMicrophone() as microphone, Mosquitto(folder) as broker, broker.subscribe() as heard:
        (folder / "tinamou.yaml").write_text(
            f"microphone: {{device: virtual}}\nstate_dir: state\nclips: {{enabled: {clips}}}\n"
            f"models: {json.dumps(str(model))}\nmqtt:\n  url: {broker.url}\n"
        )
        microphone.play(folder / "noise.wav")
        daemon = subprocess.Popen([*TINAMOU, "run", "--config", folder / "tinamou.yaml"], env=microphone.env)
        try:
            heard.wait_for("status", where=lambda status: status.get("listening"))
            process = psutil.Process(daemon.pid)
            before_s = sum(process.cpu_times()[:2])
            time.sleep(length_s)
            share = (sum(process.cpu_times()[:2]) - before_s) / length_s
            peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1])
        finally:
            daemon.terminate()
            daemon.wait()
        peak_mb = peak_kib * 1024 / 1e6
        heard.wait_for("status", where=lambda status: status["state"] == "offline")
        listened_s = sum(window["listened_s"] for window in heard.json("scores"))
    print(f"{100 * share:.2f}% of a core, peak RSS {peak_mb:.0f} MB, {listened_s:.0f} s listened to")
    return share


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="europe20", help="a bundle's folder, or a shipped name")
    parser.add_argument("--minutes", type=float, default=6)
    parser.add_argument("--clips", action="store_true", help="turn evidence clips on")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = load_bundle(arguments.model).folder.resolve()
        measure(Path(folder), model, 60 * arguments.minutes, arguments.clips)


if __name__ == "__main__":
    main()
