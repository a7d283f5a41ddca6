"""The Muon optimiser of Jordan et al. (2024), for convolutions. Keras's own takes only dense layers."""

import math

import keras
import tensorflow as tf

from tinamou_tools.training.architectures import Tensor

_MOMENTUM = 0.9
_ITERATIONS = 4
_POLYNOMIAL = 3.4445, -4.775, 2.0315  # applied again and again, it takes every singular value to about 1
_LIKE_ADAM = 0.2  # the usual size of Adam's update, so that one learning rate serves both


class Muon(keras.optimizers.AdamW):  # type: ignore[misc]
    """A hidden kernel's update is made orthogonal, so that rare features are learnt as fast as common ones.

    All other weights are updated by AdamW.
    """

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if len(variable.shape) < 4 or "logits" in variable.name:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[self._get_variable_index(variable)]
        latest = _MOMENTUM * momentum + gradient
        self.assign(momentum, latest)
        update = _orthogonal(tf.reshape(gradient + _MOMENTUM * latest, (-1, variable.shape[-1])))
        size = _LIKE_ADAM * math.sqrt(max(update.shape))
        self.assign_sub(variable, learning_rate * size * tf.reshape(update, variable.shape))


def _orthogonal(matrix: Tensor) -> Tensor:
    """By Newton-Schulz iteration, which is cheaper on a wide matrix than on a tall one."""
    if matrix.shape[0] > matrix.shape[1]:
        return tf.transpose(_orthogonal(tf.transpose(matrix)))
    matrix /= tf.norm(matrix) + 1e-7
    linear, cubic, quintic = _POLYNOMIAL
    for _ in range(_ITERATIONS):
        square = tf.matmul(matrix, matrix, transpose_b=True)
        matrix = linear * matrix + (cubic * square + quintic * square @ square) @ matrix
    return matrix
