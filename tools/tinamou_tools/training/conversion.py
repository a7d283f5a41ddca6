"""A Keras network to TFLite, as float or as int8 from input to output."""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tinamou.audio.segments import Floats
from tinamou.errors import UsageError
from tinamou.model.bundle import Bundle
from tinamou.model.frontends import FRAMES, Waveform
from tinamou.model.network import without_stderr
from tinamou_tools.bundles.folders import float_folder, keep_earlier
from tinamou_tools.bundles.packing import check_destination, write_bundle
from tinamou_tools.labels.model import LabelledRecording
from tinamou_tools.training.architectures import Model, Tensor, build_network, load_weights, output_layers
from tinamou_tools.training.batches.sources import cache_features, make_batch_source
from tinamou_tools.training.checkpoint import Checkpoint

# Unbounded, a few very sure logits would stretch the output's 256 levels until all the doubtful ones tie.
LOGIT_BOUND = 12.0


def to_tflite(model: Model, classes: int, samples: Sequence[Floats] = ()) -> bytes:
    """Keep the first `classes` outputs. With samples the result is int8, and without it is float."""
    last, *norms = output_layers(model)
    features = keras.Model(model.input, last.input)
    kernel, bias = last.get_weights()
    for norm in norms:
        gamma, beta, mean, variance = norm.get_weights()
        scale = gamma / np.sqrt(variance + norm.epsilon)
        kernel, bias = kernel * scale, (bias - mean) * scale + beta
    kernel, bias = kernel[..., :classes] / LOGIT_BOUND, bias[:classes] / LOGIT_BOUND

    def bounded(values: Tensor) -> Tensor:
        # A clip to [-1, 1] fuses into the convolution, so that its output is already quantised in bounds.
        logits = tf.nn.bias_add(tf.nn.conv2d(features(values, training=False), kernel, 1, "VALID"), bias)
        return tf.maximum(tf.minimum(logits, 1.0), -1.0) * LOGIT_BOUND

    shape = tf.TensorSpec((1, model.input.shape[1] or FRAMES, *model.input.shape[2:]))
    # The converter's native code writes to stderr at every log level. Its errors are still raised.
    with without_stderr(), warnings.catch_warnings(action="ignore"):
        frozen = convert_variables_to_constants_v2(
            tf.function(bounded, autograph=False).get_concrete_function(shape)
        )
        converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
        if samples:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: ([values[None, ..., None]] for values in samples)
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
            converter.inference_input_type = converter.inference_output_type = tf.int8
        return bytes(converter.convert())


def convert_checkpoint(start: Checkpoint, recordings: Sequence[LabelledRecording], out: Path) -> Bundle:
    """Quantise a checkpoint again, on samples of `recordings`. It keeps its calibration and thresholds."""
    check_destination(out)
    if out.resolve() == start.bundle.folder.resolve():
        raise UsageError(f"{out} is the checkpoint itself. Name another folder.")
    if float_folder(out).exists() and float_folder(out).resolve() != start.bundle.folder.resolve():
        raise UsageError(
            f"{out} has a checkpoint of its own. Convert that one, or give --output a new folder."
        )
    manifest, recipe = start.bundle.manifest, start.recipe
    assert not isinstance(manifest.front_end, Waveform)
    model = build_network(recipe.architecture, len(start.outputs), manifest.front_end.shape[1], recipe.width)
    load_weights(model, start.outputs, start)
    with tempfile.TemporaryDirectory() as work:
        targets = {entry.name for entry in manifest.classes if entry.kind == "target"}
        cache = cache_features(recordings, targets, manifest.front_end, Path(work, "spectra"))
        samples = make_batch_source(model, cache, cache.segments, start.outputs, recipe).samples()
        network = to_tflite(model, len(recipe.classes), samples)
    keep_earlier(out)
    return write_bundle(
        out,
        network,
        front_end=manifest.front_end,
        pooling=manifest.pooling,
        classes=manifest.classes,
        region=manifest.region,
        provenance=manifest.provenance,
    )
