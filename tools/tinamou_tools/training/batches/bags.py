"""What Deep MIL learns from (Castro et al. 2020): bags of MFCC instances, each bag scored by its best one."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tinamou.audio.segments import Floats
from tinamou.model.frontends import Input, Mfcc
from tinamou_tools.labels.model import LabelledRecording
from tinamou_tools.training.architectures import Model, Tensor
from tinamou_tools.training.batches.segments import TrainingSegment, bag_labels, bags_of, cut_segments
from tinamou_tools.training.recipe import Recipe

_LARGEST_BAG = 119  # the paper's minute
_SAMPLES = 48


class MfccCache:
    """The instances of the labelled audio, in one file on disk."""

    def __init__(self, recordings: Sequence[LabelledRecording], front_end: Mfcc, path: Path) -> None:
        self._front_end, self._path = front_end, path
        self.pieces: list[TrainingSegment] = []
        self._counts: dict[int, int] = {}
        with path.open("wb") as file:
            for samples, piece in cut_segments(recordings, file):
                inputs = front_end.inputs(samples)
                self.pieces.append(piece)
                self._counts[piece.offset] = len(inputs)
                file.write(np.stack([one.values for one in inputs]).tobytes())

    def inputs(self, pieces: Sequence[TrainingSegment]) -> list[Input]:
        """The pieces as they were recorded, one after another."""
        shape, inputs = self._front_end.shape, []
        for piece in pieces:
            size = self._counts[piece.offset] * math.prod(shape)
            values = np.fromfile(self._path, np.float32, size, offset=piece.offset)
            inputs += [Input(one, 0, 1, 1) for one in values.reshape(-1, *shape)]
        return inputs


class BagBatches:
    """Every bag once in each epoch, in a new order, and as it was recorded."""

    def __init__(
        self,
        model: Model,
        store: MfccCache,
        pieces: Sequence[TrainingSegment],
        outputs: Sequence[str],
        recipe: Recipe,
    ) -> None:
        self._model, self._store, self._outputs, self._recipe = model, store, outputs, recipe
        self._bags = bags_of(pieces)

    def batch(self, step: int) -> tuple[Floats, ...]:
        size, count = self._recipe.batch, len(self._bags)
        passes, places = np.divmod(np.arange(step * size, (step + 1) * size), count)
        orders = {p: np.random.default_rng([self._recipe.seed, p]).permutation(count) for p in set(passes)}
        bags = [self._bags[orders[p][place]] for p, place in zip(passes, places, strict=True)]
        values = [self._instances(bag) for bag in bags]
        truth, known = np.array([bag_labels(bag, self._outputs) for bag in bags], np.float32).swapaxes(0, 1)
        owners = np.repeat(np.arange(size, dtype=np.float32), [len(own) for own in values])
        return np.concatenate(values), owners, truth, known

    def samples(self) -> list[Floats]:
        """To quantise on: instances from all over."""
        rng = np.random.default_rng(self._recipe.seed)
        bags = [self._bags[index] for index in rng.permutation(len(self._bags))[:_SAMPLES]]
        return [one.values for bag in bags for one in self._store.inputs(bag[:1])[::4]]

    def on_epoch_end(self) -> None:
        """Nothing is carried from one step to the next: each finds its bags' best instances anew."""

    def loss(self, logits: Tensor, *labels: Tensor) -> Tensor:
        """Binary cross-entropy of each bag's highest logit. `logits` is (instances, 1, outputs)."""
        owners, truth, known = tf.cast(labels[0], tf.int32), *labels[1:]
        best = tf.math.unsorted_segment_max(logits[:, 0], owners, self._recipe.batch)
        # Where other classes are unknown, they are still absent from the instance that is surest of its own.
        mine = tf.cast(logits[:, 0] >= tf.gather(best, owners), tf.float32)
        surest = tf.reduce_max(mine * tf.gather(truth, owners), axis=1, keepdims=True)
        rivals = tf.nn.softplus(logits[:, 0]) * surest * (1 - tf.gather(known, owners))
        own = tf.nn.sigmoid_cross_entropy_with_logits(truth, best) * known
        return (tf.reduce_sum(own) + tf.reduce_sum(rivals)) / self._recipe.batch

    def _instances(self, bag: Sequence[TrainingSegment]) -> Floats:
        """Only a bag's best instances bear on its loss, so a long bag sheds the others as it is read."""
        kept: list[Floats] = []
        for piece in bag:
            kept += [one.values[..., None] for one in self._store.inputs([piece])]
            if len(kept) > _LARGEST_BAG:
                logits = np.asarray(self._model(np.stack(kept)))[:, 0, 0]
                ranks = np.argsort(np.argsort(-logits, axis=0), axis=0).min(axis=1)
                kept = [kept[index] for index in np.argsort(ranks)[: _LARGEST_BAG // 2]]
        return np.stack(kept)
