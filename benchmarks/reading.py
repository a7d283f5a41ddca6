"""What it costs to read recordings: the decoder's import, and decoding and resampling 10 s of sound.

python benchmarks/reading.py FOLDER
"""

import importlib
import sys
import tempfile
import time
from pathlib import Path

import psutil
import soundfile

from tinamou.recordings.files import find_recordings
from tinamou.recordings.true_time import read_timeline


def cost_ms(paths):
    """Processor time for each 10 s, as the best of three passes."""
    costs = []
    for _ in range(3):
        began_s = time.process_time()
        length_s = sum(item.length_s for path in paths for item in read_timeline(path))
        costs.append((time.process_time() - began_s) * 10_000 / length_s)
    return min(costs)


def main():
    paths, process = find_recordings([Path(sys.argv[1])]), psutil.Process()
    before, began_s = process.memory_info().rss, time.process_time()
    importlib.import_module("av")
    added_mb = (process.memory_info().rss - before) / 1e6
    print(f"importing PyAV: {added_mb:.0f} MB, {1000 * (time.process_time() - began_s):.0f} ms")
    print(f"the recordings as they are: {cost_ms(paths):.1f} ms for 10 s")
    with tempfile.TemporaryDirectory() as folder:
        copies = [Path(folder, f"{index}.wav") for index in range(len(paths))]
        for path, copy in zip(paths, copies, strict=True):
            soundfile.write(copy, *soundfile.read(path))
        print(f"the same as 16-bit WAV: {cost_ms(copies):.1f} ms for 10 s")


if __name__ == "__main__":
    main()
