"""What a recording with no table means. Without evidence that it is empty, it is unchecked."""

import re
from enum import StrEnum
from pathlib import Path

from tinamou_tools.labels.folders import Sources
from tinamou_tools.labels.groups import GROUPS_FILE
from tinamou_tools.labels.options import Unlabelled
from tinamou_tools.labels.sheets import name_key, tidy

_EMPTY_FOLDER = re.compile(r"no[ -]?(call|bird)s?|backgrounds?|noise|negatives?|absent|empty|none|silence")


class Outcome(StrEnum):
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
    FAULTY = "are left out for a problem with them or their labels"


def without_labels(path: Path, sources: Sources, rule: Unlabelled) -> Outcome:
    if rule is Unlabelled.UNCHECKED:
        return Outcome.UNCHECKED
    if _in_empty_folder(path, sources.roots[path]):
        return Outcome.EMPTY_FOLDER
    if path in sources.doubtful:
        return Outcome.FAULTY
    if path in sources.groups and not sources.covered.isdisjoint(path.parents):
        return Outcome.EMPTY_LISTED
    return Outcome.EMPTY_OPTION if rule is Unlabelled.EMPTY else Outcome.UNCHECKED


def folder_labels(sources: Sources, known: set[str]) -> dict[Path, str]:
    """The recordings whose folder names their class. `known` has the `name_key` of each class so far.

    Where there are tables, a folder may as well be a site that nobody has labelled yet. So there it counts
    only if its name is a class already, and no person has made a table in it. Candidates alone do not hide a
    folder per class, as long as one of those folders is a known class.
    """
    by_people = [table.path for table in sources.tables if not table.guesses]
    by_people += [path for path, claims in sources.claims.items() if any(not t.guesses for t, _ in claims)]
    tabled = {folder for path in [*by_people, *sources.doubtful] for folder in path.parents}
    guessed = {folder for path in sources.claims for folder in path.parents}
    insides = {path: path.parent.relative_to(root).parts for path, root in sources.roots.items()}
    guessed -= {
        sources.roots[path] for path, inside in insides.items() if inside and name_key(inside[0]) in known
    }

    labels = {}
    for path, root in sources.roots.items():
        if path.parent in tabled or _in_empty_folder(path, root):
            continue
        inside = insides[path]
        own = [root.resolve().name] if root not in tabled else []
        if named := [name for name in (*own, *inside) if name_key(name) in known]:
            labels[path] = tidy(named[-1])
        elif inside and root not in tabled and root not in guessed and any(map(str.isalpha, inside[0])):
            labels[path] = tidy(inside[0])
    return labels


def _in_empty_folder(path: Path, root: Path) -> bool:
    # The top folder's name counts only for its own recordings: 'noise' may hold a folder for each class.
    names = path.parent.relative_to(root).parts or (root.resolve().name,)
    return any(_EMPTY_FOLDER.fullmatch(name_key(name)) for name in names)
