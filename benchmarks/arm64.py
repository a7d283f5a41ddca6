"""Compare a bundle's scores on this machine and on an emulated Cortex-A53, the core of a Pi Zero 2 W.

    python benchmarks/arm64.py RECORDING_OR_FOLDER... [--model BUNDLE] [--limit N]

Needs Debian with mmdebstrap. The first run unpacks an arm64 Python and Debian 13's qemu-user (Debian 12's
crashes in LiteRT) into ~/.cache/tinamou/arm64. Emulation says nothing about speed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

from tinamou.model.bundle import load_bundle
from tinamou.recordings.files import find_recordings

REPOSITORY = Path(__file__).resolve().parent.parent
SCRIPT = REPOSITORY / "tests/rigs/score_sounds.py"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tinamou/arm64"
WHEELS = ("ai-edge-litert", "av", "numpy", "soxr", "msgspec", "pyyaml", "cffi", "typing-extensions")
TOLERANCE = 0.05


def cached(name, build):
    """A folder in the cache, which `build` fills unless an earlier run did."""
    folder, draft = CACHE / name, CACHE / f"{name}.part"
    if not folder.exists():
        print(f"Building {folder}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(draft, ignore_errors=True)
        subprocess.run(build(draft), check=True, stdout=sys.stderr)
        draft.rename(folder)
    return folder


def debian(suite, packages, *options):
    return lambda folder: [
        *("mmdebstrap", "--quiet", "--variant=extract", f"--include={packages}", *options, suite, folder),
    ]


def wheels(folder):
    """The same versions as here, so that only the processor differs."""
    return [
        *(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", folder),
        *("--only-binary=:all:", "--python-version=3.11", "--platform=manylinux2014_aarch64"),
        *(f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 37)),
        *(f"{name}=={version(name)}" for name in WHEELS),
    ]


def scores(python, arguments, environment=None):
    done = subprocess.run([*python, SCRIPT, *arguments], env=environment, check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--model", default="europe20")
    parser.add_argument(
        "--limit", type=int, default=30, help="recordings to take, spread evenly (default 30)"
    )
    options = parser.parse_args()
    recordings = find_recordings(options.paths)
    recordings = recordings[:: max(1, len(recordings) // options.limit)][: options.limit]
    arguments = [load_bundle(options.model).folder, *recordings]

    qemu = cached("qemu", debian("trixie", "qemu-user"))
    root = cached("root", debian("bookworm", "python3,libstdc++6", "--arch=arm64"))
    packages = cached(f"wheels-litert{version('ai-edge-litert')}-numpy{version('numpy')}", wheels)
    emulated = [
        qemu / "usr/bin/qemu-aarch64",
        "-cpu",
        "cortex-a53",
        "-L",
        root,
        root / "usr/bin/python3.11",
        "-SP",
    ]
    environment = {"PYTHONPATH": f"{REPOSITORY / 'sensor'}:{packages}", "OPENBLAS_NUM_THREADS": "1"}

    here, there = scores([sys.executable, "-P"], arguments), scores(emulated, arguments, environment)
    ours, theirs = np.array(here["scores"]), np.array(there["scores"])
    apart, detected = np.abs(ours - theirs), ours >= here["thresholds"]
    flipped = detected != (theirs >= here["thresholds"])
    print(f"{here['machine']} against {there['machine']}: {len(ours)} segments of {ours.shape[1]} classes")
    print(f"Scores differ by at most {apart.max():.4f}, and by {apart.mean():.5f} on average.")
    print(f"{flipped.sum()} decisions differ; {detected.sum()} detections here.")
    print(f"Operators outside XNNPACK on {there['machine']}: {', '.join(there['outside_xnnpack']) or 'none'}")
    sys.exit(f"That is more than {TOLERANCE}." if apart.max() > TOLERANCE else 0)


if __name__ == "__main__":
    main()
