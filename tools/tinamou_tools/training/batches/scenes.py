"""The batch source of the Mel networks: mixed scenes, and their loss."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tinamou.audio.segments import Floats
from tinamou.model.bundle import Pooling
from tinamou.model.frontends import FRAME_S, FRAMES
from tinamou_tools.training.architectures import Model, Tensor, time_geometry
from tinamou_tools.training.batches.scene_mixer import SceneMixer
from tinamou_tools.training.batches.segments import Segments, pooled_logits
from tinamou_tools.training.batches.spectra import SpectrumCache
from tinamou_tools.training.recipe import Recipe

_QUANTISATION_SCENES = 48
_PADDING_PENALTY = 1e4  # subtracted from the logits of padding, so that no pooling picks them


class SceneBatches:
    def __init__(
        self, model: Model, cache: SpectrumCache, segments: Segments, outputs: Sequence[str], recipe: Recipe
    ) -> None:
        self._model, self._cache, self._recipe = model, cache, recipe
        self._mixer = SceneMixer(cache, segments, outputs, len(recipe.classes), recipe.augmentation)
        self._pooling = recipe.pooling or Pooling()
        field, self._stride = time_geometry(model)
        self._overlap_steps = field // self._stride // 2 * 2 + 3  # the steps that overlap one step
        self._frames = min(FRAMES, self._stride * math.ceil(recipe.scene_s / FRAME_S / self._stride))
        lengths = Counter(segment.recording for segment in segments if segment.events and not segment.timed)
        self._long_untimed = [segment for segment in segments if lengths[segment.recording] > 1]

    def batch(self, step: int) -> tuple[Floats, ...]:
        rng = np.random.default_rng([self._recipe.seed, step])
        drawn = [self._mixer.draw(rng, self._frames) for _ in range(self._recipe.batch)]
        return (
            np.stack([scene.input.values[: self._frames, :, None] for scene in drawn]),
            np.stack([scene.truth for scene in drawn]),
            np.stack([scene.known for scene in drawn]),
            np.stack([scene.untimed_truth for scene in drawn]),
            np.array([round(scene.input.length_s / FRAME_S) for scene in drawn], np.float32),
        )

    def samples(self) -> list[Floats]:
        """Return whole segments with loud calls, faint calls and none."""
        rng = np.random.default_rng(self._recipe.seed)
        return [self._mixer.draw(rng, FRAMES).input.values for _ in range(_QUANTISATION_SCENES)]

    def on_epoch_end(self) -> None:
        """Ask the network where in each long recording without times its labels belong."""
        if self._long_untimed:
            logits = pooled_logits(self._model, self._cache, self._long_untimed, self._pooling)
            self._mixer.locate_labels(self._long_untimed, logits)

    def loss(self, logits: Tensor, *labels: Tensor) -> Tensor:
        """Binary cross-entropy of the steps and of their pooled score. Logits are (batch, steps, outputs)."""
        truth, known, untimed_truth, real_frames = labels
        size, frames = self._recipe.batch, self._frames
        steps, outputs = logits.shape[1:]
        cross_entropy = tf.nn.sigmoid_cross_entropy_with_logits
        padding = tf.cast(tf.range(frames, dtype=tf.float32)[None] >= real_frames[:, None], tf.float32)

        def blocks(by_frame: Tensor) -> Tensor:
            return tf.reshape(by_frame, (size, steps, frames // steps, -1))

        step_truth = tf.reduce_max(blocks(truth), axis=2)
        step_padding = tf.reduce_min(blocks(padding), axis=2)
        step_known = tf.maximum(tf.reduce_min(blocks(tf.maximum(known, padding[..., None])), 2), step_truth)
        by_step = cross_entropy(step_truth, logits) * step_known * (1 - step_padding)

        masked = logits - _PADDING_PENALTY * step_padding
        present = tf.maximum(tf.reduce_max(step_truth, axis=1), untimed_truth)
        segment_known = tf.maximum(tf.reduce_min(step_known, axis=1), present)
        by_segment = cross_entropy(present, self._pool(masked)) * segment_known

        # A recording filed under one class may hold any other. Those count as absent only around the steps
        # where its own class scores highest. Without this, nothing would tell two such classes apart.
        peaks = tf.reduce_max(tf.nn.softmax(masked, axis=1) * untimed_truth[:, None], axis=2, keepdims=True)
        near_peak = tf.stop_gradient(tf.nn.max_pool1d(peaks, self._overlap_steps, 1, "SAME"))
        absent = near_peak * (1 - step_known)
        by_others = tf.reduce_sum(tf.nn.softplus(logits) * absent, axis=1) * (1 - segment_known)
        pooled = tf.reduce_mean(by_segment + by_others)
        return outputs * (tf.reduce_mean(by_step) + self._recipe.segment_loss * pooled)

    def _pool(self, masked: Tensor) -> Tensor:
        if self._pooling.kind == "softmax":
            return tf.reduce_sum(masked * tf.nn.softmax(masked, axis=1), axis=1)
        real = masked > -_PADDING_PENALTY / 2
        if self._pooling.kind == "mean":
            real_steps = tf.reduce_sum(tf.cast(real, tf.float32), axis=1)
            mean = tf.reduce_sum(tf.sigmoid(masked), axis=1) / real_steps
            return tf.math.log(mean + 1e-7) - tf.math.log(1 - mean + 1e-7)
        count = min(max(1, round(self._pooling.top_s / FRAME_S / self._stride)), masked.shape[1])
        best = tf.math.top_k(tf.transpose(masked, (0, 2, 1)), count).values
        real = tf.cast(best > -_PADDING_PENALTY / 2, tf.float32)
        return tf.reduce_sum(best * real, axis=2) / tf.reduce_sum(real, axis=2)
