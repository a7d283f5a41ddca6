"""The classes file: which classes a model has, and what else the labels call them."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tinamou.model.bundle import Kind
from tinamou.model.names import clean_text, name_key
from tinamou_tools.labels.model import IGNORED
from tinamou_tools.tables.errors import TableError
from tinamou_tools.tables.sheets import Sheet, cell, decimal_marks, find_sheet, parse_number, read_text

_NAME_COLUMNS = ("label", "labels", "class", "classes", "scientificname", "species", "name")
_COLUMNS = {
    "kind": ("kind",),
    "common": ("commonname",),
    "rate": ("callsperhour",),
    "into": ("mergeinto", "mapto", "mapsto"),
    "aliases": ("aliases", "alias"),
}
_IGNORE = ("ignore", "ignored")
_KINDS: dict[str, Kind | None] = {"": None, "target": "target", "interference": "interference"}
_INTERFERENCE = frozenset({
    "aircraft", "airplane", "boat", "car", "chainsaw", "engine", "helicopter", "human", "plane", "rain",
    "speech", "thunder", "traffic", "voice", "wind",
})  # fmt: skip


@dataclass(frozen=True)
class ClassEntry:
    name: str
    kind: Kind = "target"
    common_name: str | None = None
    calls_per_hour: float | None = None


@dataclass(frozen=True)
class ClassesFile:
    entries: tuple[ClassEntry, ...] = ()  # in the file's order, without ignored and merged classes
    known: dict[str, str] = field(default_factory=dict)  # the class for the `name_key` of every name


def default_kind(name: str) -> Kind:
    """The kind of a class for which none is given. Rain, wind and the like must not count as species."""
    return "interference" if name.lower().removesuffix("s") in _INTERFERENCE else "target"


def split_birdnet_label(label: str) -> tuple[str, str]:
    """The two names in `Strix aluco_Tawny Owl` or `Dog_Dog`. `turdus_merula` is one name."""
    name, _, common_name = (part.strip() for part in label.partition("_"))
    if common_name and (name == common_name or re.fullmatch(r"[A-Z][a-z]+( [a-z-]+){1,2}", name)):
        return name, common_name
    return label, ""


def class_names(labels: Iterable[str], classes: ClassesFile) -> dict[str, str]:
    """The class of each label. Of several spellings, the classes file's is used, or else the commonest."""
    known = {name_key(IGNORED): IGNORED} | classes.known
    names = {}
    for label, _ in Counter(labels).most_common():
        doubted = not label or label.endswith("?")
        names[label] = known.setdefault(name_key(label), IGNORED if doubted else label)
    return names


def read_classes(path: Path) -> ClassesFile:
    sheet = _read_classes_sheet(path)
    name_at = sheet.column(_NAME_COLUMNS)
    at = {role: sheet.column(keys) for role, keys in _COLUMNS.items()}
    if at["kind"] is None:  # a column of kinds is recognised by its words, whatever its title
        others = (index for index in range(len(sheet.titles)) if index != name_at)
        words = {"interference", *_IGNORE}
        at["kind"] = next((index for index in others if words & {*map(name_key, sheet.cells(index))}), None)
    marks = decimal_marks(sheet.cells(at["rate"]))
    entries: dict[str, ClassEntry] = {}
    meanings: dict[str, tuple[int, str]] = {}
    for number, cells in sheet.rows:
        name, kind, into = cell(cells, name_at), name_key(cell(cells, at["kind"])), cell(cells, at["into"])
        if not name or any(cells[len(sheet.titles) :]):
            raise TableError(path, number, "its cells do not fit the header. Give each row one class name.")
        if kind in _IGNORE or name_key(IGNORED) in (name_key(name), name_key(into)):
            meaning = IGNORED
        elif kind not in _KINDS:
            raise TableError(path, number, f"the kind '{kind}' is not target, interference or ignored.")
        elif into and name_key(into) != name_key(name):
            meaning = into
            entries.setdefault(name_key(into), ClassEntry(into, _KINDS[kind] or default_kind(into)))
        else:
            meaning = entries[key].name if (key := name_key(name)) in meanings and key in entries else name
            rate = _read_call_rate(path, number, cell(cells, at["rate"]), marks)
            common_name = cell(cells, at["common"]) or None
            entry = ClassEntry(meaning, _KINDS[kind] or default_kind(name), common_name, rate)
            if key in meanings and entries.get(key) != entry:
                raise TableError(path, number, f"'{name}' is also in row {meanings[key][0]}. Keep one.")
            entries[key] = entry
        for alias in filter(None, map(name_key, [name, *re.split("[;,|]", cell(cells, at["aliases"]))])):
            row, earlier = meanings.setdefault(alias, (number, meaning))
            if name_key(earlier) != name_key(meaning):
                raise TableError(path, number, f"'{alias}' has another meaning in row {row}. Keep one.")
    if not entries:
        raise TableError(path, None, "it names no class. Write one name on each line.")
    return ClassesFile(tuple(entries.values()), _known_names(path, entries, meanings))


def _known_names(
    path: Path, entries: dict[str, ClassEntry], meanings: dict[str, tuple[int, str]]
) -> dict[str, str]:
    for key, entry in entries.items():
        if key in meanings and name_key(meanings[key][1]) != key:
            raise TableError(
                path,
                meanings[key][0],
                f"'{entry.name}' is merged or ignored, and others merge into it. Name their final class.",
            )
    common = Counter(name_key(entry.common_name or "") for entry in entries.values())
    known = {name_key(e.common_name): e.name for e in entries.values() if e.common_name}
    known = {key: name for key, name in known.items() if common[key] == 1}
    known |= {key: entry.name for key, entry in entries.items()}
    return known | {key: known.get(name_key(name), IGNORED) for key, (_, name) in meanings.items()}


def _read_classes_sheet(path: Path) -> Sheet:
    text = read_text(path)
    if sheet := find_sheet(path, text, lambda keys: not keys.isdisjoint(_NAME_COLUMNS)):
        return sheet
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if re.search("[,;|\t]", line.strip('",; \t')) and not line.startswith("#"):
            remedy = "Add a header, with the class under 'label'."
            raise TableError(path, number, f"it has several cells. {remedy}")
        if (name := clean_text(line).strip('",; ')) and not name.startswith("#"):
            rows.append((number, [name]))
    return Sheet(path, 0, ("label",), tuple(rows))


def _read_call_rate(path: Path, row: int, text: str, marks: set[str]) -> float | None:
    if not text:
        return None
    try:
        rate = parse_number(text, marks)
    except ValueError as fault:
        raise TableError(path, row, f"calls_per_hour '{text}' {fault}.") from None
    if rate <= 0:
        raise TableError(path, row, "calls_per_hour must be over 0. Leave it blank if it is not known.")
    return rate
