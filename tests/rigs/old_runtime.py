"""The sensor's code under tflite-runtime 2.14 and NumPy 1, as a 32-bit Raspberry Pi runs it."""

import os
import subprocess
import sys
from pathlib import Path

from rigs.downloads import cached, pip
from rigs.needs import program

WANTED = ["tflite-runtime==2.14.0", "numpy<2", "av", "soundfile", "soxr", "msgspec", "pyyaml"]


def run_in_tflite_runtime(script, *arguments):
    """What the script prints."""
    python = sys.executable if sys.version_info[:2] == (3, 11) else program("python3.11")
    packages = cached(
        "tflite-runtime-2.14-with-av",
        lambda folder: pip(
            sys.executable, "--python", python, "install", "-t", folder, *WANTED, what=WANTED[0]
        ),
    )
    environment = os.environ | {"PYTHONPATH": f"{Path(__file__).parents[2] / 'sensor'}{os.pathsep}{packages}"}
    done = subprocess.run(
        [python, "-SP", script, *arguments], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
