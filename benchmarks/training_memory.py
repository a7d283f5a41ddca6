"""Peak memory of `train` on some hours of generated audio, and on ten times as much.

python benchmarks/training_memory.py [--hours 0.3]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

RATE = 48_000


def peak_mb(folder, minutes):
    data, rng, rows = folder / "data", np.random.default_rng(0), ["file,start_s,end_s,label"]
    data.mkdir()
    call = 0.05 * np.sin(2 * np.pi * 3000 * np.arange(RATE // 2) / RATE)
    for index in range(minutes):
        sound = rng.uniform(-0.01, 0.01, 60 * RATE)
        for start in rng.choice(59, 3, replace=False):
            sound[start * RATE :][: len(call)] += call
            rows.append(f"minute{index:04}.wav,{start},{start + 0.5},beep")
        soundfile.write(data / f"minute{index:04}.wav", sound, RATE)
    (data / "labels.csv").write_text("\n".join(rows))
    (folder / "recipe.yaml").write_text("steps: 150\nfolds: 2\n")
    arguments = "train", data, "--output", folder / "bundle", "--recipe", folder / "recipe.yaml"
    process = subprocess.Popen([sys.executable, "-m", "tinamou_tools", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("Training failed.")
    return usage.ru_maxrss / 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=0.3)
    least = round(parser.parse_args().hours * 60)
    for minutes in (least, 10 * least):
        with tempfile.TemporaryDirectory() as work:
            print(f"{minutes} minutes of audio: {peak_mb(Path(work), minutes):.0f} MB", flush=True)
