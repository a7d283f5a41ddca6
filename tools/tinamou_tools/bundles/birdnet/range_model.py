"""BirdNET 2.4's range model: from a latitude, a longitude and a week to how often each bird is reported."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from tinamou.audio.segments import Floats
from tinamou.errors import UsageError
from tinamou.model.bundle import BundleError
from tinamou.model.network import Network
from tinamou.progress import progress
from tinamou_tools.bundles.birdnet.places import DegreeSquare

LEAST_FREQUENCY = 0.03  # as in BirdNET-Analyzer
# Week -1 is the model's own "all year". It adds birds that are present but seldom reported, such as owls.
WEEKS = (-1, *range(1, 49))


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
