"""Tables with a row per event: Raven, BirdNET-Analyzer and plain CSV."""

import re
from dataclasses import dataclass, replace
from itertools import zip_longest

from tinamou.model.names import name_key
from tinamou_tools.labels.model import Event
from tinamou_tools.labels.table import (
    BIRDNET_IN_NAME,
    CANDIDATES_IN_NAME,
    WHOLE_RECORDING,
    LabelRow,
    LabelTable,
    NotLabelsError,
    RowKind,
)
from tinamou_tools.tables.errors import FileProblem, TableError
from tinamou_tools.tables.sheets import FILE_COLUMNS, Sheet, cell, column_key, decimal_marks, parse_number


def _in_seconds(*words: str) -> tuple[str, ...]:
    units = ("s", "sec", "secs", "seconds", "")
    return tuple(word + time + unit for unit in units for word in words for time in ("time", ""))


START_COLUMNS = _in_seconds("begin", "start", "onset")
END_COLUMNS = _in_seconds("end", "stop", "offset")
LENGTH_COLUMNS = _in_seconds("delta", "duration", "length")
OFFSET_COLUMNS = ("fileoffsets", "fileoffset")
LOW_COLUMNS = ("lowfreqhz", "lowhz", "lowfreq", "lowf", "minfreq", "fmin", "minf", "lowfrequencyhz")
HIGH_COLUMNS = ("highfreqhz", "highhz", "highfreq", "highf", "maxfreq", "fmax", "maxf", "highfrequencyhz")
LABEL_COLUMNS = (
    *("label", "labels", "scientificname", "species", "class", "classes", "annotation", "annotations"),
    *("commonname", "speciescode", "speciesname", "specieslist", "taxon", "tag", "tags"),
)
REVIEW_COLUMNS = ("review", "reviewed")
SCORE_COLUMNS = ("score", "confidence", "probability")
SCORE_PATTERN = re.compile(r"0?[.,]\d+|1[.,]0{2,}|\d([.,]\d+)?e-\d+|\d+[.,]\d+ ?%", re.IGNORECASE)
REMARK_COLUMNS = ("note", "notes", "comment", "comments", "remark", "remarks")
YES_WORDS = frozenset({"yes", "y", "1", "1.0", "1,0", "true", "t", "x", "ok", "present", "correct", "\u2713"})
NO_WORDS = frozenset({"no", "n", "0", "0.0", "0,0", "false", "f", "absent", "wrong", "-"})
NO_CLASS_WORDS = frozenset({"none", "nothing", "-", "empty", "no call", "no calls", "nocall", "absent"})

REVIEW_PREFIX = re.compile(r"(yes|no) ?: ?(.*)", re.IGNORECASE)  # for editors without a review column
NAMED_AS_LABELS = re.compile(r"label|annotation|selection", re.IGNORECASE)
_ONE = re.compile(r"1([.,]0+)?|100 ?%")
_CHIRPITY_CONFIRMED = re.compile(r"2([.,]0+)?")
_ACOUSTIC_INDICES = ("aci", "adi", "aei", "ndsi", "acousticcomplexity", "bioacousticindex")
_MEASURE_COLUMNS = START_COLUMNS + END_COLUMNS + LOW_COLUMNS + HIGH_COLUMNS + SCORE_COLUMNS
_RAVEN_TEXT_COLUMNS = ("view", "endfile", "endpath", "begindate", "beginclocktime", "endclocktime")


@dataclass(frozen=True)
class EventColumns:
    """The index of the column that holds each thing."""

    start: int
    end: int | None = None
    length: int | None = None
    offset: int | None = None
    low: int | None = None
    high: int | None = None
    label: int | None = None
    file: int | None = None
    end_file: int | None = None
    channel: int | None = None
    review: int | None = None
    score: int | None = None
    detected: int | None = None


def is_event_header(keys: set[str]) -> bool:
    return not keys.isdisjoint(START_COLUMNS) and not keys.isdisjoint(END_COLUMNS + LENGTH_COLUMNS)


def refuse_measurements(sheet: Sheet, label_column: str | None) -> None:
    """A table of acoustic indices or sound levels has files and times too, but no column for a class."""
    titled = (*LABEL_COLUMNS, "selection", "view", *([column_key(label_column)] if label_column else ()))
    if sheet.columns(titled) or NAMED_AS_LABELS.search(sheet.path.name):
        return
    measured = sheet.columns(_ACOUSTIC_INDICES)
    if is_event_header({column_key(title) for title in sheet.titles}):
        known = sheet.columns(_MEASURE_COLUMNS + LENGTH_COLUMNS + OFFSET_COLUMNS + FILE_COLUMNS)
        measured += [
            index
            for index in range(len(sheet.titles))
            if index not in known
            and any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*(e.*)?", text[:40]) for text in sheet.cells(index))
        ]
    if measured:
        raise NotLabelsError(
            sheet.path,
            None,
            f"it holds measurements such as '{sheet.titles[measured[0]]}', and no column named label. "
            "If it does hold labels, add that column, or put 'labels' in the file's name.",
        )


def read_event_table(sheet: Sheet, label_column: str | None) -> LabelTable:
    raven = bool(sheet.columns(["selection"]) or sheet.columns(["view"]))
    chirpity = _is_from_chirpity(sheet)
    birdnet = BIRDNET_IN_NAME in sheet.path.name.lower() or (
        has_scores(sheet) and len(sheet.columns(["confidence", "commonname"])) > 1
    )
    start = sheet.column(START_COLUMNS)
    assert start is not None
    at = EventColumns(
        start=start,
        end=sheet.column(END_COLUMNS),
        length=sheet.column(LENGTH_COLUMNS),
        offset=sheet.column(OFFSET_COLUMNS),
        low=sheet.column(LOW_COLUMNS),
        high=sheet.column(HIGH_COLUMNS),
        label=_label_column(sheet, label_column),
        file=sheet.column(FILE_COLUMNS),
        end_file=sheet.column(["endpath", "endfile"]),
        channel=sheet.column(["channel"]),
        review=sheet.column(REVIEW_COLUMNS),
        score=sheet.column(SCORE_COLUMNS),
        detected=sheet.column(["detected"]),
    )
    if raven and at.offset is None and len(set(sheet.cells(at.file)) - {""}) > 1:
        raise sheet.header_error(
            "its times run over several files. In Raven, add the measurement 'File Offset' and save it."
        )
    table = read_event_rows(_merge_views(sheet), at, guesses=chirpity or birdnet or has_scores(sheet))
    if chirpity:
        confirmed = {n for n, cells in sheet.rows if _CHIRPITY_CONFIRMED.fullmatch(cell(cells, at.score))}
        confirmed &= {row.number for row in table.rows if row.kind is RowKind.CANDIDATE}
        rows = (replace(row, kind=RowKind.EVENT) if row.number in confirmed else row for row in table.rows)
        return replace(table, format="Chirpity", rows=tuple(rows))
    name = "BirdNET-Analyzer" if birdnet else "Raven" if raven else "CSV"
    return replace(table, format=name, true_time=table.guesses and at.detected is not None)


def _is_from_chirpity(sheet: Sheet) -> bool:
    """Chirpity writes BirdNET-Analyzer's Raven table without `Species Code`, and 2 for a confirmed call."""
    patterns = SCORE_PATTERN, _ONE, _CHIRPITY_CONFIRMED
    scores = filter(None, sheet.cells(*sheet.columns(["confidence"])))
    return (
        all(sheet.columns([key]) for key in ("commonname", "confidence", "beginpath", "fileoffsets"))
        and not sheet.columns(["speciescode"])
        and all(any(pattern.fullmatch(text) for pattern in patterns) for text in scores)
    )


def has_scores(sheet: Sheet) -> bool:
    """A model's scores are fractions, or 1 when it is sure. People grade with words or whole numbers."""
    columns = sheet.columns(SCORE_COLUMNS)
    if not sheet.rows:
        return bool(sheet.columns(["score"])) or bool(columns and sheet.columns(["commonname"]))
    scores = list(filter(None, sheet.cells(*columns)))
    return bool(scores) and (
        any(map(SCORE_PATTERN.fullmatch, scores))
        or all(map(_ONE.fullmatch, scores))
        or bool(sheet.columns(["detected"]))
    )


def named_column(sheet: Sheet, title: str) -> int:
    column = sheet.column([column_key(title)])
    if column is None:
        titles = ", ".join(filter(None, sheet.titles))
        raise sheet.header_error(f"no column is named '{title}'. It has: {titles}.")
    return column


def _label_column(sheet: Sheet, title: str | None) -> int | None:
    if title and sheet.rows:
        return named_column(sheet, title)
    usual = sheet.column(LABEL_COLUMNS)
    if usual is not None:
        return usual
    texts = FILE_COLUMNS + REVIEW_COLUMNS + REMARK_COLUMNS + _RAVEN_TEXT_COLUMNS
    known = sheet.columns(texts + _MEASURE_COLUMNS)
    with_words = [
        index
        for index, name in enumerate(sheet.titles)
        if name and index not in known and any(text[:1].isalpha() for text in sheet.cells(index))
    ]
    if len(with_words) > 1:
        titles = ", ".join(sheet.titles[index] for index in with_words)
        raise sheet.header_error(f"which holds the class: {titles}? Use --label-column.")
    return next(iter(with_words), None)


def _merge_views(sheet: Sheet) -> Sheet:
    """Raven writes a selection once for each view. The spectrogram's row has the true frequencies."""
    view = sheet.column(["view"])
    if not sheet.columns(["selection"]):
        return sheet
    identity = sheet.columns(("selection", "channel", *START_COLUMNS, *END_COLUMNS, *FILE_COLUMNS))
    kept: dict[tuple[str, ...], tuple[int, list[str]]] = {}
    for number, cells in sheet.rows:
        key = tuple(cells[index] for index in identity)
        _, other = kept.get(key, (number, cells))
        best, rest = (cells, other) if "spectrogram" in cell(cells, view).lower() else (other, cells)
        kept[key] = (number, [one or two for one, two in zip_longest(best, rest, fillvalue="")])
    return replace(sheet, rows=tuple(kept.values()))


def read_event_rows(sheet: Sheet, at: EventColumns, guesses: bool) -> LabelTable:
    marks = decimal_marks(sheet.cells(at.start, at.end, at.offset, at.low, at.high))
    guesses = (
        guesses
        or CANDIDATES_IN_NAME in sheet.path.name
        or any(label.lower().endswith(WHOLE_RECORDING) for label in sheet.cells(at.label))
    )
    several_files = any(sheet.cells(at.file))
    rows, problems = [], []
    for number, cells in sheet.rows:
        file = cell(cells, at.file)
        if several_files and not file:
            raise TableError(sheet.path, number, "it names no recording. Fill that in, or delete the row.")
        try:
            if any(cells[len(sheet.titles) :]):
                raise ValueError("it has more cells than the header")
            row = _read_row(number, cells, at, marks, guesses)
        except ValueError as fault:
            row = LabelRow(number, RowKind.UNREADABLE, file=file)
            problems.append((number, f"{fault}. Its recording is left out until it is mended."))
        if row.kind is RowKind.POINT:
            problems.append((number, "the selection has no length, so it is ignored. Widen or delete it."))
        rows.append(row)
    return LabelTable(
        sheet.path, "", tuple(rows), tuple(FileProblem(sheet.path, *p) for p in problems), guesses
    )


def _read_row(number: int, cells: list[str], at: EventColumns, marks: set[str], guesses: bool) -> LabelRow:
    def value(column: int | None, what: str) -> float:
        text = cell(cells, column)
        try:
            return parse_number(text, marks)
        except ValueError as fault:
            raise ValueError(f"the {what} '{text[:40]}' {fault}" if text else f"it has no {what}") from None

    def frequency(column: int | None) -> float | None:
        if cell(cells, column).lower() in ("", "na", "n/a", "nan", "null", "-"):
            return None
        return hz if (hz := value(column, "frequency")) >= 0 else None  # Audacity writes -1 for none

    file = cell(cells, at.file)
    label, review = _split_review(cell(cells, at.label), name_key(cell(cells, at.review)))
    channel = int(value(at.channel, "channel")) if cell(cells, at.channel) else 1
    if label.lower() == WHOLE_RECORDING:
        kind = RowKind.CHECKED if review in YES_WORDS else RowKind.NOTHING
        return LabelRow(number, kind, None, file, channel)
    if guesses and cell(cells, at.detected).lower() in NO_WORDS:
        return LabelRow(number, RowKind.NOTHING, file=file)
    if label.lower() in NO_CLASS_WORDS or (file and not (label or cells[at.start] or cell(cells, at.end))):
        return LabelRow(number, RowKind.NOTHING if guesses else RowKind.CHECKED, file=file)

    start_s = value(at.start, "start")
    end_s = start_s + value(at.length, "duration") if at.end is None else value(at.end, "end")
    if cell(cells, at.offset):
        offset_s = value(at.offset, "file offset")
        start_s, end_s = offset_s, offset_s + end_s - start_s
    if end_s < start_s or start_s < 0:
        raise ValueError(f"it runs from {start_s:g} s to {end_s:g} s")
    if end_s == start_s:
        return LabelRow(number, RowKind.POINT, None, file, channel)
    # A selection that a person adds to a table of candidates has no score.
    proposed = guesses and (at.score is None or bool(cell(cells, at.score)))
    if review in YES_WORDS or not (review or proposed):
        kind = RowKind.EVENT
    else:  # in a person's own table, 'reviewed: no' only means 'not yet'
        kind = RowKind.REJECTED if review in NO_WORDS and guesses else RowKind.CANDIDATE
    event = Event(start_s, end_s, label, frequency(at.low), frequency(at.high))
    return LabelRow(number, kind, event, file, channel, cell(cells, at.end_file))


def _split_review(label: str, review: str) -> tuple[str, str]:
    """The label and its review. A label may start with its review, as in 'yes: Strix aluco'."""
    if not (verdict := REVIEW_PREFIX.fullmatch(label)):
        return label, review
    if review in (NO_WORDS if verdict[1].lower() in YES_WORDS else YES_WORDS):
        raise ValueError(f"its label says '{verdict[1]}' and its review '{review}'")
    return verdict[2], verdict[1].lower()
