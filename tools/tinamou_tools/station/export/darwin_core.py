"""A Darwin Core Archive: an occurrence for each class that a deployment detected on a day."""

import io
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from itertools import groupby
from typing import IO
from uuid import NAMESPACE_URL, uuid5
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from jinja2 import Template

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

_META = """<?xml version="1.0" encoding="UTF-8"?>
<archive xmlns="http://rs.tdwg.org/dwc/text/" metadata="eml.xml">
  <core rowType="http://rs.tdwg.org/dwc/terms/Occurrence" encoding="UTF-8" ignoreHeaderLines="1"
        fieldsTerminatedBy="," fieldsEnclosedBy="&quot;" linesTerminatedBy="\\n">
    <files><location>occurrence.csv</location></files>
    <id index="0"/>
    {%- for term in terms %}
    <field index="{{ loop.index0 }}" term="http://rs.tdwg.org/dwc/terms/{{ term }}"/>
    {%- endfor %}
  </core>
</archive>
"""
_EML = """<?xml version="1.0" encoding="UTF-8"?>
<eml:eml xmlns:eml="eml://ecoinformatics.org/eml-2.1.1" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xsi:schemaLocation="eml://ecoinformatics.org/eml-2.1.1
                        http://rs.gbif.org/schema/eml-gbif-profile/1.1/eml.xsd"
    packageId="tinamou-{{ last_day }}" system="http://gbif.org" scope="system" xml:lang="en">
  <dataset>
    <title>Acoustic detections by Tinamou sensors</title>
    <creator><positionName>Station operator</positionName></creator>
    <metadataProvider><positionName>Station operator</positionName></metadataProvider>
    <pubDate>{{ last_day }}</pubDate>
    <language>en</language>
    <abstract><para>Each record is a class that a model detected at one site on one local day. Nobody has
    reviewed the detections, and some will be false. A class with no record may have been
    present.</para></abstract>
    <contact><positionName>Station operator</positionName></contact>
  </dataset>
</eml:eml>
"""


def write_archive(out: IO[bytes], selection: WindowSelection, exact: bool) -> None:
    """The same data always gives the same bytes, so the archive is dated by its newest record."""
    last_day = "1970-01-01"
    with ZipFile(out, "w") as archive:
        archive.writestr(_member("meta.xml"), Template(_META).render(terms=TERMS))
        with io.TextIOWrapper(archive.open(_member("occurrence.csv"), "w"), "utf-8", newline="") as text:
            table = SafeCsvWriter(text, TERMS)
            for occurrence in _occurrences(selection, exact):
                table.add(occurrence.get(term) for term in TERMS)
                last_day = max(last_day, str(occurrence["eventDate"]))
        archive.writestr(_member("eml.xml"), Template(_EML).render(last_day=last_day))


def _member(name: str) -> ZipInfo:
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
            events[key := (sites.deployment(sensor, record.window.setup) or "unknown", record.day)].add(
                record
            )
            setups[key].add(record.window.setup)
            places[key] = record.site
        for (deployment, day), totals in events.items():
            ids = sorted(setups[deployment, day])
            known = [sites.setups[sensor, one] for one in ids if (sensor, one) in sites.setups]
            models = sorted({model.name for setup in known for model in setup.models})
            event = _place(places[deployment, day], exact) | {
                "basisOfRecord": "MachineObservation",
                "occurrenceStatus": "present",
                "organismQuantityType": "segments of 10 s with a detection",
                "identifiedBy": " | ".join(f"Tinamou model {name}" for name in models),
                "identificationVerificationStatus": "unverified",
                "eventID": _id(sensor, deployment, day),
                "parentEventID": _id(sensor, deployment),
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
                    "occurrenceID": _id(sensor, deployment, day, label),
                    "scientificName": label,
                    "vernacularName": common.get(label),
                    "organismQuantity": count,
                    "identificationRemarks": " | ".join(f"score of {limit} or more" for limit in limits),
                    "samplingEffort": f"{listened_s / 3600:.3f} hours listened",
                    "sampleSizeValue": round(listened_s, 1),
                }


def _id(*parts: object) -> str:
    """The same in every export. It hides the sensor's name, which is often that of a place."""
    return uuid5(NAMESPACE_URL, ":".join(map(str, ("tinamou", *parts)))).urn


def _place(site: ListeningSite, exact: bool) -> dict[str, object]:
    # A name such as 'Old quarry' would give away what the rounding hides.
    place: dict[str, object] = {"locality": site.name} if exact else {"informationWithheld": _WITHHELD}
    if site.latitude is None or site.longitude is None:
        return place
    place |= {
        "decimalLatitude": site.latitude,
        "decimalLongitude": site.longitude,
        "geodeticDatum": "EPSG:4326",
    }
    if exact:
        return place
    return place | {
        "decimalLatitude": round(site.latitude, 1) + 0,  # a -0.0 would tell the side of the equator
        "decimalLongitude": round(site.longitude, 1) + 0,
        "coordinateUncertaintyInMeters": _ROUNDED_M,
        "dataGeneralizations": "Coordinates rounded to 0.1 degree",
    }
