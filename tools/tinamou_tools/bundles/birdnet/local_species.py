"""The classes of a model that belong at some sites.

BirdNET 2.4's range model takes a latitude, a longitude and a week, and says how often each bird is reported.
"""

import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from tinamou.audio.segments import Floats
from tinamou.errors import UsageError
from tinamou.model.bundle import BundleError, ModelClass
from tinamou.model.names import loose_name_key
from tinamou.model.network import Network
from tinamou.progress import progress
from tinamou_tools.bundles.birdnet import places
from tinamou_tools.bundles.birdnet.classes import all_classes
from tinamou_tools.bundles.birdnet.model_files import find_labels, read_model_labels
from tinamou_tools.bundles.birdnet.places import DegreeSquare, NamedLocation, distance_km
from tinamou_tools.tables.terminal import abbreviated_list

LEAST_FREQUENCY = 0.03  # as in BirdNET-Analyzer
# Week -1 is the model's own "all year". It adds birds that are present but seldom reported, such as owls.
WEEKS = (-1, *range(1, 49))
FAR_APART_KM = 1500
# The range model has no map of the coasts, so open sea is recognised by few birds and no city nearby.
FEW_SPECIES = 120
REMOTE_KM = 500


def local_classes(
    classes: Sequence[ModelClass], sites: Sequence[NamedLocation], range_model: Path, *, keep_unknown: bool
) -> list[ModelClass]:
    """The sites' birds, and every class of interference, since the range model expects those nowhere.

    `keep_unknown` also keeps the classes that the range model does not know.
    """
    frequencies = yearly_frequencies(range_model, {site.square for site in sites})
    present = np.max(list(frequencies.values()), axis=0) >= LEAST_FREQUENCY
    mapped = classes if len(present) == len(classes) else _range_model_classes(range_model, len(present))
    _describe_sites(sites, frequencies, mapped)

    # A later taxonomy may have changed either name of a species, but seldom both.
    by_name = {loose_name_key(one.name): one.output for one in mapped}
    by_common_name = {loose_name_key(one.common_name): one.output for one in mapped if one.common_name}
    local, matched, unknown = [], set(), 0
    for entry in classes:
        common_name = loose_name_key(entry.common_name or "")
        output = by_name.get(loose_name_key(entry.name), by_common_name.get(common_name))
        matched.add(output)
        if entry.kind == "interference" or (keep_unknown if output is None else present[output]):
            local.append(entry)
        elif output is None:
            unknown += 1
    # A classifier with fewer classes than BirdNET has only those that its user chose to train.
    custom = keep_unknown and len(classes) < len(mapped)
    if custom and (left_out := [entry.name for entry in classes if entry not in local]):
        _say(f"Not expected there, so kept only if --classes lists them: {abbreviated_list(left_out)}.")
    if unknown:
        _say(f"The range model does not know {unknown:,} of this model's classes. --classes can add them.")
        if lacking := [one.name for one in mapped if present[one.output] and one.output not in matched]:
            names = abbreviated_list(lacking)
            _say(f"Warning: this model lacks {len(lacking)} local species, or names them otherwise: {names}.")
    return local


def yearly_frequencies(path: Path, squares: Collection[DegreeSquare]) -> dict[DegreeSquare, Floats]:
    """For each square, shape (classes,): the highest frequency at any of its points in any week."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file. Give --range-model BirdNET 2.4's meta-model.tflite.")
    try:
        network = Network(path, (3,))
    except BundleError:
        raise UsageError(
            f"{path} is not BirdNET 2.4's range model. Name its meta-model.tflite, or the file with MData "
            "in its name."
        ) from None
    points = {point for square in squares for point in square.points}
    at_point = {}
    with progress("Choosing the species", len(points)) as advance:
        for point in points:
            weekly = [network(np.array([*point, week], np.float32))[0] for week in WEEKS]
            at_point[point] = np.max(weekly, axis=0)
            advance(1)
    return {square: np.max([at_point[point] for point in square.points], axis=0) for square in squares}


def _range_model_classes(path: Path, count: int) -> list[ModelClass]:
    """The class of each of the range model's `count` outputs."""
    labels = find_labels(path)
    if labels is None or len(lines := read_model_labels(labels)) != count:
        raise UsageError(
            f"{path} needs its own {count} labels beside it, as they come with BirdNET 2.4. "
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
        _say(f"{site.name} is at {places.describe_location(site)}. Its commonest birds: {names}.")
    _say("If that looks wrong, check that latitude and longitude are not swapped, and their signs.")
    if (
        counts[poorest.square] < FEW_SPECIES
        and distance_km(poorest, places.nearest_city(poorest)) > REMOTE_KM
    ):
        _say(
            f"Warning: {poorest.name} may be on open sea or ice. Only {counts[poorest.square]} species are "
            f"expected at {places.describe_location(poorest)}."
        )
    if apart_km > FAR_APART_KM:
        _say(
            f"Warning: those sites are {round(apart_km, -2):,.0f} km apart, and each could report the "
            "other's birds. A bundle for each group of nearby sites gives fewer false detections."
        )


def _say(text: str) -> None:
    print(text, file=sys.stderr)
