"""A BirdNET model's labels as a bundle's classes, and those of them that a species list names."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tinamou.errors import UsageError
from tinamou.model.bundle import ModelClass
from tinamou.model.names import clean_text, loose_name_key
from tinamou_tools.bundles.birdnet.suggestions import suggest_name
from tinamou_tools.tables.errors import TableError
from tinamou_tools.tables.sheets import SEPARATORS, cell, find_sheet, read_text

_NAME_COLUMNS = ("birdnetname", "scientificname", "species", "label", "name", "class", "commonname")
_NOT_WILDLIFE = {
    "Dog", "Engine", "Environmental", "Fireworks", "Gun", "Human non-vocal", "Human vocal", "Human whistle",
    "Noise", "Power tools", "Siren",
    "Canis familiaris", "Homo sapiens",  # as BirdNET 3.0 names them
}  # fmt: skip
_FAULTS_SHOWN = 5


@dataclass(frozen=True)
class ListedSpecies:
    """`name` is looked up in BirdNET. `label` and `common_name`, if given, are what the bundle calls it."""

    line: int
    name: str
    label: str = ""
    common_name: str = ""


def read_species_list(path: Path) -> list[ListedSpecies]:
    """The list has a name on each line, or is a table with a header."""
    text, species = read_text(path), []
    if sheet := find_sheet(path, text, lambda keys: not keys.isdisjoint(_NAME_COLUMNS)):
        name_columns = sheet.columns(_NAME_COLUMNS)
        birdnet_at, label_at, common_at = (sheet.column([k]) for k in ("birdnetname", "label", "commonname"))
        for number, cells in sheet.rows:
            name = next((cells[at] for at in name_columns if cells[at]), "")
            if not name:
                raise TableError(path, number, "it names no species. Fill it in, or delete it.")
            label = cell(cells, birdnet_at) and cell(cells, label_at)
            species.append(ListedSpecies(number, name, label, cell(cells, common_at)))
    else:
        names = [clean_text(re.split(f"[{SEPARATORS}]", line)[0]).strip('"') for line in text.split("\n")]
        species = [ListedSpecies(line, name) for line, name in enumerate(names, 1) if name and name[0] != "#"]
    if not species:
        raise TableError(path, None, "it names no species. Put one name on each line.")
    return species


def listed_classes(labels: Sequence[str], path: Path) -> list[ModelClass]:
    """The classes that a species list names, in its order, each once."""
    classes = all_classes(labels)
    outputs: dict[str, set[int]] = defaultdict(set)
    for label, entry in zip(labels, classes, strict=True):
        for name in filter(None, [label, label.partition("_")[0], entry.common_name]):
            outputs[loose_name_key(name)].add(entry.output)

    chosen: dict[int, ModelClass] = {}
    unknown = []
    for listed in read_species_list(path):
        place = f"{path}, line {listed.line}"
        # BirdNET's own lists may have the common name in another language than the labels have.
        found = outputs[loose_name_key(listed.name)] or outputs[loose_name_key(listed.name.partition("_")[0])]
        found = {output for output in found if labels[output] == listed.name} or found
        if len(found) > 1:
            choices = " and ".join(f"'{labels[output]}'" for output in sorted(found)[:2])
            raise UsageError(
                f"{place}: '{listed.name}' fits both {choices}. Write the whole label, and if they are the "
                "same, rename one in the labels file."
            )
        if not found:
            unknown.append(listed)
            continue
        entry = classes[min(found)]
        name, common_name = listed.label or entry.name, listed.common_name or entry.common_name
        first = chosen.setdefault(entry.output, replace(entry, name=name, common_name=common_name))
        if first.name != name:
            raise UsageError(
                f"{place}: '{name}' and '{first.name}' are both the model's '{entry.name}', so it cannot "
                "tell them apart. Keep one."
            )
    if unknown:
        raise _unknown_names_error(path, unknown, classes)
    return list(chosen.values())


def all_classes(labels: Sequence[str]) -> list[ModelClass]:
    """'Genus species_Common name' is named by its first half. A label of any other form stays whole."""
    halves = [label.partition("_")[::2] for label in labels]
    counts = Counter(first for first, _ in halves)
    classes = []
    for output, (label, (first, second)) in enumerate(zip(labels, halves, strict=True)):
        split = counts[first] == 1 and (" " in first or first == second or first in _NOT_WILDLIFE)
        classes.append(
            ModelClass(
                name=first if split else label,
                output=output,
                kind="interference" if split and first in _NOT_WILDLIFE else "target",
                common_name=second or None if split else None,
            )
        )
    return classes


def _unknown_names_error(
    path: Path, unknown: list[ListedSpecies], classes: Sequence[ModelClass]
) -> UsageError:
    faults = [
        f"line {listed.line}: '{listed.name[:80]}'{suggest_name(listed.name, listed.common_name, classes)}"
        for listed in unknown[:_FAULTS_SHOWN]
    ]
    more = f"; and {len(unknown) - len(faults)} more" if len(unknown) > len(faults) else ""
    return UsageError(
        f"{path}, {'; '.join(faults)}{more}.\n"
        "The model has no such name. Use its spelling or the common name, or delete the line. Take a name "
        "from this message only if the common name beside it is that of your species."
    )
