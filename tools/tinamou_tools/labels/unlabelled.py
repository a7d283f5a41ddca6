"""What a recording with no table means. Without evidence that it is empty, it is unchecked."""

import re
from collections import Counter
from enum import StrEnum
from itertools import chain
from pathlib import Path

from tinamou.model.names import clean_text, name_key
from tinamou_tools.labels.classes import split_birdnet_label
from tinamou_tools.labels.files import DatasetFiles
from tinamou_tools.labels.groups import GROUPS_FILE
from tinamou_tools.labels.options import UnlabelledRule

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


def outcome_without_labels(path: Path, sources: DatasetFiles, rule: UnlabelledRule) -> RecordingOutcome:
    if rule is UnlabelledRule.UNCHECKED:
        return RecordingOutcome.UNCHECKED
    if _in_empty_folder(path, sources.roots[path]):
        return RecordingOutcome.EMPTY_FOLDER
    if path in sources.doubtful:
        return RecordingOutcome.FAULTY
    if path in sources.groups and not sources.covered.isdisjoint(path.parents):
        return RecordingOutcome.EMPTY_LISTED
    return RecordingOutcome.EMPTY_OPTION if rule is UnlabelledRule.EMPTY else RecordingOutcome.UNCHECKED


def folder_labels(sources: DatasetFiles, known: set[str]) -> dict[Path, dict[str, str]]:
    """The classes that each recording's folder names, with any common names.

    `known` has the `name_key` of each class so far. A folder of counter-examples names no class.

    Where there are tables, a folder may as well be a site that nobody has labelled yet. So there it counts
    only if its name is a class already, and no person has made a table in it. Candidates alone do not hide a
    folder per class, as long as one of those folders is a known class.
    """
    by_people = [table.path for table in sources.tables if not table.guesses]
    by_people += [path for path, claims in sources.claims.items() if any(not t.guesses for t, _ in claims)]
    tabled = {folder for path in [*by_people, *sources.doubtful] for folder in path.parents}
    by_models = [*sources.claims, *sources.scored, *(table.path for table in sources.tables)]
    guessed = {folder for path in by_models for folder in path.parents}
    insides = {path: path.parent.relative_to(root).parts for path, root in sources.roots.items()}
    owns = {root: root.resolve().name for root in set(sources.roots.values())}
    meanings = _folder_meanings({*owns.values(), *chain(*insides.values())}, known)

    def is_known(folder: str) -> bool:
        return any(name_key(name.removeprefix("-")) in known for name in meanings[folder])

    guessed -= {sources.roots[path] for path, inside in insides.items() if inside and is_known(inside[0])}

    labels = {}
    for path, root in sources.roots.items():
        if path.parent in tabled or _in_empty_folder(path, root):
            continue
        inside = insides[path]
        own = [owns[root]] if root not in tabled else []
        if named := [name for name in (*own, *inside) if is_known(name)]:
            folder = named[-1]
        elif inside and root not in tabled and root not in guessed and any(map(str.isalpha, inside[0])):
            folder = inside[0]
        else:
            continue
        labels[path] = {
            name: common_name
            for name, common_name in meanings[folder].items()
            if name_key(name) in known or not (name.startswith("-") or name_key(name) in _NON_EVENTS)
        }
    return labels


def is_unreviewed_clip(path: Path) -> bool:
    """BirdNET-Analyzer files clips under the species that it guessed. Its review moves them to `Positive`."""
    return bool(_BIRDNET_CLIP.fullmatch(path.stem)) and path.parent.name.lower() != "positive"


def _folder_meanings(folders: set[str], known: set[str]) -> dict[str, dict[str, str]]:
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
