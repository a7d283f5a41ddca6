"""A Darwin Core Archive: an occurrence for each class that a deployment detected on a day."""

import io
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from itertools import groupby
from typing import IO
from uuid import NAMESPACE_URL, uuid5
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from jinja2 import Environment, PackageLoader

from tinamou_tools.station.export.selection import DayTotals, SafeCsvWriter, WindowSelection
from tinamou_tools.station.sites import ListeningSite

_ROUNDED_M = 7900  # from the middle of a cell of 0.1° to its corner, at the equator
_WITHHELD = "The site's name and exact position"
TERMS = (
    "occurrenceID", "basisOfRecord", "occurrenceStatus", "scientificName", "vernacularName",
    "organismQuantity", "organismQuantityType", "identifiedBy", "identificationVerificationStatus",
    "identificationRemarks", "eventID", "parentEventID", "eventDate", "samplingProtocol", "samplingEffort",
    "sampleSizeValue", "sampleSizeUnit", "locality", "decimalLatitude", "decimalLongitude", "geodeticDatum",
    "coordinateUncertaintyInMeters", "dataGeneralizations", "informationWithheld",
)  # fmt: skip

_templates = Environment(loader=PackageLoader("tinamou_tools.station.export"))


def write_archive(out: IO[bytes], selection: WindowSelection, exact: bool) -> None:
    """The same data always gives the same bytes, so the archive is dated by its newest record."""
    last_day = "1970-01-01"
    with ZipFile(out, "w") as archive:
        archive.writestr(_zip_member("meta.xml"), _templates.get_template("meta.xml").render(terms=TERMS))
        with io.TextIOWrapper(archive.open(_zip_member("occurrence.csv"), "w"), "utf-8", newline="") as text:
            table = SafeCsvWriter(text, TERMS)
            for occurrence in _occurrences(selection, exact):
                table.add(occurrence.get(term) for term in TERMS)
                last_day = max(last_day, str(occurrence["eventDate"]))
        archive.writestr(_zip_member("eml.xml"), _templates.get_template("eml.xml").render(last_day=last_day))


def _zip_member(name: str) -> ZipInfo:
    member = ZipInfo(name)  # dated 1980
    member.compress_type, member.external_attr = ZIP_DEFLATED, 0o644 << 16
    return member


def _occurrences(selection: WindowSelection, exact: bool) -> Iterator[dict[str, object]]:
    sites, common = selection.sites, selection.sites.common_names()
    for sensor, records in groupby(selection.timed(), lambda record: record.window.sensor):
        events: dict[tuple[str, date | None], DayTotals] = defaultdict(DayTotals)
        setups: dict[tuple[str, date | None], set[str]] = defaultdict(set)
        places: dict[tuple[str, date | None], ListeningSite] = {}
        for record in records:
            key = sites.deployment(sensor, record.window.setup) or "unknown", record.day
            events[key].add(record)
            setups[key].add(record.window.setup)
            places[key] = record.site
        for (deployment, day), totals in events.items():
            ids = sorted(setups[deployment, day])
            known = [sites.setups[sensor, one] for one in ids if (sensor, one) in sites.setups]
            models = sorted({model.name for setup in known for model in setup.models})
            event = _location_terms(places[deployment, day], exact) | {
                "basisOfRecord": "MachineObservation",
                "occurrenceStatus": "present",
                "organismQuantityType": "segments of 10 s with a detection",
                "identifiedBy": " | ".join(f"Tinamou model {name}" for name in models),
                "identificationVerificationStatus": "unverified",
                "eventID": _stable_uuid(sensor, deployment, day),
                "parentEventID": _stable_uuid(sensor, deployment),
                "eventDate": str(day),
                "samplingProtocol": "passive acoustic monitoring",
                "sampleSizeUnit": "second",
            }
            thresholds = defaultdict(set)
            for one in (one for setup in known for one in setup.classes if one.name in totals.detections):
                thresholds[one.name].add(one.threshold)
            for label, count in (+totals.detections).items():
                if not selection.wants(label):
                    continue
                limits, listened_s = sorted(thresholds[label]), totals.listened_s(label)
                yield event | {
                    "occurrenceID": _stable_uuid(sensor, deployment, day, label),
                    "scientificName": label,
                    "vernacularName": common.get(label),
                    "organismQuantity": count,
                    "identificationRemarks": " | ".join(f"score of {limit} or more" for limit in limits),
                    "samplingEffort": f"{listened_s / 3600:.3f} hours listened",
                    "sampleSizeValue": round(listened_s, 1),
                }


def _stable_uuid(*parts: object) -> str:
    """The same in every export. It hides the sensor's name, which is often that of a place."""
    return uuid5(NAMESPACE_URL, ":".join(map(str, ("tinamou", *parts)))).urn


def _location_terms(site: ListeningSite, exact: bool) -> dict[str, object]:
    # A name such as 'Old quarry' would give away what the rounding hides.
    place: dict[str, object] = {"locality": site.name} if exact else {"informationWithheld": _WITHHELD}
    if site.latitude is None or site.longitude is None:
        return place
    place["geodeticDatum"] = "EPSG:4326"
    if exact:
        return place | {"decimalLatitude": site.latitude, "decimalLongitude": site.longitude}
    return place | {
        "decimalLatitude": round(site.latitude, 1) + 0,  # a -0.0 would tell the side of the equator
        "decimalLongitude": round(site.longitude, 1) + 0,
        "coordinateUncertaintyInMeters": _ROUNDED_M,
        "dataGeneralizations": "Coordinates rounded to 0.1 degree",
    }
