"""The files that come with a BirdNET model, as the makers' archive and BirdNET-Analyzer lay them out."""

import re
from pathlib import Path

from tinamou.errors import UsageError
from tinamou_tools.labels.sheets import read_text


def find_labels(model: Path) -> Path:
    stem = re.sub(r"(_MData)?_Model(_\w+)?$", "", model.stem, flags=re.IGNORECASE)
    names = [f"{model.stem}_Labels.txt", f"{stem}_Labels.txt", "labels/en_us.txt"]
    if found := _beside(model, *names):
        return found
    raise UsageError(f"{model} has no {stem}_Labels.txt beside it. Name its labels file with --labels.")


def read_labels(path: Path) -> list[str]:
    """A label for each output, such as 'Turdus merula_Eurasian Blackbird'."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def find_range_model(model: Path) -> Path:
    # The name of version 2 of the range model sorts after that of version 1.
    analyzers = sorted(model.parent.glob("*_MData_Model*.tflite"), reverse=True)
    if found := _beside(model, "meta-model.tflite") or next(iter(analyzers), None):
        return found
    raise UsageError(
        f"{model} has no range model beside it, which coordinates need. Give --range-model BirdNET 2.4's "
        "meta-model.tflite or MData file, or leave out the coordinates and list the species with --classes."
    )


def _beside(model: Path, *names: str) -> Path | None:
    """The first of these files that exists, in upper or lower case."""
    for name in names:
        wanted = model.parent / name
        for path in sorted(wanted.parent.glob("*")):
            if path.name.lower() == wanted.name.lower():
                return path
    return None
