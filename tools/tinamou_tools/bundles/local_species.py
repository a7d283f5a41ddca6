"""The classes of a model that belong at some sites, by BirdNET's range model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tinamou.errors import UsageError
from tinamou.model.bundle import ModelClass
from tinamou_tools.bundles.places import Site
from tinamou_tools.bundles.range_model import LEAST_FREQUENCY, yearly_frequencies

SITES_SHOWN = 5


def local_classes(
    classes: Sequence[ModelClass], sites: Sequence[Site], range_model: Path
) -> list[ModelClass]:
    """The sites' birds, and all interference, which the range model places nowhere."""
    frequencies = yearly_frequencies(range_model, {site.square for site in sites})
    present = np.max(list(frequencies.values()), axis=0) >= LEAST_FREQUENCY
    if len(present) != len(classes):
        raise UsageError(f"{range_model} is not this model's range model.")
    return [entry for entry in classes if present[entry.output] or entry.kind == "interference"]
