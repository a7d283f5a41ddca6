"""The classes of a model that belong at some sites, by BirdNET 2.4's range model."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tinamou.audio.segments import Floats
from tinamou.errors import UsageError
from tinamou.model.bundle import ModelClass
from tinamou.model.names import loose_name_key
from tinamou_tools.bundles.birdnet.classes import all_classes
from tinamou_tools.bundles.birdnet.model_files import find_labels, read_model_labels
from tinamou_tools.bundles.birdnet.places import (
    DegreeSquare,
    NamedLocation,
    describe_location,
    distance_km,
    nearest_city,
)
from tinamou_tools.bundles.birdnet.range_model import LEAST_FREQUENCY, yearly_frequencies

FAR_APART_KM = 1500
# The range model knows no coasts. Few birds and no city nearby are the signs of open sea.
FEW_SPECIES = 120
REMOTE_KM = 500


def local_classes(
    classes: Sequence[ModelClass], sites: Sequence[NamedLocation], range_model: Path, *, keep_unknown: bool
) -> list[ModelClass]:
    """The sites' birds, and all interference, which the range model places nowhere.

    `keep_unknown` also keeps the classes that the range model has never heard of.
    """
    frequencies = yearly_frequencies(range_model, {site.square for site in sites})
    present = np.max(list(frequencies.values()), axis=0) >= LEAST_FREQUENCY
    mapped = _mapped_classes(range_model, len(present), classes)
    _describe_sites(sites, frequencies, mapped)

    # A later taxonomy may have changed either name of a species, but seldom both.
    by_name = {loose_name_key(entry.name): entry.output for entry in mapped}
    by_common_name = {
        loose_name_key(entry.common_name): entry.output for entry in mapped if entry.common_name
    }
    local, matched, unknown = [], set(), 0
    for entry in classes:
        output = by_name.get(
            loose_name_key(entry.name), by_common_name.get(loose_name_key(entry.common_name or ""))
        )
        matched.add(output)
        if entry.kind == "interference" or (keep_unknown if output is None else present[output]):
            local.append(entry)
        elif output is None:
            unknown += 1
    if unknown:
        lacking = [entry.name for entry in mapped if present[entry.output] and entry.output not in matched]
        _describe_left_out(unknown, lacking)
    return local


def _mapped_classes(range_model: Path, count: int, classes: Sequence[ModelClass]) -> Sequence[ModelClass]:
    """The class of each of the range model's outputs."""
    if count == len(classes):
        return classes
    labels = find_labels(range_model)
    if labels is None or len(lines := read_model_labels(labels)) != count:
        raise UsageError(
            f"{range_model} needs its own {count} labels beside it, as they come with BirdNET 2.4. "
            "Give --range-model the file in BirdNET 2.4's folder."
        )
    return all_classes(lines)


def _describe_sites(
    sites: Sequence[NamedLocation], frequencies: Mapping[DegreeSquare, Floats], mapped: Sequence[ModelClass]
) -> None:
    """Says enough for the user to notice swapped coordinates or a lost minus sign."""
    counts = {square: int(np.sum(values >= LEAST_FREQUENCY)) for square, values in frequencies.items()}
    poorest = min(sites, key=lambda site: counts[site.square])
    one_end = max(sites, key=lambda site: distance_km(site, poorest))
    other_end = max(sites, key=lambda site: distance_km(site, one_end))
    apart_km = distance_km(one_end, other_end)

    for site in [other_end, one_end] if apart_km > FAR_APART_KM else [other_end]:
        commonest = [mapped[output] for output in np.argsort(-frequencies[site.square])[:3]]
        names = ", ".join(entry.common_name or entry.name for entry in commonest)
        _say(f"{site.name} is at {describe_location(site)}. Its commonest birds: {names}.")
    _say("If that looks wrong, check that latitude and longitude are not swapped, and their signs.")
    if counts[poorest.square] < FEW_SPECIES and distance_km(poorest, nearest_city(poorest)) > REMOTE_KM:
        _say(
            f"Warning: {poorest.name} may be on open sea or ice. Only {counts[poorest.square]} species are "
            f"expected at {describe_location(poorest)}."
        )
    if apart_km > FAR_APART_KM:
        _say(
            f"Warning: those sites are {round(apart_km, -2):,.0f} km apart, and each could report the "
            "other's birds. A bundle for each group of nearby sites gives fewer false detections."
        )


def _describe_left_out(unknown: int, lacking: Sequence[str]) -> None:
    _say(f"The range model does not know {unknown:,} of this model's classes. --classes can add them.")
    if lacking:
        names = ", ".join(lacking[:10]) + (" and more" if len(lacking) > 10 else "")
        _say(f"Warning: this model lacks {len(lacking)} local species, or names them otherwise: {names}.")


def _say(text: str) -> None:
    print(text, file=sys.stderr)
