"""Tables with a row per recording: a column of names, or a column of 0 and 1 for each class."""

import math
import re
from dataclasses import replace

from tinamou_tools.labels.events import (
    LABEL_COLUMNS,
    NO_CLASS_WORDS,
    NO_WORDS,
    REMARK_COLUMNS,
    REVIEW_COLUMNS,
    YES_WORDS,
    has_scores,
    named_column,
)
from tinamou_tools.labels.model import Event
from tinamou_tools.labels.table import LabelRow, LabelTable, NotLabelsError, RowKind, ScoresError
from tinamou_tools.tables.errors import FileProblem, TableError
from tinamou_tools.tables.sheets import FILE_COLUMNS, Sheet, column_key

_DONE_COLUMNS = (*REVIEW_COLUMNS, "checked", "done", "listened", "verified")
_NEVER_CLASSES = (
    *("id", "no", "index", "row", "group", "site", "fold", "split", "train", "test", "channel", "channels"),
    *("source", "quality", "count", "day", "plot", "visit", "observer", "gain", "duration", "confidence"),
)
_ZERO_OR_ONE = re.compile(r"^([01])([.,]0+)?(e[-+]?0+)?$", re.IGNORECASE)  # a spreadsheet's 1.00
_TIME_TITLE = re.compile(r"(start|begin|onset|end|offset)(time)?(m?s|sec\w*|min\w*|samples?)?")
_TITLES_WITHOUT_CLASS = (*LABEL_COLUMNS, "present", "presence", "target")  # these need --label


def read_recording_list(sheet: Sheet, label_column: str | None) -> LabelTable | None:
    """Returns None if no column holds classes."""
    sheet = replace(
        sheet, rows=tuple((n, [_ZERO_OR_ONE.sub(r"\1", text) for text in cells]) for n, cells in sheet.rows)
    )
    chosen = named_column(sheet, label_column) if label_column else sheet.column(LABEL_COLUMNS)
    if chosen is None:
        other = sheet.columns(FILE_COLUMNS + REMARK_COLUMNS + _DONE_COLUMNS + _NEVER_CLASSES)
        used = [i for i, name in enumerate(sheet.titles) if name and i not in other and _is_yes_no(sheet, i)]
    else:
        used = [chosen]
    if not used:
        return None
    if has_scores(sheet):
        raise ScoresError(sheet.path, None, "it holds a model's scores. If a person checked it, delete them.")
    # A table of events in which one column of times has an unknown title must not be read as a list.
    if times := [title for title in sheet.titles if _TIME_TITLE.fullmatch(column_key(title))]:
        text = f"it has '{times[0]}', but not both a start and an end in seconds."
        error = NotLabelsError if chosen is None else TableError
        raise error(sheet.path, sheet.header_row, f"{text} Name them start_s and end_s.")
    return _read_rows(sheet, used)


def _read_rows(sheet: Sheet, used: list[int]) -> LabelTable:
    """`used` are the columns that hold classes."""
    file, done = sheet.column(FILE_COLUMNS), sheet.column(_DONE_COLUMNS)
    assert file is not None
    flags = _is_yes_no(sheet, used[0])
    # Where absence is spelled out, a blank is a cell that nobody has filled in yet.
    spelled = {i for i in used if any(text.lower() in NO_WORDS | NO_CLASS_WORDS for text in sheet.cells(i))}
    names = {i: "" if column_key(sheet.titles[i]) in _TITLES_WITHOUT_CLASS else sheet.titles[i] for i in used}

    rows, problems = [], []
    for number, cells in sheet.rows:
        if not cells[file]:
            raise TableError(sheet.path, number, "it names no recording. Fill that in, or delete the row.")
        try:
            if done is not None and cells[done].lower() in NO_WORDS | {""}:
                raise ValueError(f"it is not marked as '{sheet.titles[done]}'")
            if not flags and any(cells[len(sheet.titles) :]):
                raise ValueError("it has more cells than the header")
            for index in used:
                text = cells[index].lower()
                if (not text and index in spelled) or (text and flags and text not in YES_WORDS | NO_WORDS):
                    raise ValueError(f"'{sheet.titles[index]}' is {repr(text[:40]) if text else 'blank'}")
        except ValueError as fault:
            problems.append(FileProblem(sheet.path, number, f"{fault}, so its recording is left out."))
            rows.append(LabelRow(number, RowKind.UNREADABLE, file=cells[file]))
            continue
        ticked = [names[i] for i in used if cells[i].lower() in YES_WORDS]
        labels = ticked if flags else _split_names(cells[used[0]])
        rows.append(LabelRow(number, RowKind.CHECKED, file=cells[file]))
        rows += [LabelRow(number, RowKind.EVENT, Event(0, math.inf, label), cells[file]) for label in labels]
    note = f"{sheet.path}: classes come from the column(s) {', '.join(sheet.titles[i] for i in used)}"
    if any("" in sheet.cells(index) for index in used if index not in spelled):
        note += ", where a blank means absent"
    note += "."
    return LabelTable(sheet.path, "row per recording", tuple(rows), tuple(problems), timed=False, note=note)


def _is_yes_no(sheet: Sheet, column: int) -> bool:
    """Most cells must be yes or no, but not all, so that one mistyped cell does not hide a class."""
    filled = [text.lower() for text in sheet.cells(column) if text]
    return 2 * sum(text in YES_WORDS | NO_WORDS for text in filled) > len(filled) and not (
        set(filled) & NO_WORDS == {"-"} and set(filled) - YES_WORDS - NO_WORDS  # names, with a dash for none
    )


def _split_names(text: str) -> list[str]:
    names = (name.strip(" []'\"") for name in re.split(r"[;,|+]| & | / ", text))
    return list(dict.fromkeys(name for name in names if name and name.lower() not in NO_CLASS_WORDS))
