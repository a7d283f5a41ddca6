"""The sites that a bundle is made for, and the coarse region that stands for them.

A site is reduced to its square of whole degrees before anything is worked out from it. Even a list of species
could be traced back to the point that it was made for, so a bundle depends on the squares alone.
"""

import math
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from tinamou.errors import UsageError
from tinamou.model.bundle import Region
from tinamou_tools.fleet import parse_degrees, read_fleet
from tinamou_tools.tables.terminal import abbreviated_list

MARGIN_DEG = 1  # so that a sensor can move across the edge of its square
EARTH_RADIUS_KM = 6371


class DegreeSquare(NamedTuple):
    """One degree of latitude by one of longitude, named by its south-west corner."""

    south: int
    west: int

    @property
    def points(self) -> list[tuple[float, float]]:
        """The latitude and longitude of its centre and its corners."""
        offsets = (0.5, 0.5), (0, 0), (0, 1), (1, 0), (1, 1)
        return [(self.south + north, self.west + east) for north, east in offsets]


@dataclass(frozen=True)
class NamedLocation:
    latitude: float
    longitude: float
    name: str = "The site"

    @property
    def square(self) -> DegreeSquare:
        return DegreeSquare(min(math.floor(self.latitude), 89), _wrap_longitude(math.floor(self.longitude)))


def read_sites(latitude: str | None, longitude: str | None, fleet: Path | None) -> list[NamedLocation]:
    """The sites that the command's options name, if any."""
    if (latitude is None) != (longitude is None):
        raise UsageError("Give both --latitude and --longitude.")
    sites = _fleet_sites(fleet) if fleet else []
    if latitude is not None and longitude is not None:
        north, east = _angle("--latitude", latitude, "NS", 90), _angle("--longitude", longitude, "EW", 180)
        sites.append(NamedLocation(north, east))
    for site in sites:
        if site.latitude == site.longitude == 0:
            raise UsageError(
                f"{site.name} is at 0, 0, which is open sea and what a GPS without a fix reports. "
                "Give its real coordinates."
            )
    return sites


def _angle(option: str, text: str, sides: str, limit: int) -> float:
    try:
        return parse_degrees(text.strip().rstrip(","), sides, limit)
    except ValueError as fault:
        raise UsageError(f"{option}: {fault}") from None


def _fleet_sites(path: Path) -> list[NamedLocation]:
    """Sites that have ended count too, because their recordings may still be analysed."""
    sites, unplaced = [], []
    for row in read_fleet(path).placements:
        if row.latitude is None or row.longitude is None:
            unplaced.append(str(row.row))
        else:
            sites.append(NamedLocation(row.latitude, row.longitude, f"{path}, row {row.row} ({row.sensor})"))
    if not sites:
        raise UsageError(f"{path} has no coordinates. Fill in the columns latitude and longitude.")
    if unplaced:
        warning = f"{path} has no coordinates in row {abbreviated_list(unplaced)}."
        print(f"Warning: {warning} Those sites add no species.", file=sys.stderr)
    return sites


def region_around(squares: Collection[DegreeSquare]) -> Region:
    """The smallest box that holds the squares and a margin. It crosses the date line if that is shorter."""
    south = max(min(square.south for square in squares) - MARGIN_DEG, -90)
    north = min(max(square.south for square in squares) + 1 + MARGIN_DEG, 90)
    latitudes = f"{_format_angle(south, 'NS')} to {_format_angle(north, 'NS')}"

    # The box leaves out the widest gap between the squares.
    wests = sorted({square.west for square in squares})
    neighbours = zip(wests, [*wests[1:], wests[0] + 360], strict=True)
    gap, last, first = max((after - before - 1, before, after) for before, after in neighbours)
    if gap <= 2 * MARGIN_DEG or south == -90 or north == 90:
        return Region(name=latitudes, south=south, north=north)
    west, east = _wrap_longitude(first - MARGIN_DEG), -_wrap_longitude(-(last + 1 + MARGIN_DEG))
    name = f"{latitudes}, {_format_angle(west, 'EW')} to {_format_angle(east, 'EW')}"
    return Region(name=name, south=south, north=north, west=west, east=east)


def describe_location(site: NamedLocation) -> str:
    """Such as '46.55 N, 6.08 E, about 210 km from Zurich', which shows up swapped coordinates."""
    city = nearest_city(site)
    place = f"{_format_angle(site.latitude, 'NS')}, {_format_angle(site.longitude, 'EW')}"
    return f"{place}, about {max(round(distance_km(site, city), -1), 10):,.0f} km from {city.name}"


def nearest_city(site: NamedLocation) -> NamedLocation:
    return min(_cities(), key=lambda city: distance_km(site, city))


def _cities() -> Sequence[NamedLocation]:
    """The cities that name time zones. The table places them as +4723+00832, in degrees and minutes."""
    cities = []
    for line in files("tzdata.zoneinfo").joinpath("zone.tab").read_text("utf-8").splitlines():
        if not line.startswith("#"):
            _, angles, zone = line.split("\t")[:3]
            latitude, longitude = angles[: len(angles) // 2][:5], angles[len(angles) // 2 :][:6]
            name = f"{zone.rpartition('/')[2].replace('_', ' ')} ({zone.partition('/')[0]})"
            cities.append(NamedLocation(_from_minutes(latitude), _from_minutes(longitude), name))
    return cities


def _from_minutes(text: str) -> float:
    return int(text[:-2]) + int(text[0] + text[-2:]) / 60


def distance_km(one: NamedLocation, other: NamedLocation) -> float:
    first, second, apart = map(math.radians, (one.latitude, other.latitude, one.longitude - other.longitude))
    cosine = math.sin(first) * math.sin(second) + math.cos(first) * math.cos(second) * math.cos(apart)
    return EARTH_RADIUS_KM * math.acos(max(-1, min(cosine, 1)))


def _wrap_longitude(longitude: int) -> int:
    """The same meridian, from -180 up to 179."""
    return (longitude + 180) % 360 - 180


def _format_angle(angle: float, sides: str) -> str:
    return f"{abs(angle):g} {sides[angle < 0]}"
