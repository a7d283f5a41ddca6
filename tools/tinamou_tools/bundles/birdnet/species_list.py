"""The species that a user wants from BirdNET: a name on each line, or a table with a header."""

import re
from dataclasses import dataclass
from pathlib import Path

from tinamou.model.names import clean_text
from tinamou_tools.tables.errors import TableError
from tinamou_tools.tables.sheets import SEPARATORS, Sheet, cell, find_sheet, read_text

_NAME_COLUMNS = ("birdnetname", "scientificname", "species", "label", "name", "class", "commonname")


@dataclass(frozen=True)
class ListedSpecies:
    """`name` is looked up in BirdNET. `label` and `common_name`, if given, are what the bundle calls it."""

    line: int
    name: str
    label: str = ""
    common_name: str = ""


def read_species(path: Path) -> list[ListedSpecies]:
    text = read_text(path)
    if sheet := find_sheet(path, text, lambda keys: not keys.isdisjoint(_NAME_COLUMNS)):
        wanted = _from_table(sheet)
    else:
        names = [clean_text(re.split(f"[{SEPARATORS}]", line)[0]).strip('"') for line in text.split("\n")]
        wanted = [ListedSpecies(line, name) for line, name in enumerate(names, 1) if name and name[0] != "#"]
    if not wanted:
        raise TableError(path, None, "it names no species. Put one name on each line.")
    return wanted


def _from_table(sheet: Sheet) -> list[ListedSpecies]:
    columns = sheet.columns(_NAME_COLUMNS)
    theirs, label, common = (sheet.column([key]) for key in ("birdnetname", "label", "commonname"))
    wanted = []
    for number, cells in sheet.rows:
        name = next((cells[at] for at in columns if cells[at]), "")
        if not name:
            raise TableError(sheet.path, number, "it names no species. Fill it in, or delete it.")
        wanted.append(
            ListedSpecies(number, name, cell(cells, theirs) and cell(cells, label), cell(cells, common))
        )
    return wanted
