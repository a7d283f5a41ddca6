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
_ZEROS = re.compile(r"^([01])([.,]0+)?(e[-+]?0+)?$", re.IGNORECASE)  # a spreadsheet's 1.00
_UNNAMED = (*LABEL_COLUMNS, "present", "presence", "target")  # 0 and 1 under these need --label


def read_recording_list(sheet: Sheet, label_column: str | None) -> LabelTable | None:
    """None where no column holds classes."""
    sheet = replace(
        sheet, rows=tuple((n, [_ZEROS.sub(r"\1", text) for text in cells]) for n, cells in sheet.rows)
    )
    file, done = sheet.column(FILE_COLUMNS), sheet.column(_DONE_COLUMNS)
    assert file is not None
    chosen = named_column(sheet, label_column) if label_column else sheet.column(LABEL_COLUMNS)
    if chosen is None:
        other = sheet.columns(FILE_COLUMNS + REMARK_COLUMNS + _DONE_COLUMNS + _NEVER_CLASSES)
        used = [i for i, title in enumerate(sheet.titles) if title and i not in other and _is_flags(sheet, i)]
    else:
        used = [chosen]
    if not used:
        return None
    if has_scores(sheet):
        raise ScoresError(sheet.path, None, "it holds a model's scores. If a person checked it, delete them.")
    _refuse_times(sheet, NotLabelsError if chosen is None else TableError)
    flags = _is_flags(sheet, used[0])
    # Where absence is spelled out, a blank is a cell that nobody has filled in yet.
    spelled = {i for i in used if any(text.lower() in NO_WORDS | NO_CLASS_WORDS for text in sheet.cells(i))}
    names = {i: "" if column_key(sheet.titles[i]) in _UNNAMED else sheet.titles[i] for i in used}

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
        labels = (
            [names[i] for i in used if cells[i].lower() in YES_WORDS] if flags else _names(cells[used[0]])
        )
        rows.append(LabelRow(number, RowKind.CHECKED, file=cells[file]))
        rows += [LabelRow(number, RowKind.EVENT, Event(0, math.inf, label), cells[file]) for label in labels]
    note = f"{sheet.path}: classes come from the column(s) {', '.join(sheet.titles[i] for i in used)}"
    if any("" in sheet.cells(index) for index in used if index not in spelled):
        note += ", where a blank means absent"
    return LabelTable(
        sheet.path, "row per recording", tuple(rows), tuple(problems), timed=False, note=f"{note}."
    )


def _refuse_times(sheet: Sheet, error: type[TableError]) -> None:
    """A table of events with a misnamed column must not pass for a list."""
    for title in sheet.titles:
        if re.match(
            r"(start|begin|onset|end|offset)(time)?(m?s|sec\w*|min\w*|samples?)?$", column_key(title)
        ):
            raise error(
                sheet.path,
                sheet.header_row,
                f"it has '{title}', but not both a start and an end in seconds. Name them start_s and end_s.",
            )


def _is_flags(sheet: Sheet, column: int) -> bool:
    """Mostly yes and no. The odd cell out is then a fault in its row, and does not hide the class."""
    filled = [text.lower() for text in sheet.cells(column) if text]
    return 2 * sum(text in YES_WORDS | NO_WORDS for text in filled) > len(filled) and not (
        set(filled) & NO_WORDS == {"-"} and set(filled) - YES_WORDS - NO_WORDS  # names, with a dash for none
    )


def _names(text: str) -> list[str]:
    names = (name.strip(" []'\"") for name in re.split(r"[;,|+]| & | / ", text))
    return list(dict.fromkeys(name for name in names if name and name.lower() not in NO_CLASS_WORDS))
