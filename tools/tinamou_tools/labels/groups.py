"""Groups: recordings so alike that they must stay on one side of any split."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath

from tinamou.errors import UsageError
from tinamou.model.names import name_key
from tinamou.recordings.start_time import start_time
from tinamou_tools.labels.options import GroupBy, LabelOptions
from tinamou_tools.labels.pairing import RecordingIndex
from tinamou_tools.tables.errors import TableError
from tinamou_tools.tables.sheets import FILE_COLUMNS, cell, find_sheet, read_text

GROUPS_FILE = "groups.csv"
_GROUP_COLUMNS = ("group", "site")
_DATED = "site and day"


def read_groups(path: Path, recordings: RecordingIndex) -> tuple[dict[Path, str], set[str]]:
    """The group of each recording that is listed, and the names that match none."""
    sheet = find_sheet(
        path, read_text(path), lambda keys: bool(keys & {*FILE_COLUMNS} and keys & {*_GROUP_COLUMNS})
    )
    if sheet is None:
        raise TableError(path, None, "it needs a header with the columns file and group.")
    file_at, group_at = sheet.column(FILE_COLUMNS), sheet.column(_GROUP_COLUMNS)
    groups: dict[Path, str] = {}
    absent = set()
    for number, cells in sheet.rows:
        name, group = cell(cells, file_at), name_key(cell(cells, group_at))
        found = recordings.named(name, path)
        if not found:
            absent.add(PureWindowsPath(name).name)
        elif not group:
            raise TableError(path, number, f"{name} has no group. Fill it in.")
        for recording in found:
            if groups.setdefault(recording, group) != group:
                raise TableError(path, number, f"{name} is in two groups. Keep one.")
    return groups, absent


def assign_groups(
    scopes: Mapping[Path, Path], listed: Mapping[Path, str], options: LabelOptions
) -> tuple[dict[Path, str], Counter[str]]:
    """Each recording's group, and the number of recordings that each rule grouped.

    `scopes` gives a folder for each recording. Guessed groups are used for all of a folder or for none of it.
    """
    if options.group_pattern is not None:
        chosen = _by_pattern(list(scopes), options.group_pattern, listed)
    elif options.group_by is GroupBy.AUTO:
        chosen = {path: (listed[path], GROUPS_FILE) for path in scopes if path in listed}
        unlisted = defaultdict(list)
        for path in scopes:
            if path not in listed:
                unlisted[scopes[path]].append(path)
        for paths in unlisted.values():
            guesses = {path: _guess_group(path) for path in paths}
            # Two days are enough for two folds. But two kinds of name may be classes: 'call_1' and 'noise_1'.
            dated = all(rule == _DATED for _, rule in guesses.values())
            enough = len(set(guesses.values())) >= (2 if dated else 3)
            chosen |= guesses if enough else {path: (str(path), "recording") for path in paths}
    else:
        chosen = {path: (_group(path, options.group_by), options.group_by.value) for path in scopes}
    return {path: chosen[path][0] for path in scopes}, Counter(rule for _, rule in chosen.values())


def join_groups(groups: Mapping[Path, str], duplicates: Sequence[Sequence[Path]]) -> dict[Path, str]:
    """Merge the groups that hold the same sound."""
    parents: dict[str, str] = {}

    def root(group: str) -> str:
        while group in parents:
            group = parents[group]
        return group

    for same in duplicates:
        first, *others = sorted({root(groups[path]) for path in same})
        parents |= dict.fromkeys(others, first)
    return {path: root(group) for path, group in groups.items()}


def _by_pattern(paths: list[Path], pattern: str, listed: Mapping[Path, str]) -> dict[Path, tuple[str, str]]:
    try:
        compiled = re.compile(pattern)
    except re.error as fault:
        raise UsageError(f"--group-pattern is not a regular expression: {fault}.") from None
    chosen = {}
    for path in paths:
        if match := compiled.search(path.stem):
            chosen[path] = ("-".join(filter(None, match.groups())) or match[0], "pattern")
        elif path in listed:
            chosen[path] = (listed[path], GROUPS_FILE)
        else:
            raise UsageError(f"--group-pattern does not match the name of {path}. Widen the pattern.")
    return chosen


def _group(path: Path, by: GroupBy) -> str:
    if by is GroupBy.SITE:
        return _site(path)
    if by is GroupBy.DAY:
        if day := _day(path):
            return day
        raise UsageError(
            f"{path} has no date in its header or name. Group it another way, or in {GROUPS_FILE}."
        )
    return str(path.parent if by is GroupBy.FOLDER else path)


def _guess_group(path: Path) -> tuple[str, str]:
    if day := _day(path):
        return f"{_site(path, otherwise='')} {day}".strip(), _DATED
    if part := re.fullmatch(r"(.+)[ _-](\d{1,2}|[A-Za-z]|\(\d+\))", path.stem):
        return part[1], "name without its last part"
    return str(path), "recording"


def _site(path: Path, otherwise: str | None = None) -> str:
    """The name up to its first long number, as `north_02` in `north_02_20240501_050000`, else the folder."""
    match = re.match(r"(.*?)(?:^|[ _-]+)\d{4}", path.stem)
    if match and match[1]:
        return match[1].casefold()
    return str(path.parent) if otherwise is None else otherwise


def _day(path: Path) -> str | None:
    if start := start_time(path, None):
        return start.date().isoformat()
    date = re.search(r"(?<!\d)(20\d\d)-?(0[1-9]|1[0-2])-?([0-3]\d)(?!\d)", path.stem)
    return "-".join(date.groups()) if date else None
