"""The networks. Each takes (time, bands, 1) and gives logits of shape (steps, 1, outputs)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import keras
from keras import layers

from tinamou.model.frontends import FRAME_S, FRAMES
from tinamou_tools.training.catalogue import (
    DEEP_MIL,
    IMAGE_NETWORKS,
    LEAN,
    SERIES,
    STUDENT,
    averages_time,
    default_bands,
)
from tinamou_tools.training.checkpoint import Checkpoint

Tensor = Any
Model = Any

FIRST_BIAS = -4  # of every output, since most steps hold no call
_SONG_STEPS = 7  # 2.2 s: enough for a phrase of several kinds of note
_MOMENTUM = 0.9  # Keras's 0.99 leaves the statistics far behind after a short training


@dataclass(frozen=True)
class NetworkSize:
    name: str
    weights: int
    receptive_field: int
    macs: int
    steps: int
    bands: int


def build_network(name: str, outputs: int, bands: int, width: float = 1, frames: int | None = None) -> Model:
    """Without `frames` the network takes any length."""
    if name == DEEP_MIL:
        return _deep_mil(outputs, bands, width)
    spectrogram = keras.Input((frames, bands, 1))
    if name == STUDENT:
        # The int8 kernels work on eight channels at a time, so a first layer that has only one wastes most
        # of its time. Here each pair of neighbouring bands makes two channels.
        stacked = layers.Reshape((-1, bands // 2, 2))(spectrogram)
        features = _unwrap(_lean_layers(stacked, name, width), 192, 0.1, song=True)
    elif name in LEAN:
        features = _unwrap(_lean_layers(spectrogram, name, width), 128, 0.2, name == "lean-song")
    elif name[:3] in IMAGE_NETWORKS:
        features = _image_network(spectrogram, IMAGE_NETWORKS[name[:3]])
        features = _average(features) if averages_time(name) else _unwrap(features, 256)
    else:
        features = _unwrap(_paper_blocks(spectrogram, name[0], int(name[1:]), width), 256)
        features = _average(features) if averages_time(name) else features
    rare = keras.initializers.Constant(FIRST_BIAS)
    return keras.Model(spectrogram, layers.Conv2D(outputs, 1, bias_initializer=rare, name="logits")(features))


def _deep_mil(outputs: int, features: int, width: float) -> Model:
    """One flattened instance in, one step out. Dense layers are nine times faster than 1x1 convolutions."""
    instance = keras.Input((1, features, 1))
    x = layers.Reshape((1, 1, features))(instance)
    for _ in range(2):
        x = layers.Dense(math.ceil(1024 * width))(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=_MOMENTUM)(x))
    x = layers.Conv2D(outputs, 1, name="logits")(x)
    return keras.Model(instance, layers.BatchNormalization(momentum=_MOMENTUM)(x))


def output_layers(model: Model) -> list[Any]:
    """The last convolution, and any batch norm after it. Their weights' last axis runs over the outputs."""
    return list(model.layers[model.layers.index(model.get_layer("logits")) :])


def load_weights(model: Model, outputs: Sequence[str], start: Checkpoint) -> None:
    """Load the checkpoint's weights. Outputs that it did not have keep their initial weights."""
    own = [weight for layer in output_layers(model) for weight in layer.get_weights()]
    for column, name in enumerate(outputs):
        if name in start.outputs:
            for new, old in zip(own, start.weights[-len(own) :], strict=True):
                new[..., column] = old[..., start.outputs.index(name)]
    model.set_weights([*start.weights[: -len(own)], *own])


def _paper_blocks(x: Tensor, series: str, number: int, width: float) -> Tensor:
    in_time = 7 - number
    for block, channels in enumerate(SERIES[series][: 7 if series == "A" else in_time]):
        kernel, pool = ((3, 3), (2, 2)) if block < in_time else ((1, 3), (1, 2))
        for _ in range(2):
            x = layers.BatchNormalization(momentum=_MOMENTUM)(x)
            x = layers.Conv2D(math.ceil(channels * width), kernel, padding="same", activation="relu")(x)
        x = layers.MaxPooling2D(pool, padding="same")(x)
    return x


def _lean_layers(x: Tensor, name: str, width: float) -> Tensor:
    for channels, kernel, stride, pool in LEAN[name]:
        x = layers.Conv2D(math.ceil(channels * width), kernel, stride, padding="same", use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=_MOMENTUM)(x))
        x = layers.MaxPooling2D(pool)(x) if pool > 1 else x
    return x


def _image_network(x: Tensor, application: str) -> Tensor:
    network = getattr(keras.applications, application)(include_top=False, weights=None, input_tensor=x)
    for layer in network.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = _MOMENTUM
    return network.output


def _unwrap(x: Tensor, channels: int, dropout: float = 0, song: bool = False) -> Tensor:
    """Frequency goes into the channels, so each step sees every band but only its own stretch of time."""
    x = layers.Reshape((-1, 1, x.shape[2] * x.shape[3]))(x)
    for second in (False, True):
        if song and second:  # beside its own notes, a step learns which others sound around it
            x = layers.Concatenate()([x, layers.MaxPooling2D((_SONG_STEPS, 1), 1, padding="same")(x)])
        x = layers.Dropout(dropout)(x) if dropout else x
        x = layers.Conv2D(channels, 1)(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=_MOMENTUM)(x))
    return x


def _average(x: Tensor) -> Tensor:
    return layers.GlobalAveragePooling2D(keepdims=True)(x)


def measure_network(name: str, outputs: int = 20, bands: int | None = None, width: float = 1) -> NetworkSize:
    """Counted on the built network, for one segment."""
    bands = bands or default_bands(name)
    with keras.StatelessScope(initialize_variables=False):  # the largest has 76 million weights
        model = build_network(name, outputs, bands, width, FRAMES)
    convolutions = [
        x for x in model.layers if isinstance(x, layers.Conv2D | layers.DepthwiseConv2D | layers.Dense)
    ]
    inputs, frames = (19, 99) if name == DEEP_MIL else (1, 1)  # in a segment, and in each of its rows
    return NetworkSize(
        name=name,
        weights=sum(math.prod(weight.shape) for weight in model.trainable_weights),
        receptive_field=round(1 / FRAME_S) if name == DEEP_MIL else time_geometry(model)[0],
        macs=inputs * sum(math.prod(x.kernel.shape) * math.prod(x.output.shape[1:3]) for x in convolutions),
        steps=inputs * model.output.shape[1],
        bands=bands // frames,
    )


def time_geometry(model: Model) -> tuple[int, int]:
    """The time bins that one step sees, and the bins between steps, ahead of any average over all time."""

    @cache
    def after(layer: Any) -> tuple[int, int]:
        if isinstance(layer, layers.InputLayer):
            return 1, 1
        field, stride = max(after(x._keras_history.operation) for x in keras.tree.flatten(layer.input))
        size = getattr(layer, "kernel_size", None) or getattr(layer, "pool_size", None)
        return (field + (size[0] - 1) * stride, stride * layer.strides[0]) if size else (field, stride)

    return after(model.get_layer("logits"))
