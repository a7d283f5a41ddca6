"""What the student learns from: batches of scored mixtures, and their loss."""

import numpy as np
import tensorflow as tf
from scipy.special import expit

from tinamou.audio.segments import Floats
from tinamou.model.frontends import FRAMES
from tinamou_tools.teaching.mixtures import LEVELS_PER_UNIT, STRIDE
from tinamou_tools.teaching.rows import Rows
from tinamou_tools.training.architectures import FIRST_BIAS, Tensor

# The student's logit stands for (the teacher's + SHIFT) / TEMPERATURE. Softened so, the teacher's doubts
# about faint calls count in the loss, and they are most of what there is to learn.
SHIFT, TEMPERATURE = 2.0, 2.0
_LABELLED_PRESENT, _LABELLED_ABSENT = 3.0, -1.5  # what a label adds to the teacher's logit
_COMPONENTS = 128
_EMBEDDING_WEIGHT = 5.0
_ROWS_FOR_COMPONENTS = 4000
_SAMPLES = 64


class MixtureBatches:
    """The network's outputs are the classes, and then the principal components of the teacher's embedding.

    The bundle drops the components. They teach the network about every sound that the teacher can tell apart.
    """

    def __init__(self, examples: Rows, size: int) -> None:
        self._examples, self._size = examples, size
        self._classes = examples["logits"].shape[1]
        self.frames = examples["spectrogram"].shape[1] - STRIDE
        embeddings = examples["embedding"][:_ROWS_FOR_COMPONENTS].astype(np.float32)
        self._mean = embeddings.mean(axis=0)
        centred = embeddings - self._mean
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        self._axes = axes[:, -_COMPONENTS:] / np.sqrt(variances[-_COMPONENTS:].sum() / _COMPONENTS + 1e-9)
        self.outputs = self._classes + self._axes.shape[1]

    def batch(self, step: int) -> tuple[Floats, ...]:
        rng = np.random.default_rng(step)
        rows = self._examples[rng.integers(len(self._examples), size=self._size)]
        starts = rng.integers(STRIDE + 1, size=self._size)
        levels = np.stack(
            [own[at : at + self.frames] for own, at in zip(rows["spectrogram"], starts, strict=True)]
        )
        present = rows["present"].astype(np.float32)
        evidence = _LABELLED_PRESENT * present + _LABELLED_ABSENT * (
            rows["checked"][:, None] & (present == 0)
        )
        targets = expit((rows["logits"] + evidence + SHIFT) / TEMPERATURE).astype(np.float32)
        components = (rows["embedding"].astype(np.float32) - self._mean) @ self._axes + FIRST_BIAS
        return levels[..., None] / np.float32(LEVELS_PER_UNIT), targets, components

    def loss(self, logits: Tensor, *labels: Tensor) -> Tensor:
        """Logits are (batch, steps, outputs). The classes are pooled as the bundle will pool them."""
        targets, components = labels
        by_step = logits[..., : self._classes]
        pooled = tf.reduce_sum(by_step * tf.nn.softmax(by_step, axis=1), axis=1)
        scores = tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(targets, pooled))
        embedding = tf.reduce_sum(
            tf.square(tf.reduce_mean(logits[..., self._classes :], axis=1) - components)
        )
        return (scores + _EMBEDDING_WEIGHT / _COMPONENTS * embedding) / self._size

    def on_epoch_end(self) -> None:
        """Nothing changes from one epoch to the next."""

    def samples(self) -> list[Floats]:
        """To quantise on: mixtures end to end, as long as a segment."""
        levels = self._examples["spectrogram"][: 3 * _SAMPLES]
        segments = np.resize(levels, (_SAMPLES, FRAMES, levels.shape[-1]))
        return list(segments / np.float32(LEVELS_PER_UNIT))
