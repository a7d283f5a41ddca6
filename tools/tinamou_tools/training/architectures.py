"""The networks. Each takes (time, bands, 1) and gives logits of shape (steps, 1, outputs)."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import keras
from keras import layers

from tinamou.errors import UsageError
from tinamou.model.bundle import Pooling
from tinamou.model.frontends import FRAME_S, FRAMES, Mfcc

Tensor = Any
Model = Any

_LINEAR = (32, 64, 96, 128, 160, 192, 224)
_SERIES = {
    "A": _LINEAR,
    "B": _LINEAR,
    "C": _LINEAR,
    "D": tuple(2 * channels for channels in _LINEAR),
    "E": tuple(32 << block for block in range(7)),
}
# Each layer's (channels, kernel, stride, pool). Striding from the first layer on saves most of the work.
_LEAN = {
    "lean-small": ((8, 5, 2, 1), (16, 3, 2, 1), (24, 3, 2, 1), (24, 3, 1, 1), (32, 3, 2, 1), (32, 3, 1, 1)),
    "lean": ((16, 5, 2, 1), (32, 3, 2, 1), (48, 3, 2, 1), (48, 3, 1, 1), (64, 3, 2, 1), (64, 3, 1, 1)),
    "lean-mil": ((12, 5, 2, 1), (16, 3, 1, 2), (32, 3, 1, 2), (48, 3, 1, 1), (64, 3, 1, 2)),
}
_LEAN["lean-song"] = _LEAN["lean-mil"]
_SONG_STEPS = 7  # 2.2 s: enough for a phrase of several kinds of note
DEEP_MIL = "deep-mil"
_IMAGE_NETWORKS = {"DEN": "DenseNet121", "MOB": "MobileNetV2"}
_MOMENTUM = 0.9  # Keras's 0.99 leaves the statistics far behind after a short training

NAMES = (
    *(f"{series}0{number}" for series in _SERIES for number in range(8)),
    *(f"{family}0{number}" for family in _IMAGE_NETWORKS for number in range(2)),
    *_LEAN,
    DEEP_MIL,
)


@dataclass(frozen=True)
class Figures:
    name: str
    weights: int
    receptive_field: int
    macs: int
    steps: int
    bands: int


def canonical_name(name: str) -> str:
    for known in NAMES:
        if known.lower() == name.lower():
            return known
    raise UsageError(f"There is no architecture '{name}'. 'tinamou-tools architectures' lists them.")


def default_bands(name: str) -> int:
    return Mfcc().shape[1] if name == DEEP_MIL else 64 if name in _LEAN else 128


def default_pooling(name: str) -> Pooling:
    """Never the mean, which would halve when the same call sits in twice the audio."""
    return {DEEP_MIL: Pooling(top_s=0), "lean-mil": Pooling(kind="softmax")}.get(name, Pooling())


def averages_time(name: str) -> bool:
    return name[0] == "C" or name in ("DEN00", "MOB00")


def build(name: str, outputs: int, bands: int, width: float = 1, frames: int | None = None) -> Model:
    """Without `frames` the network takes any length."""
    if name == DEEP_MIL:
        return _deep_mil(outputs, bands, width)
    spectrogram = keras.Input((frames, bands, 1))
    if name in _LEAN:
        features = _unwrap(_lean_layers(spectrogram, name, width), 128, 0.2, name == "lean-song")
    elif name[:3] in _IMAGE_NETWORKS:
        features = _image_network(spectrogram, _IMAGE_NETWORKS[name[:3]])
        features = _average(features) if averages_time(name) else _unwrap(features, 256)
    else:
        features = _unwrap(_paper_blocks(spectrogram, name[0], int(name[1:]), width), 256)
        features = _average(features) if averages_time(name) else features
    rare = keras.initializers.Constant(-4)  # most steps hold no call
    return keras.Model(spectrogram, layers.Conv2D(outputs, 1, bias_initializer=rare, name="logits")(features))


def _deep_mil(outputs: int, features: int, width: float) -> Model:
    """One flattened instance in, one step out. Dense layers do a 1x1 convolution's sums nine times faster."""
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


def _paper_blocks(x: Tensor, series: str, number: int, width: float) -> Tensor:
    in_time = 7 - number
    for block, channels in enumerate(_SERIES[series][: 7 if series == "A" else in_time]):
        kernel, pool = ((3, 3), (2, 2)) if block < in_time else ((1, 3), (1, 2))
        for _ in range(2):
            x = layers.BatchNormalization(momentum=_MOMENTUM)(x)
            x = layers.Conv2D(math.ceil(channels * width), kernel, padding="same", activation="relu")(x)
        x = layers.MaxPooling2D(pool, padding="same")(x)
    return x


def _lean_layers(x: Tensor, name: str, width: float) -> Tensor:
    for channels, kernel, stride, pool in _LEAN[name]:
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


def figures(name: str, outputs: int = 20, bands: int | None = None, width: float = 1) -> Figures:
    """Counted on the built network, for one segment."""
    bands = bands or default_bands(name)
    with keras.StatelessScope(initialize_variables=False):  # the largest has 76 million weights
        model = build(name, outputs, bands, width, FRAMES)
    convolutions = [
        x for x in model.layers if isinstance(x, layers.Conv2D | layers.DepthwiseConv2D | layers.Dense)
    ]
    inputs, frames = (19, 99) if name == DEEP_MIL else (1, 1)  # in a segment, and in each of its rows
    return Figures(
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
