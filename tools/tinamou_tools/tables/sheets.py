"""Text tables as people save them, with any separator, a title on top, blank rows or decimal commas."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tinamou.model.names import clean_text
from tinamou_tools.tables.errors import TableError

MAX_BYTES = 200_000_000
HEADER_WITHIN_ROWS = 30
SEPARATORS = "\t,;|"
FILE_COLUMNS = (
    *("beginpath", "beginfile", "file", "filename", "filepath", "path", "recording", "audiofile"),
    *("soundfile", "soundfiles", "audio", "clip", "infile", "itemid", "recordingid", "wav"),
)


def column_key(title: str) -> str:
    """Equal for `Start (s)`, `start_s` and `START S`."""
    return re.sub(r"[\W_]", "", clean_text(title).casefold())


@dataclass(frozen=True)
class Sheet:
    """Rows are numbered as an editor shows them, and have at least a cell for each title."""

    path: Path
    header_row: int
    titles: tuple[str, ...]
    rows: tuple[tuple[int, list[str]], ...]

    def columns(self, keys: Iterable[str]) -> list[int]:
        """The columns with any of these keys, in the order of the keys."""
        own = [column_key(title) for title in self.titles]
        return [index for key in keys for index, other in enumerate(own) if other == key]

    def column(self, keys: Iterable[str]) -> int | None:
        """The first of these columns that holds anything. If all are empty, the first of them."""
        found = self.columns(keys)
        filled = [index for index in found if any(self.cells(index))]
        for other in filled[1:]:
            title = self.titles[other]
            if column_key(title) == column_key(self.titles[filled[0]]) and (
                self.cells(other) != self.cells(filled[0])
            ):
                raise self.header_error(f"two columns are named '{title}'. Rename one.")
        return next(iter(filled or found), None)

    def cells(self, *columns: int | None) -> list[str]:
        return [cells[index] for index in columns if index is not None for _, cells in self.rows]

    def header_error(self, text: str) -> TableError:
        return TableError(self.path, self.header_row, text)


def cell(cells: Sequence[str], column: int | None) -> str:
    return "" if column is None else cells[column]


def read_text(path: Path) -> str:
    if not path.is_file():
        raise TableError(path, None, "there is no such file. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise TableError(path, None, f"it is over {MAX_BYTES // 10**6} MB. Split it.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise TableError(
            path, None, "it is not UTF-8 text. Save it as UTF-8 in Notepad, or as 'CSV UTF-8' in Excel."
        )
    return text


def find_sheet(path: Path, text: str, is_header: Callable[[set[str]], bool]) -> Sheet | None:
    """The table under the first row whose column keys satisfy `is_header`."""
    headers = []
    for separator in SEPARATORS:
        try:
            for number, cells in islice(
                _split_rows(text[:1_000_000], separator, strict=False), HEADER_WITHIN_ROWS
            ):
                if is_header({column_key(title) for title in cells if title}):
                    one_cell = sum(map(bool, cells)) == 1  # then this is probably the wrong separator
                    headers.append((one_cell, number, -len(cells), SEPARATORS.index(separator)))
        except csv.Error:
            continue  # with the wrong separator, a quote can swallow the file
    if not headers:
        return None
    _, header_row, _, choice = min(headers)
    titles: list[str] = []
    rows, number = [], 0
    try:
        for number, cells in _split_rows(text, SEPARATORS[choice], strict=True):
            if number == header_row:
                titles = cells
            elif number > header_row and cells != titles and not is_remark(cells):
                rows.append((number, cells + [""] * (len(titles) - len(cells))))
    except csv.Error:
        raise TableError(path, number + 1, "a quotation mark is not closed. Close or remove it.") from None
    return Sheet(path, header_row, tuple(titles), tuple(rows))


def is_remark(cells: list[str]) -> bool:
    return cells[0].lower().rstrip(":") in ("total", "sum") or (
        cells[0].startswith(("#", "```")) and not any(cells[1:])
    )


def _split_rows(text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text).readlines()
    if separator == "\t" and not re.search(r'(^|\t)"[^"\t\n]*\n[^"\t]*"(\t|$)', text, re.MULTILINE):
        # Raven and Audacity never quote, so a stray quotation mark must not swallow the next lines.
        split = ((number, map(_unquote, line.split("\t"))) for number, line in enumerate(lines, 1))
    else:
        trimmed = (line.rstrip(" \n") + "\n" for line in lines)
        reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=strict)
        split = ((reader.line_num, map(str, cells)) for cells in reader)
    for number, raw in split:
        if any(cells := [clean_text(text) for text in raw]):
            yield number, cells


def _unquote(text: str) -> str:
    text = text.strip()
    return text[1:-1].replace('""', '"') if len(text) > 1 and text[0] == text[-1] == '"' else text


_AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_DECIMALS = re.compile(r"\d*([.,])\d+(e[-+]?\d+)?$", re.IGNORECASE)


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that these numbers prove to be in use. `1,234` proves nothing."""
    proofs = (_DECIMALS.search(text[-40:]) for text in cells if not _AMBIGUOUS_NUMBER.fullmatch(text))
    return {match[1] for match in proofs if match}


def parse_number(text: str, marks: set[str]) -> float:
    """A number, or a time such as `1:02.5` in seconds. A `ValueError` says what is wrong with it."""
    plain = re.sub(r"[ '\u2019]|(s|sec|hz)$", "", text, flags=re.IGNORECASE).replace("\u2212", "-")
    if _AMBIGUOUS_NUMBER.fullmatch(plain):
        mark = plain[-4]
        if (marks or {"."}) != {mark} and not (mark == "." and "." in marks):
            raise ValueError("may have a decimal or a thousands mark. Write it with a decimal point only")
    elif grouped := re.fullmatch(r"\d{1,3}([.,])\d{3}(\1\d{3})*(?!\1)[.,]\d+", plain):
        plain = plain.replace(grouped[1], "")
    plain = plain.replace(",", ".")
    if re.fullmatch(r"\d{1,4}(:[0-5]\d){1,2}(\.\d+)?", plain):
        return float(sum(float(part) * 60**power for power, part in enumerate(reversed(plain.split(":")))))
    if len(plain) > 40 or not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", plain, re.IGNORECASE):
        raise ValueError("is not a number")
    return float(plain)
