"""Reads any label file. Its format is recognised by its content."""

from pathlib import Path

from tinamou_tools.labels.audacity import read_audacity
from tinamou_tools.labels.detectors import is_detector_header, read_detections
from tinamou_tools.labels.events import is_event_header, read_event_table, refuse_measurements
from tinamou_tools.labels.lists import read_recording_list
from tinamou_tools.labels.table import LabelTable, NotLabelsError
from tinamou_tools.tables.errors import TableError
from tinamou_tools.tables.sheets import FILE_COLUMNS, find_sheet, read_text

TABLE_SUFFIXES = frozenset({".txt", ".csv", ".tsv"})


def read_label_table(path: Path, label_column: str | None = None) -> LabelTable:
    try:
        text = read_text(path)
    except TableError as fault:
        raise NotLabelsError(path, None, fault.problem.text) from None
    if sheet := find_sheet(path, text, is_detector_header):
        return read_detections(sheet)
    if sheet := find_sheet(path, text, is_event_header):
        refuse_measurements(sheet, label_column)
        return read_event_table(sheet, label_column)
    sheet = find_sheet(path, text, lambda keys: len(keys) > 1 and not keys.isdisjoint(FILE_COLUMNS))
    if sheet:
        refuse_measurements(sheet, label_column)
    table = read_audacity(path, text) or (read_recording_list(sheet, label_column) if sheet else None)
    if table is None:
        raise NotLabelsError(
            path,
            None,
            "it is not a table from Raven, Audacity, BirdNET-Analyzer, Chirpity or Kaleidoscope. A plain "
            "table needs the columns file and label, and for timed events start_s and end_s.",
        )
    return table
