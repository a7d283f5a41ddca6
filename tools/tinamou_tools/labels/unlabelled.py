"""What a recording with no table means. Without evidence that it is empty, it is unchecked."""

import re
from collections import Counter
from collections.abc import Collection
from enum import StrEnum
from itertools import chain
from pathlib import Path

from tinamou.model.names import clean_text, name_key
from tinamou_tools.labels.classes import split_birdnet_label
from tinamou_tools.labels.files import DatasetFiles
from tinamou_tools.labels.groups import GROUPS_FILE
from tinamou_tools.labels.options import LabelOptions, UnlabelledRule

_EMPTY_FOLDER = re.compile(r"no[ -]?(call|bird)s?|backgrounds?|noise|negatives?|absent|empty|none|silence")
_NON_EVENTS = ("noise", "other", "background", "silence")  # BirdNET-Analyzer's, among folders of classes
_BIRDNET_CLIP = re.compile(r"[01]\.\d{3}_\d+_.+_\d+\.\d+s_\d+\.\d+s")  # score, number, recording and times


class RecordingOutcome(StrEnum):
    """What became of a recording. Each completes '12 recordings ...'."""

    LABELLED = "have labels in a table"
    PARTLY_REVIEWED = "are reviewed in part: the rest of their time is ignored"
    CLASS_FOLDER = "take their class from their folder's name"
    EMPTY_TABLE = "count as empty: their table has no event for them"
    EMPTY_FOLDER = "count as empty: their folder's name says so"
    EMPTY_LISTED = f"count as empty: {GROUPS_FILE} lists them, and the folder's CSV has no row for them"
    EMPTY_OPTION = "count as empty: they have no labels, and --unlabelled is 'empty'"
    UNCHECKED = (
        "are left out as unchecked: they have no labels. If they hold no calls, use --unlabelled empty"
    )
    UNREVIEWED = (
        "are left out as unchecked: they have only candidates that nobody has reviewed. Review their tables"
    )
    UNREVIEWED_CLIP = (
        "are left out as unchecked: they are clips that BirdNET-Analyzer filed under its own guess. "
        "Move those that are right into a folder named Positive inside their class's folder"
    )
    FAULTY = "are left out for a problem with them or their labels"


LEFT_OUT = {RecordingOutcome.UNCHECKED, RecordingOutcome.UNREVIEWED_CLIP, RecordingOutcome.FAULTY}
# A person has said what these recordings hold, by their folder or in groups.csv.
FILED = {RecordingOutcome.CLASS_FOLDER, RecordingOutcome.EMPTY_FOLDER, RecordingOutcome.EMPTY_LISTED}


def outcome_without_table(
    path: Path, sources: DatasetFiles, folder_classes: Collection[str] | None, options: LabelOptions
) -> RecordingOutcome:
    """`folder_classes` is empty for a folder of counter-examples, and None if it is no class folder."""
    rule = options.unlabelled
    if folder_classes:
        # BirdNET-Analyzer files clips under the species that it guessed. Its review moves them to `Positive`.
        guessed = _BIRDNET_CLIP.fullmatch(path.stem) and path.parent.name.lower() != "positive"
        if guessed and not options.trust_candidates:
            return RecordingOutcome.UNREVIEWED_CLIP
        return RecordingOutcome.CLASS_FOLDER
    if rule is UnlabelledRule.UNCHECKED:
        return RecordingOutcome.UNCHECKED
    if folder_classes is not None or _in_empty_folder(path, sources.roots[path]):
        return RecordingOutcome.EMPTY_FOLDER
    if path in sources.maybe_labelled:
        return RecordingOutcome.FAULTY
    if path in sources.groups and not sources.fully_listed.isdisjoint(path.parents):
        return RecordingOutcome.EMPTY_LISTED
    return RecordingOutcome.EMPTY_OPTION if rule is UnlabelledRule.EMPTY else RecordingOutcome.UNCHECKED


def folder_labels(sources: DatasetFiles, known: set[str]) -> dict[Path, dict[str, str]]:
    """The classes that each recording's folder names, with any common names.

    `known` has the `name_key` of each class so far. A folder of counter-examples names no class.

    Beside tables, a folder could just as well be a site that nobody has labelled yet. There it names a class
    only if that class is already known, and no person has made a table in it. If the only tables are a
    model's candidates, one folder of a known class is enough for the other folders to count as classes too.
    """
    by_people = [table.path for table in sources.tables if not table.guesses]
    by_people += [path for path, rows in sources.paired_rows.items() if any(not t.guesses for t, _ in rows)]
    has_labels = {folder for path in [*by_people, *sources.maybe_labelled] for folder in path.parents}
    by_models = [*sources.paired_rows, *sources.score_files, *(table.path for table in sources.tables)]
    guessed = {folder for path in by_models for folder in path.parents}
    subfolders = {path: path.parent.relative_to(root).parts for path, root in sources.roots.items()}
    root_names = {root: root.resolve().name for root in set(sources.roots.values())}
    names_in = _names_in_folders({*root_names.values(), *chain(*subfolders.values())}, known)

    def is_known(folder: str) -> bool:
        return any(name_key(name.removeprefix("-")) in known for name in names_in[folder])

    guessed -= {sources.roots[path] for path, inside in subfolders.items() if inside and is_known(inside[0])}

    labels = {}
    for path, root in sources.roots.items():
        if path.parent in has_labels or _in_empty_folder(path, root):
            continue
        inside = subfolders[path]
        own = [root_names[root]] if root not in has_labels else []
        if named := [name for name in (*own, *inside) if is_known(name)]:
            folder = named[-1]
        elif inside and root not in has_labels and root not in guessed and any(map(str.isalpha, inside[0])):
            folder = inside[0]
        else:
            continue
        labels[path] = {
            name: common_name
            for name, common_name in names_in[folder].items()
            if name_key(name) in known or not (name.startswith("-") or name_key(name) in _NON_EVENTS)
        }
    return labels


def _names_in_folders(folders: set[str], known: set[str]) -> dict[str, dict[str, str]]:
    """The names in each folder's name, with their common names. A leading '-' stays.

    As in BirdNET-Analyzer, commas join classes. 'Owl, Tawny' is one name unless its parts are classes too.
    'Strix aluco_song' and 'Strix aluco_call' stay whole, since they would otherwise become one class.
    """
    alone = known | {name_key(folder) for folder in folders}
    parts = {}
    for folder in folders:
        pieces = [clean_text(piece) for piece in folder.split(",") if piece.strip()]
        joined = ", " not in folder or all(name_key(piece.removeprefix("-")) in alone for piece in pieces)
        parts[folder] = pieces if joined and name_key(folder) not in known else [clean_text(folder)]
    pairs = {split_birdnet_label(part.removeprefix("-")) for part in chain(*parts.values())}
    uses = Counter(name for name, common_name in pairs if common_name)

    def meaning(part: str) -> tuple[str, str]:
        label = part.removeprefix("-")
        name, common_name = split_birdnet_label(label)
        if uses[name] > 1 or name_key(label) in known:
            return part, ""
        return part.removesuffix(label) + name, common_name

    return {folder: dict(map(meaning, own)) for folder, own in parts.items()}


def _in_empty_folder(path: Path, root: Path) -> bool:
    # The top folder's name counts only for its own recordings: 'noise' may hold a folder for each class.
    names = path.parent.relative_to(root).parts or (root.resolve().name,)
    return any(_EMPTY_FOLDER.fullmatch(name_key(name)) for name in names)
