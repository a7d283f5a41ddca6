"""The batch source of deep-mil (Castro et al. 2020): bags of MFCC instances, each scored by its best one."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tinamou.audio.segments import Floats
from tinamou.model.frontends import Input, Mfcc
from tinamou_tools.labels.model import LabelledRecording
from tinamou_tools.training.architectures import Model, Tensor
from tinamou_tools.training.batches.segments import (
    FeatureCache,
    Segments,
    bag_labels,
    cut_segments,
    group_into_bags,
)
from tinamou_tools.training.recipe import Recipe

_LARGEST_BAG = 119  # instances in one minute, which is the paper's bag
_QUANTISATION_BAGS = 48


class MfccCache(FeatureCache):
    """The features are one-second instances of MFCCs."""

    def __init__(self, recordings: Sequence[LabelledRecording], front_end: Mfcc, path: Path) -> None:
        self._front_end, self._path = front_end, path
        self.segments = []
        self._counts: dict[int, int] = {}
        with path.open("wb") as file:
            for samples, segment in cut_segments(recordings, file):
                inputs = front_end.inputs(samples)
                self.segments.append(segment)
                self._counts[segment.offset] = len(inputs)
                file.write(np.stack([one.values for one in inputs]).tobytes())

    def inputs(self, segments: Segments) -> list[Input]:
        shape, inputs = self._front_end.shape, []
        for segment in segments:
            size = self._counts[segment.offset] * math.prod(shape)
            values = np.fromfile(self._path, np.float32, size, offset=segment.offset)
            inputs += [Input(one, 0, 1, 1) for one in values.reshape(-1, *shape)]
        return inputs


class BagBatches:
    """Gives every bag once in each epoch, in a new order and with no augmentation."""

    def __init__(
        self, model: Model, cache: FeatureCache, segments: Segments, outputs: Sequence[str], recipe: Recipe
    ) -> None:
        self._model, self._cache, self._outputs, self._recipe = model, cache, outputs, recipe
        self._bags = group_into_bags(segments)

    def batch(self, step: int) -> tuple[Floats, ...]:
        size, count = self._recipe.batch, len(self._bags)
        passes, places = np.divmod(np.arange(step * size, (step + 1) * size), count)
        orders = {p: np.random.default_rng([self._recipe.seed, p]).permutation(count) for p in set(passes)}
        bags = [self._bags[orders[p][place]] for p, place in zip(passes, places, strict=True)]
        values = [self._instances(bag) for bag in bags]
        truth, known = np.array([bag_labels(bag, self._outputs) for bag in bags], np.float32).swapaxes(0, 1)
        bag_ids = np.repeat(np.arange(size, dtype=np.float32), [len(own) for own in values])
        return np.concatenate(values), bag_ids, truth, known

    def samples(self) -> list[Floats]:
        """Return instances from bags picked at random."""
        rng = np.random.default_rng(self._recipe.seed)
        bags = [self._bags[index] for index in rng.permutation(len(self._bags))[:_QUANTISATION_BAGS]]
        return [one.values for bag in bags for one in self._cache.inputs(bag[:1])[::4]]

    def on_epoch_end(self) -> None:
        """Nothing is carried from one step to the next: each finds its bags' best instances anew."""

    def loss(self, logits: Tensor, *labels: Tensor) -> Tensor:
        """Binary cross-entropy of each bag's highest logit. `logits` is (instances, 1, outputs)."""
        bag_ids, truth, known = tf.cast(labels[0], tf.int32), *labels[1:]
        best = tf.math.unsorted_segment_max(logits[:, 0], bag_ids, self._recipe.batch)
        # Classes that are unknown for a bag count as absent in the best instance of its labelled class.
        is_best = tf.cast(logits[:, 0] >= tf.gather(best, bag_ids), tf.float32)
        best_of_label = tf.reduce_max(is_best * tf.gather(truth, bag_ids), axis=1, keepdims=True)
        others = tf.nn.softplus(logits[:, 0]) * best_of_label * (1 - tf.gather(known, bag_ids))
        labelled = tf.nn.sigmoid_cross_entropy_with_logits(truth, best) * known
        return (tf.reduce_sum(labelled) + tf.reduce_sum(others)) / self._recipe.batch

    def _instances(self, bag: Segments) -> Floats:
        """Only a bag's best instances affect its loss, so the others are dropped from a long bag."""
        kept: list[Floats] = []
        for segment in bag:
            kept += [one.values[..., None] for one in self._cache.inputs([segment])]
            if len(kept) > _LARGEST_BAG:
                logits = np.asarray(self._model(np.stack(kept)))[:, 0, 0]
                ranks = np.argsort(np.argsort(-logits, axis=0), axis=0).min(axis=1)
                kept = [kept[index] for index in np.argsort(ranks)[: _LARGEST_BAG // 2]]
        return np.stack(kept)
