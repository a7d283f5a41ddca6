"""What a network on the Mel front end learns from: batches of scenes, and their loss."""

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
from tinamou_tools.training.batches.segments import TrainingSegment
from tinamou_tools.training.batches.spectra import SpectrumCache
from tinamou_tools.training.recipe import Recipe
from tinamou_tools.training.validation import pooled_logits

_SAMPLES = 48
_OUT_OF_REACH = 1e4  # taken off a logit, so that no pooling picks it


class SceneBatches:
    def __init__(
        self,
        model: Model,
        corpus: SpectrumCache,
        pieces: Sequence[TrainingSegment],
        outputs: Sequence[str],
        recipe: Recipe,
    ) -> None:
        self._model, self._corpus, self._recipe = model, corpus, recipe
        self._scenes = SceneMixer(corpus, pieces, outputs, len(recipe.classes), recipe.augmentation)
        self._pooling = recipe.pooling or Pooling()
        field, self._stride = time_geometry(model)
        self._overlapping = field // self._stride // 2 * 2 + 3  # the steps that hear one step's sound
        self._frames = min(FRAMES, self._stride * math.ceil(recipe.scene_s / FRAME_S / self._stride))
        lengths = Counter(piece.recording for piece in pieces if piece.spans and not piece.timed)
        self._of_long_recordings = [piece for piece in pieces if lengths[piece.recording] > 1]

    def batch(self, step: int) -> tuple[Floats, ...]:
        rng = np.random.default_rng([self._recipe.seed, step])
        drawn = [self._scenes.draw(rng, self._frames) for _ in range(self._recipe.batch)]
        return (
            np.stack([scene.input.values[: self._frames, :, None] for scene in drawn]),
            np.stack([scene.truth for scene in drawn]),
            np.stack([scene.known for scene in drawn]),
            np.stack([scene.somewhere for scene in drawn]),
            np.array([round(scene.input.length_s / FRAME_S) for scene in drawn], np.float32),
        )

    def samples(self) -> list[Floats]:
        """To quantise on: whole segments with loud calls, faint calls and none."""
        rng = np.random.default_rng(self._recipe.seed)
        return [self._scenes.draw(rng, FRAMES).input.values for _ in range(_SAMPLES)]

    def on_epoch_end(self) -> None:
        """Ask the network where in each long recording without times its labels belong."""
        if pieces := self._of_long_recordings:
            self._scenes.focus(pieces, pooled_logits(self._model, self._corpus, pieces, self._pooling))

    def loss(self, logits: Tensor, *labels: Tensor) -> Tensor:
        """Binary cross-entropy of the steps and of their pooled score. Logits are (batch, steps, outputs)."""
        truth, known, somewhere, real_frames = labels
        size, frames = self._recipe.batch, self._frames
        steps, outputs = logits.shape[1:]
        padding = tf.cast(tf.range(frames, dtype=tf.float32)[None] >= real_frames[:, None], tf.float32)

        def blocks(by_frame: Tensor) -> Tensor:
            return tf.reshape(by_frame, (size, steps, frames // steps, -1))

        step_truth = tf.reduce_max(blocks(truth), axis=2)
        step_padding = tf.reduce_min(blocks(padding), axis=2)
        step_known = tf.maximum(tf.reduce_min(blocks(tf.maximum(known, padding[..., None])), 2), step_truth)
        by_step = (
            tf.nn.sigmoid_cross_entropy_with_logits(step_truth, logits) * step_known * (1 - step_padding)
        )

        heard = logits - _OUT_OF_REACH * step_padding
        present = tf.maximum(tf.reduce_max(step_truth, axis=1), somewhere)
        settled = tf.maximum(tf.reduce_min(step_known, axis=1), present)
        by_segment = tf.nn.sigmoid_cross_entropy_with_logits(present, self._pool(heard)) * settled

        # A recording named for one class may hold any other. But where that class is surest, the sound is
        # its own. Without this, nothing would tell two such classes apart.
        surest = tf.reduce_max(tf.nn.softmax(heard, axis=1) * somewhere[:, None], axis=2, keepdims=True)
        taken = tf.stop_gradient(tf.nn.max_pool1d(surest, self._overlapping, 1, "SAME")) * (1 - step_known)
        by_rival = tf.reduce_sum(tf.nn.softplus(logits) * taken, axis=1) * (1 - settled)
        pooled = tf.reduce_mean(by_segment + by_rival)
        return outputs * (tf.reduce_mean(by_step) + self._recipe.segment_loss * pooled)

    def _pool(self, heard: Tensor) -> Tensor:
        if self._pooling.kind == "softmax":
            return tf.reduce_sum(heard * tf.nn.softmax(heard, axis=1), axis=1)
        real = heard > -_OUT_OF_REACH / 2
        if self._pooling.kind == "mean":
            mean = tf.reduce_sum(tf.sigmoid(heard), axis=1) / tf.reduce_sum(tf.cast(real, tf.float32), axis=1)
            return tf.math.log(mean + 1e-7) - tf.math.log(1 - mean + 1e-7)
        count = min(max(1, round(self._pooling.top_s / FRAME_S / self._stride)), heard.shape[1])
        best = tf.math.top_k(tf.transpose(heard, (0, 2, 1)), count).values
        real = tf.cast(best > -_OUT_OF_REACH / 2, tf.float32)
        return tf.reduce_sum(best * real, axis=2) / tf.reduce_sum(real, axis=2)
