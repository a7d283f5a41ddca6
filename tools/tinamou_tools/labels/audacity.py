"""Audacity label tracks: start, end and label, each perhaps followed by a line of its frequencies."""

import re
from dataclasses import replace
from pathlib import Path

from tinamou.model.names import clean_text
from tinamou_tools.labels.classes import split_birdnet_label
from tinamou_tools.labels.events import REVIEW_PREFIX, EventColumns, read_event_rows
from tinamou_tools.labels.table import BIRDNET_IN_NAME, UNREVIEWED_MARK, WHOLE_RECORDING, LabelTable
from tinamou_tools.tables.sheets import Sheet, is_remark

_NUMBER = r'"?(-?\d[\d.,:]*(?:[eE][-+]?\d+)?)"?'
_GAP = r"[;\s]+"
_LINE = re.compile(rf'(?:"?(\\)"?|{_NUMBER}){_GAP}{_NUMBER}(?:{_GAP}(.*))?')
_TIME_FIRST = re.compile(rf"{_NUMBER}\t|.*\t.*\t")
_GROUPED = re.compile(r"\d{1,3}( \d{3})+([.,]\d+)?")
# BirdNET-Analyzer and `analyze` put the score after a further tab. Chirpity ends the label with a percentage.
_SCORED = re.compile(
    r"""(.*?)(?: \t\s* "?(\d*[.,]?\d+(?:[eE]-?\d+)?\ ?%?)"? (?:\t.*)?
              | [\ ;]"? (\d{1,3}(?:[.,]\d+)?\ ?% | [01][.,]\d+) "?\s* )""",
    re.VERBOSE,
)
_CHIRPITY_CONFIRMED = "200%"
_COLUMNS = EventColumns(start=0, end=1, low=2, high=3, label=4, review=5, score=6)


def read_audacity(path: Path, text: str) -> LabelTable | None:
    """Returns None if the text is not an Audacity label track."""
    matches = [(number, line, _LINE.fullmatch(line)) for number, line in _numbered_lines(text)]
    if 2 * sum(bool(match) for *_, match in matches) < len(matches):
        return None
    birdnet = BIRDNET_IN_NAME in path.name.lower()
    rows: list[tuple[int, list[str]]] = []
    for number, line, match in matches:
        if match and match[1] and rows:
            rows[-1][1][2:4] = match[3], (match[4] or "").strip('"')
        elif match and match[2]:
            rows.append((number, [match[2], match[3], "", "", *_label_cells(match[4] or "", birdnet)]))
        elif "\t" in line and not is_remark(cells := line.split("\t")):  # a line with no tab is a title
            if not rows and not any(cell[:1].isdigit() for cell in cells):
                return None  # a header, with columns that may mean anything
            rows.append((number, [cells[0], cells[1], "", "", "", "", ""]))
        elif line[0].isdigit() and rows:
            rows.append((number, [line, "", "", "", "", "", ""]))
    sheet = Sheet(path, 0, ("",) * 7, tuple(rows))
    # Audacity drops the scores when it exports a track again, and the labels are still BirdNET's.
    at = replace(_COLUMNS, score=None) if birdnet and not any(sheet.cells(_COLUMNS.score)) else _COLUMNS
    table = read_event_rows(sheet, at, guesses=birdnet or any(sheet.cells(_COLUMNS.score, _COLUMNS.review)))
    return replace(table, format="BirdNET-Analyzer" if birdnet else "Audacity")


def _numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that hold something, with their numbers.

    A line break inside a label must not separate it from its score, which marks it as a model's guess.
    """
    lines: list[tuple[int, str]] = []
    unscored = None  # the place of the last line of times, while it has no score
    for number, line in enumerate(map(_ungroup_digits, text.split("\n")), 1):
        if match := _LINE.fullmatch(line):
            unscored = len(lines) if match[2] and not _SCORED.fullmatch((match[4] or "")[:1000]) else None
        elif unscored is not None and _SCORED.fullmatch(f" {line[:1000]}") and not _TIME_FIRST.match(line):
            whole = " ".join([*(part for _, part in lines[unscored:]), line])
            lines[unscored:], unscored = [(lines[unscored][0], whole)], None
            continue
        elif "\t" in line or line[:1].isdigit():
            unscored = None
        if line:
            lines.append((number, line))
    return lines


def _ungroup_digits(line: str) -> str:
    """Between tabs, a space within a number only groups its digits."""
    cells = line.strip().rstrip(";").split("\t")
    return "\t".join(cell.replace(" ", "") if _GROUPED.fullmatch(cell) else cell for cell in cells)


def _label_cells(text: str, birdnet: bool) -> tuple[str, str, str]:
    """Split the text after the times into its label, review and score."""
    scored = _SCORED.fullmatch(text[:1000])
    label = clean_text((scored[1] if scored else text).partition("\t")[0]).strip('"')
    if scored or birdnet:
        score = (scored[2] or scored[3]) if scored else ""
        label = split_birdnet_label(label.partition(", ")[0])[0]  # the scientific name comes first
        return label, "yes" if score == _CHIRPITY_CONFIRMED else "", score
    if label.startswith(UNREVIEWED_MARK) and label.strip(UNREVIEWED_MARK):
        return label.removeprefix(UNREVIEWED_MARK).strip(), "todo", ""
    if verdict := REVIEW_PREFIX.fullmatch(label):
        label = verdict[2].removeprefix(UNREVIEWED_MARK).strip()
        if verdict[1].lower() == "no":
            return label, "no", ""
    return label, "yes" if label.lower() == WHOLE_RECORDING else "", ""
