"""The fleet CSV: a row for each sensor at each site where it has stood. `docs/station.md` lists the columns.

A sensor sends its site's name and never its coordinates, so that name ties a deployment to a row. When a
sensor moves, its old row stays, marked under `ended`. The order of the rows does not matter.
"""

import csv
import io
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from tinamou.analyze.tables import without_formula
from tinamou.config import SensorName
from tinamou.link.settings import BrokerUrl, Prefix
from tinamou.model.names import name_key
from tinamou.system.times import named_zone
from tinamou_tools.tables.dates import day_comes_first, read_date
from tinamou_tools.tables.errors import TableError
from tinamou_tools.tables.sheets import Sheet, cell, column_key, find_sheet, read_text

MAX_ROWS = 20_000
COLUMN_TITLES = {
    "sensor": ("sensor", "sensorname", "sensorid"),
    "site": ("site", "sitename", "siteid", "locality", "location"),
    "latitude": ("latitude", "lat", "decimallatitude", "latitudedeg"),
    "longitude": ("longitude", "lon", "long", "lng", "decimallongitude", "longitudedeg"),
    "timezone": ("timezone", "tz"),
    "ended": ("ended",),
    "deployment": ("deployment", "deploymentid"),
    "url": ("url", "broker", "mqtturl", "brokerurl"),
    "username": ("username", "mqttusername"),
    "password": ("password", "mqttpassword"),
    "prefix": ("prefix", "mqttprefix"),
    "ca_file": ("cafile", "mqttcafile"),
}
_NUMBER = r"\d{1,3}(?:\.\d*)?"
_ANGLE = re.compile(
    rf"([-+]?)({_NUMBER}) ?[°º]? ?"
    rf"(?:(?<=[°º ])({_NUMBER}) ?['\u2032\u2019] ?(?:({_NUMBER}) ?(?:\"|''|\u2033|\u201d))?)?"
)
_EMPTY = ("na", "n/a", "#n/a", "nan", "null", "-")  # as R, pandas, spreadsheets and people write it
_ENDED_WORDS = re.compile(r"\b(?:y|yes|true|x|ended|moved|stolen)\b(?: on\b)?|[()]", re.IGNORECASE)


@dataclass(frozen=True)
class Placement:
    """One sensor at one site. An empty cell is None. `ca_file` is relative to the CSV's folder.

    `ended`, `ended_on` and `stolen` are what the cell under `ended` says. Its date may lie in the future.
    """

    row: int
    sensor: str
    site: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    timezone: str | None = None
    ended: bool = False
    deployment: str | None = None
    url: str | None = field(default=None, repr=False)  # it can hold a password
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    prefix: str | None = None
    ca_file: Path | None = None
    ended_on: date | None = None
    stolen: bool = False

    def has_ended(self) -> bool:
        if self.ended_on is None or self.stolen:
            return self.ended
        return self.ended_on <= datetime.now(ZoneInfo(self.timezone or "UTC")).date()


@dataclass(frozen=True)
class Fleet:
    sheet: Sheet = field(repr=False)
    placements: tuple[Placement, ...]

    @property
    def path(self) -> Path:
        return self.sheet.path

    @property
    def active(self) -> dict[str, Placement]:
        """Each sensor's row for today, which is the next to end. A sensor with no such row is left out."""
        active: dict[str, Placement] = {}
        for one in sorted(self.placements, key=lambda one: one.ended_on or date.max):
            if not one.has_ended():
                active.setdefault(one.sensor, one)
        return active

    def current(self, sensor: str) -> Placement:
        """Raises `TableError`."""
        if placement := self.active.get(name := sensor.strip().lower()):
            return placement
        (near,) = get_close_matches(name, {one.sensor for one in self.placements}, n=1, cutoff=0)
        if near == name:
            raise TableError(self.path, None, f"each row of '{name}' has ended. Add one for its new site.")
        raise TableError(self.path, None, f"'{sensor}' has no row. Add one, unless you meant '{near}'.")

    def as_csv(self, changes: Mapping[int, Mapping[str, str]]) -> str:
        """The table with all of its own columns. `changes` has new cells, by row number and column name."""
        titles = list(self.sheet.titles)
        places = {name: self.sheet.column(keys) for name, keys in COLUMN_TITLES.items()}
        for name in dict.fromkeys(name for cells in changes.values() for name in cells):
            if places[name] is None:
                places[name] = len(titles)
                titles.append(name)
        writer = csv.writer(out := io.StringIO(), lineterminator="\n")
        writer.writerow(map(without_formula, titles))
        for number, own in self.sheet.rows:
            cells = dict(enumerate(own)) | {
                places[name]: text for name, text in changes.get(number, {}).items()
            }
            texts = (cells.get(index, "") for index in range(len(titles)))
            writer.writerow(
                text if re.fullmatch(r"-[\d.,]+", text) else without_formula(text) for text in texts
            )
        return out.getvalue()


def read_fleet(path: Path, read_dates: bool = True) -> Fleet:
    """Raises a `TableError` that names the row. Without `read_dates`, any date under `ended` means yes."""
    sheet = find_sheet(path, read_text(path), lambda keys: bool(keys & set(COLUMN_TITLES["sensor"])))
    if sheet is None or not sheet.rows:
        raise TableError(
            path, None, "it needs a header such as sensor,site,latitude,longitude,timezone and a row."
        )
    if len(sheet.rows) > MAX_ROWS:
        raise TableError(path, None, f"it has more than {MAX_ROWS} rows. Split it.")
    columns = {name: sheet.column(keys) for name, keys in COLUMN_TITLES.items()}
    _check_titles(sheet, [name for name in ("latitude", "longitude", "timezone") if columns[name] is None])
    day_first = day_comes_first(_date_text(cell(cells, columns["ended"])) for _, cells in sheet.rows)
    date_reader = (lambda text: read_date(text, day_first)) if read_dates else (lambda _: None)
    placements = []
    for number, cells in sheet.rows:
        if any(cells[len(sheet.titles) :]):
            raise TableError(
                path, number, "it has more cells than the header. Quote a cell that holds a comma."
            )
        texts = {name: re.sub("^'(?=[-=+@])", "", cell(cells, column)) for name, column in columns.items()}
        placements.append(_read_placement(path, number, texts, date_reader))
    _check_rows_agree(path, placements)
    return Fleet(sheet, tuple(placements))


def parse_degrees(text: str, sides: str, limit: int) -> float:
    """From `-2.99`, `2,99 S` or `2°59'24"S`. `sides` holds the positive side's letter, then the other's."""
    plain = text.upper().replace(",", ".").replace("\u2212", "-").replace("\u2013", "-")
    if re.fullmatch(r"[-+]?\d(\.\d+)?E[-+]\d\d", plain):  # R writes 0.0005 as 5e-04
        plain = f"{float(plain):.7f}"
    letters = re.findall(f"^[{sides}]|[{sides}]$", plain)
    match = _ANGLE.fullmatch(re.sub(f"^[{sides}]|[{sides}]$", "", plain).strip())
    if match and len(letters) + bool(match[1]) <= 1:
        whole, minutes, seconds = (float(part or 0) for part in match.groups()[1:])
        if (size := whole + minutes / 60 + seconds / 3600) <= limit and max(minutes, seconds) < 60:
            return round(-size if match[1] == "-" or sides[1] in letters else size, 7)
    raise ValueError(
        f"'{text[:40]}' is not degrees from -{limit} to {limit}. Write it as -2.99 or 2.99 {sides[1]}, "
        "and check that latitude and longitude are not swapped."
    )


def _check_titles(sheet: Sheet, absent: list[str]) -> None:
    """Unknown columns are ignored, so a misspelt one would leave every site without its place or zone."""
    for title in sheet.titles:
        key = column_key(title)
        for name in absent:
            if name in key or (key != "altitude" and get_close_matches(key, [name], cutoff=0.8)):
                raise sheet.header_error(f"the column '{title}' is not read. Name it '{name}'.")


def _read_ended(text: str, date_reader: Callable[[str], date | None]) -> dict[str, Any]:
    """An unclear cell is refused, since a sensor that has ended loses its login and its warnings."""
    if re.fullmatch(r"no?|false|0(\.0)?", text.lower()):
        return {}
    ending = {"ended": True, "stolen": "stolen" in text.lower()}
    if re.fullmatch(r"(1(\.0)?)?", rest := _date_text(text)):
        return ending
    if not re.search("[1-9]", rest):
        raise ValueError(f"'{text[:40]}' could mean either. Write a date, yes or stolen, or leave it empty.")
    return ending | {"ended_on": date_reader(rest)}


def _date_text(text: str) -> str:
    """The date in a cell such as 'stolen on 2027-03-14'."""
    return _ENDED_WORDS.sub("", text).strip(" ,:")


def _checked_url(text: str) -> str:
    BrokerUrl(text)
    return text


def _read_placement(
    path: Path, row: int, texts: Mapping[str, str], date_reader: Callable[[str], date | None]
) -> Placement:
    readers: dict[str, Callable[[str], Any]] = {
        "sensor": lambda text: str(SensorName(text)),
        "latitude": lambda text: parse_degrees(text, "NS", 90),
        "longitude": lambda text: parse_degrees(text, "EW", 180),
        "timezone": lambda text: named_zone(text).key,
        "ended": lambda text: _read_ended(text, date_reader),
        "deployment": str.lower,
        "url": _checked_url,
        "prefix": lambda text: str(Prefix(text)),
        "ca_file": lambda text: path.parent / text,
    }
    values: dict[str, Any] = {}
    for name, text in texts.items():
        try:
            if name == "sensor" or (text and text.lower() not in _EMPTY):
                values[name] = readers.get(name, str)(text)
        except ValueError as fault:
            raise TableError(path, row, f"{name}: {fault}") from None
    if ("latitude" in values) != ("longitude" in values):
        raise TableError(path, row, "it needs both latitude and longitude, or neither.")
    ending = values.pop("ended", {})
    return Placement(row, **values, **ending)


def _check_rows_agree(path: Path, placements: list[Placement]) -> None:
    active: dict[str, Placement] = {}
    named: dict[tuple[str, str | None, str], Placement] = {}
    for one in placements:
        if not one.ended and (other := active.setdefault(one.sensor, one)) is not one:
            remedy = "If it moved, write the date in a column 'ended' of the older row."
            raise TableError(path, one.row, f"'{one.sensor}' is also in row {other.row}. {remedy}")
        other = named.setdefault(
            (one.sensor, one.deployment, "" if one.deployment else name_key(one.site or "")), one
        )
        if (other.latitude, other.longitude) != (one.latitude, one.longitude):
            remedy = "Name the two sites differently, or give the older row its deployment."
            raise TableError(path, one.row, f"row {other.row} has this sensor and site elsewhere. {remedy}")
