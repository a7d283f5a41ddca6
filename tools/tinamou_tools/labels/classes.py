"""The classes file: which classes a model has, and what else the labels call them."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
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
    entries: tuple[ClassEntry, ...] = ()  # to learn, in order: none that is ignored or merged into another
    known: dict[str, str] = field(default_factory=dict)  # the class for the `name_key` of every name


def default_kind(name: str) -> Kind:
    """Where nobody gives a kind, rain and the like are still never taken for species."""
    return "interference" if name.lower().removesuffix("s") in _INTERFERENCE else "target"


def split_birdnet_label(label: str) -> tuple[str, str]:
    """The two names in `Strix aluco_Tawny Owl` or `Dog_Dog`. `turdus_merula` is one name."""
    name, _, common_name = (part.strip() for part in label.partition("_"))
    if common_name and (name == common_name or re.fullmatch(r"[A-Z][a-z]+( [a-z-]+){1,2}", name)):
        return name, common_name
    return label, ""


def class_names(labels: Iterable[str], classes: ClassesFile) -> dict[str, str]:
    """The class of each label. Spellings of one name become the classes file's, else the commonest."""
    known = {name_key(IGNORED): IGNORED} | classes.known
    names = {}
    for label, _ in Counter(labels).most_common():
        doubted = not label or label.endswith("?")
        names[label] = known.setdefault(name_key(label), IGNORED if doubted else label)
    return names


def read_classes(path: Path) -> ClassesFile:
    sheet = _sheet(path)
    name_at = sheet.column(_NAME_COLUMNS)
    at = {role: sheet.column(keys) for role, keys in _COLUMNS.items()}
    if at["kind"] is None:  # under another title, it must not be passed over
        kinds = (
            i
            for i in range(len(sheet.titles))
            if {*map(name_key, sheet.cells(i))} & {"interference", *_IGNORE}
        )
        at["kind"] = next((i for i in kinds if i != name_at), None)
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
            rate = _rate(path, number, cell(cells, at["rate"]), marks)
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


def _sheet(path: Path) -> Sheet:
    text = read_text(path)
    if sheet := find_sheet(path, text, lambda keys: not keys.isdisjoint(_NAME_COLUMNS)):
        return sheet
    sheet = Sheet(path, 0, ("label",), ())
    rows = [(number, [clean_text(line).strip('",; ')]) for number, line in enumerate(text.split("\n"), 1)]
    rows = [(number, cells) for number, cells in rows if cells[0] and not cells[0].startswith("#")]
    for number, line in enumerate(text.split("\n"), 1):
        if re.search("[,;|\t]", line.strip('",; \t')) and not line.startswith("#"):
            raise TableError(
                path, number, "it has several cells. Add a header, with the class under 'label'."
            )
    return replace(sheet, rows=tuple(rows))


def _rate(path: Path, row: int, text: str, marks: set[str]) -> float | None:
    if not text:
        return None
    try:
        rate = parse_number(text, marks)
    except ValueError as fault:
        raise TableError(path, row, f"calls_per_hour '{text}' {fault}.") from None
    if rate <= 0:
        raise TableError(path, row, "calls_per_hour must be over 0. Leave it blank if it is not known.")
    return rate
