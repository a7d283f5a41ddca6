"""The choice of batch source: mixed scenes for a Mel front end, and bags for deep-mil's MFCCs."""

from collections.abc import Collection, Sequence
from pathlib import Path

from tinamou.model.frontends import Mel, Mfcc
from tinamou_tools.labels.model import LabelledRecording
from tinamou_tools.training.architectures import Model
from tinamou_tools.training.batches.bags import BagBatches, MfccCache
from tinamou_tools.training.batches.scenes import SceneBatches
from tinamou_tools.training.batches.segments import FeatureCache, Segments
from tinamou_tools.training.batches.spectra import SpectrumCache
from tinamou_tools.training.fitting import BatchSource
from tinamou_tools.training.plan import with_non_targets_timed
from tinamou_tools.training.recipe import Recipe


def cache_features(
    recordings: Sequence[LabelledRecording], targets: Collection[str], front_end: Mel | Mfcc, path: Path
) -> FeatureCache:
    recordings = with_non_targets_timed(recordings, targets)
    if isinstance(front_end, Mel):
        return SpectrumCache(recordings, front_end, path)
    return MfccCache(recordings, front_end, path)


def make_batch_source(
    model: Model, cache: FeatureCache, segments: Segments, outputs: Sequence[str], recipe: Recipe
) -> BatchSource:
    if isinstance(cache, SpectrumCache):
        return SceneBatches(model, cache, segments, outputs, recipe)
    return BagBatches(model, cache, segments, outputs, recipe)
