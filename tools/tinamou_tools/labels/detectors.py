"""The CSV tables of Kaleidoscope and Chirpity, whose columns mean other things than their titles suggest.

Both list a model's detections, and mark those that a person has confirmed. Neither says that a person has
been through a whole recording.
"""

import re
from dataclasses import replace
from pathlib import PureWindowsPath

from tinamou_tools.labels.events import REVIEW_COLUMNS, EventColumns, read_event_rows
from tinamou_tools.labels.model import IGNORED
from tinamou_tools.labels.table import LabelTable, NotLabelsError
from tinamou_tools.tables.sheets import Sheet, cell, parse_number

# The rows of both formats are rewritten to have these columns.
_COMMON_COLUMNS = EventColumns(file=0, start=1, length=2, label=3, review=4, channel=5)
_CLOCK = re.compile(r"\d?\d:[0-5]\d:[0-5]\d([.,]\d+)?")
_KALEIDOSCOPE_GUESSES = ("autoid", "top1match", "scientificname", "commonname")


def is_detector_header(keys: set[str]) -> bool:
    kaleidoscope = "infile" in keys and not keys.isdisjoint({"indir", "offset", "autoid", "top1match"})
    return kaleidoscope or {"file", "detectionstart", "detectionend", "starts"} <= keys


def read_detections(sheet: Sheet) -> LabelTable:
    kaleidoscope = sheet.columns(["infile"])
    name, rows = ("Kaleidoscope", _kaleidoscope(sheet)) if kaleidoscope else ("Chirpity", _chirpity(sheet))
    plain = Sheet(sheet.path, sheet.header_row, ("",) * 6, tuple(rows))
    return replace(read_event_rows(plain, _COMMON_COLUMNS, guesses=True), format=name)


def _kaleidoscope(sheet: Sheet) -> list[tuple[int, list[str]]]:
    """BirdNET-Analyzer writes this format too. Only `MANUAL ID` is a person's, and channels count from 0."""
    place = sheet.columns(["indir", "folder", "infile"])
    offset, duration, channel, manual = (
        sheet.column([key]) for key in ("offset", "duration", "channel", "manualid")
    )
    guess, review = sheet.column(_KALEIDOSCOPE_GUESSES), sheet.column(REVIEW_COLUMNS)
    if offset is None or duration is None or (guess is None and manual is None):
        raise NotLabelsError(
            sheet.path, None, "it is a Kaleidoscope table that lacks OFFSET, DURATION or a column of IDs."
        )
    rows = []
    for number, cells in sheet.rows:
        file = str(PureWindowsPath(*(cells[index] for index in place))) if cells[place[-1]] else ""
        side = cell(cells, channel)
        side = str(int(side[0]) + 1) if re.fullmatch(r"\d([.,]0+)?", side) else side
        confirmed = [name.strip() for name in re.split("[,;]", cell(cells, manual)) if name.strip()]
        for label in confirmed or [cell(cells, guess)]:
            verdict = "yes" if confirmed else cell(cells, review)
            if label.lower() == "noise":
                label, verdict = ("Noise", "no") if confirmed else ("none", "")
            name = IGNORED if label.lower() in ("noid", "no id", "") else label
            rows.append((number, [file, cells[offset], cells[duration], name, verdict, side]))
    return rows


def _chirpity(sheet: Sheet) -> list[tuple[int, list[str]]]:
    """A detection's end is given only as a clock time. Its `Label` is a tag such as 'Nocmig', not a class."""
    file, start, began, ended, score = (
        sheet.column([key]) for key in ("file", "starts", "detectionstart", "detectionend", "confidence")
    )
    label, review = sheet.column(["latinname", "commonname"]), sheet.column(REVIEW_COLUMNS)
    rows = []
    for number, cells in sheet.rows:
        length_s = _seconds_between(cell(cells, began), cell(cells, ended))
        verdict = "yes" if cell(cells, score).lower() == "confirmed" else cell(cells, review)
        row = [cell(cells, file), cell(cells, start), length_s, cell(cells, label), verdict, ""]
        rows.append((number, row))
    return rows


def _seconds_between(began: str, ended: str) -> str:
    """A spreadsheet may have respelt the dates or used a 12-hour clock, so only the time of day is read."""
    first, last = _CLOCK.search(began), _CLOCK.search(ended)
    if not (first and last):
        return f"{began} to {ended}"  # reported as a fault in its row
    return f"{(parse_number(last[0], set()) - parse_number(first[0], set())) % (12 * 3600):f}"
