"""How often real recordings are flagged as flat, saturated or windy, and what measuring a segment costs.

    python benchmarks/levels.py [--list]

None of these recordings is labelled for wind, so this shows false alarms at best, and never missed wind.
"""

import os
import sys
import timeit
from pathlib import Path

from tinamou.audio.levels import measure_levels
from tinamou.model.timing import noise_segment
from tinamou.recordings.files import find_recordings, read_segments

SOURCES = (
    "nips4b/train",
    "boobook",
    "presence/train",
    "interference/rain",
    "interference/helicopter",
    "interference/chainsaw",
)


def main():
    print("source                   segments  flat  saturated  wind")
    for source in SOURCES:
        paths = find_recordings([Path(os.environ["TINAMOU_DATA"], source)])
        found = [
            (path, measure_levels(one.samples))
            for path in paths
            for one in read_segments(path)
            if one.length_s >= 1
        ]
        counts = (sum(getattr(levels, flag) for _, levels in found) for flag in ("flat", "saturated", "wind"))
        print("{:24} {:8} {:5} {:10} {:5}".format(source, len(found), *counts))
        if "--list" in sys.argv:
            print(*(f"  wind: {path.name}\n" for path, levels in found if levels.wind), sep="", end="")
    samples = noise_segment()
    best_s = min(timeit.repeat(lambda: measure_levels(samples), number=1, repeat=200))
    print(f"{1000 * best_s:.2f} ms per segment")


if __name__ == "__main__":
    main()
