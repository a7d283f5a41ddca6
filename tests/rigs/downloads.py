"""Packages that tests need beside the project's own, fetched once into a cache outside the checkout."""

import fcntl
import os
import subprocess
import tempfile
from pathlib import Path

from rigs.needs import missing

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tinamou"


def cached(name, fill):
    """The cache's folder of this name, which `fill(folder)` makes unless an earlier run did."""
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another test process may be making the same folder
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                (draft := Path(scratch, name)).mkdir()
                fill(draft)
                draft.rename(folder)
    return folder


def pip(python, *arguments, what):
    done = subprocess.run([python, "-m", "pip", "-q", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        missing(f"{what}, which pip could not fetch: {done.stderr[-300:]}")
