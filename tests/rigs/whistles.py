"""Real TFLite networks of one layer, built without TensorFlow, whose right answers are known.

`whistle_bundle` hears steady whistles: its class 'low' at 2 kHz and its class 'high' at 6 kHz.
"""

import flatbuffers
import numpy as np
import soundfile
from ai_edge_litert import schema_py_generated as schema

from tinamou.model.bundle import ModelClass, Pooling
from tinamou.model.frontends import FRAME_S, FRAMES, Mel
from tinamou_tools.bundles.packing import write_bundle

LOW_HZ, HIGH_HZ = 2000, 6000
MEL = Mel(low_hz=500, high_hz=10_000, bands=16, fft_size=512)
STEPS = 32
STEP_S = FRAMES * FRAME_S / STEPS


def dense_network(weights, bias, steps=1, scales=None):
    """(steps, n) @ weights.T + bias. With `scales` of the input, weights and output, it is all int8."""
    outputs, width = weights.shape
    kinds = [schema.TensorType.FLOAT32] * 4
    arrays = [None, weights.astype("<f4"), bias.astype("<f4"), None]
    if scales:
        kinds = [schema.TensorType.INT8] * 2 + [schema.TensorType.INT32, schema.TensorType.INT8]
        scales = [scales[0], scales[1], scales[0] * scales[1], scales[2]]
        arrays[1:3] = np.rint(weights / scales[1]).astype("i1"), np.rint(bias / scales[2]).astype("<i4")

    graph, model = schema.SubGraphT(), schema.ModelT()
    graph.tensors, graph.inputs, graph.outputs, model.buffers = [], [0], [3], [schema.BufferT()]
    for index, shape in enumerate([(steps, width), (outputs, width), (outputs,), (steps, outputs)]):
        tensor, buffer = schema.TensorT(), schema.BufferT()
        tensor.name, tensor.shape, tensor.type, tensor.buffer = f"t{index}", shape, kinds[index], index + 1
        if arrays[index] is not None:
            buffer.data = np.frombuffer(arrays[index].tobytes(), np.uint8)
        if scales:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = (
                [scales[index]],
                [[-7, 0, 0, 11][index]],
            )
        graph.tensors.append(tensor)
        model.buffers.append(buffer)

    code, operator = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.FULLY_CONNECTED
    operator.inputs, operator.outputs = [0, 1, 2], [3]
    operator.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
    operator.builtinOptions = schema.FullyConnectedOptionsT()
    graph.operators = [operator]
    model.version, model.operatorCodes, model.subgraphs = 3, [code], [graph]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def whistle_network(bias=-3.0):
    """Each logit is the mean of its whistle's band over a step, plus `bias`."""
    weights = np.zeros((2, FRAMES // STEPS, MEL.bands))
    for output, hz in enumerate([LOW_HZ, HIGH_HZ]):
        weights[output, :, MEL.filters()[round(hz / MEL.bin_hz) - MEL.bins.start].argmax()] = STEPS / FRAMES
    return dense_network(weights.reshape(2, -1), np.full(2, bias), STEPS)


def whistle_bundle(folder, names=("low", "high"), bias=-3.0, pooling=None, **calibration):
    classes = [ModelClass(name=name, output=output, **calibration) for output, name in enumerate(names)]
    pooling = pooling or Pooling(top_s=0.6)
    network = whistle_network(bias)
    return write_bundle(folder, network, front_end=MEL, pooling=pooling, classes=classes, provenance={})


def sound(length_s, *whistles, rate_hz=48_000, seed=0):
    """Noise, with a whistle for each (start_s, end_s, hz)."""
    samples = np.random.default_rng(seed).normal(0, 0.003, round(length_s * rate_hz))
    for start_s, end_s, hz in whistles:
        at = np.arange(round(start_s * rate_hz), round(end_s * rate_hz))
        for share in np.linspace(0.92, 1.08, 7):  # a chord, to fill its band
            samples[at] += 0.1 * np.sin(2 * np.pi * share * hz * at / rate_hz)
    return samples.astype(np.float32)


def recording(path, length_s, *whistles, rate_hz=48_000, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, sound(length_s, *whistles, rate_hz=rate_hz, seed=seed), rate_hz)
    return path


def many_class_bundle(folder, count, detected=0):
    """The first `detected` classes score high in any sound, and the others stay below the floor."""
    weights = np.zeros((count, FRAMES // STEPS * MEL.bands))
    network = dense_network(weights, np.where(np.arange(count) < detected, 3.0, -5.0), STEPS)
    classes = [
        ModelClass(name=f"Genus species{output}", common_name=f"Common Bird {output}", output=output)
        for output in range(count)
    ]
    pooling = Pooling(top_s=0.6)
    return write_bundle(folder, network, front_end=MEL, pooling=pooling, classes=classes, provenance={})
