"""The files that come with a BirdNET model, as the makers and BirdNET-Analyzer name them and lay them out."""

import re
from pathlib import Path

from tinamou.errors import UsageError
from tinamou.model.names import clean_text
from tinamou_tools.tables.sheets import Sheet, cell, find_sheet, read_text


def find_labels(model: Path) -> Path | None:
    stem = re.sub(r"(_MData)?_Model(_\w+)?$|_(FP32|FP16|INT8)\w*$", "", model.stem, flags=re.IGNORECASE)
    names = [f"{model.stem}_Labels.txt", f"{stem}_Labels.txt", f"{stem}_Labels.csv"]
    if model.name.startswith(("audio-model", "meta-model")):  # the makers' archive
        names.append("labels/en_us.txt")
    return find_beside(model, *names)


def find_range_model(model: Path) -> Path:
    # The name of version 2 of the range model sorts after that of version 1.
    analyzers = sorted(model.parent.glob("[!.]*_MData_Model*.tflite"), reverse=True)
    if found := find_beside(model, "meta-model.tflite", *(path.name for path in analyzers)):
        return found
    raise UsageError(
        f"{model} has no range model beside it, which coordinates need. Give --range-model BirdNET 2.4's "
        "meta-model.tflite or MData file, or leave out the coordinates and list the species with --classes."
    )


def find_beside(model: Path, *names: str) -> Path | None:
    """The first of these files that exists, in upper or lower case."""
    for name in names:
        wanted = model.parent / name
        for path in sorted(wanted.parent.glob("*")):
            if path.name.lower() == wanted.name.lower():
                return path
    return None


def read_model_labels(path: Path) -> list[str]:
    """A label for each output, such as 'Turdus merula_Eurasian Blackbird'."""
    text = read_text(path)
    if sheet := find_sheet(path, text, lambda keys: "sciname" in keys):
        return _labels_in_table(sheet)
    return [label for line in text.splitlines() if (label := clean_text(line))]


def _labels_in_table(sheet: Sheet) -> list[str]:
    """BirdNET 3.0's table. `idx` is a row's output, so the table may have been sorted in a spreadsheet."""
    index, scientific, common = (sheet.column([key]) for key in ("idx", "sciname", "comname"))
    labels = {}
    for position, (number, cells) in enumerate(sheet.rows):
        output = str(position) if index is None else cells[index]
        name = cell(cells, scientific)
        if not name or not output.isdecimal() or int(output) in labels:
            raise UsageError(
                f"{sheet.path}, line {number}: it needs a sci_name and an idx of its own. Use the makers' "
                "table, unedited."
            )
        labels[int(output)] = f"{name}_{cell(cells, common) or name}"
    return [labels[output] for output in sorted(labels)]
