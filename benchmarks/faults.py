"""Sensors, a broker and a station under 10,000 random faults, in simulated time.

Usage: python benchmarks/faults.py [--faults 10000] [--seed 0] [--processes 2]

Each episode gives a new fleet 200 faults, and has a seed of its own. To repeat one and see its faults in
order, pass its seed with `--faults 200`. `tests/rigs/faults` says what is real, and what is promised.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from multiprocessing import Pool
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rigs.faults.episode import run_episode

FAULTS_PER_EPISODE = 200


def episode(seed):
    with tempfile.TemporaryDirectory() as folder:
        return run_episode(Path(folder), seed, FAULTS_PER_EPISODE)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--faults", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first episode")
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + max(1, options.faults // FAULTS_PER_EPISODE))
    faults, counts, failed, began_s = Counter(), Counter(), [], time.monotonic()
    with Pool(options.processes) as pool:
        for outcome in pool.imap(episode, seeds):
            faults += outcome.faults
            counts += outcome.counts
            progress = f"{faults.total():,} faults after {time.monotonic() - began_s:.0f} s"
            print(f"Seed {outcome.seed}: {len(outcome.errors)} errors; {progress}", file=sys.stderr)
            if len(seeds) == 1:
                print(*outcome.story, sep="\n")
            if outcome.errors:
                failed.append(outcome.seed)
                print(*outcome.errors[:5], sep="\n", flush=True)
    for tally in faults, counts:
        print("", *(f"{count:>9,}  {name}" for name, count in sorted(tally.items())), sep="\n")
    print(f"\n{faults.total():,} faults in {len(seeds)} episodes.")
    print(f"Seeds with a broken promise: {failed or 'none'}.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
