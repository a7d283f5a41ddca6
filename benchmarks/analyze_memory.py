"""The peak memory of `tinamou analyze` on a one-minute and a 12-hour recording.

    python benchmarks/analyze_memory.py [HOURS [BUNDLE]]

Without a bundle, it lists every score of `europe20`. With one, it lists that bundle's detections.
The recordings are noise, as 8-bit WAV at 8 kHz: 350 MB in the temporary folder for 12 hours. Linux only.
"""

import os
import subprocess
import sys
import tempfile
import wave
from pathlib import Path

RATE_HZ = 8000


def write_noise(path, minutes):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 1, RATE_HZ, 0, "NONE", ""))
        for _ in range(minutes):
            file.writeframesraw(os.urandom(60 * RATE_HZ))


def main():
    hours = float(sys.argv[1]) if sys.argv[1:] else 12
    options = ["--model", sys.argv[2]] if sys.argv[2:] else ["--all", "--model", "europe20"]
    with tempfile.TemporaryDirectory() as folder:
        for minutes in 1, round(hours * 60):
            write_noise(path := Path(folder, "noise.wav"), minutes)
            command = [sys.executable, "-m", "tinamou", "analyze", path, *options]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
                rows = sum(1 for _ in process.stdout) - 1
                _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit("tinamou analyze failed.")
            peak_mb, spent_s = usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime
            print(f"{minutes} min: {rows} rows, peak {peak_mb:.1f} MB, {spent_s:.1f} s of processor time")


if __name__ == "__main__":
    main()
