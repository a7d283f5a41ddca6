"""BirdNET 2.4, rewritten to give the same scores in less time and memory.

The stock model spends most of its time on two spectrograms. Each takes frames under a window, the real part
of their Fourier transform, and Mel filters, and then raises the square of the result to a power. Everything
before the square is linear, so it is one matrix, which the interpreter can apply as a convolution.

The result is again one TFLite file, and every constant in it comes from the user's file. Its first output is
the logits. A FULLY_CONNECTED operator with one row for each class makes them from its second output, the
embedding.
"""

from collections.abc import Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from tinamou.model.bundle import Outputs
from tinamou.model.classifier import self_test_sound
from tinamou.model.frontends import Waveform
from tinamou_tools.bundles.graph import Graph, Operator

Matrix = NDArray[np.float64]

FRONT_END = Waveform(length_s=3)
FOLDED_OUTPUTS = Outputs(scores=0, embeddings=1)
TOLERANCE = 0.05  # of a logit, on the sound that the result is checked with

_FRAMES, _BANDS = 511, 96
_HOPS = {2048: 278, 1024: 280}  # by frame length
# This many of each spectrogram's lowest bands lie under 6 kHz, where `_filter_in_two_steps` saves work.
_LOW_BANDS = {2048: 96, 1024: 64}
_PRECISION = 1e-6  # with 1e-5, logits move more on recordings of a low rate
_LARGE_LAYER = 10_000  # weights; such layers are nearly all of the file


def fold_birdnet(model: bytes, rows: Sequence[int]) -> bytes | None:
    """Output `i` of the result is output `rows[i]` of the model, which must take 3 s at 48 kHz.

    A custom classifier folds too, if it has the same spectrograms and ends in one dense layer. The result
    is None for any other model, and for one whose logits would change. Such a model must run unchanged.
    """
    graph = Graph(model)
    if not graph.operators("RFFT2D"):
        return None
    try:
        stock_logits, shapes = _run_on_test_sound(model)
        graph.fix_shapes(shapes)
        _halve_large_layers(graph)
        _fold_spectrograms(graph)
        _keep_rows(graph, rows)
        network = graph.to_bytes()
        logits, _ = _run_on_test_sound(network)
    except (LookupError, ValueError, RuntimeError):  # the graph is not laid out as BirdNET 2.4's is
        return None
    return network if np.abs(logits - stock_logits[:, rows]).max() <= TOLERANCE else None


def _run_on_test_sound(model: bytes) -> tuple[NDArray[np.float32], dict[int, list[int]]]:
    """The logits (windows, outputs) for the self-test's sound, and the shape that each tensor then has."""
    interpreter = Interpreter(
        model_content=model,
        num_threads=1,
        # A delegate would hide the shapes of the tensors inside it.
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    tensors = len(interpreter.get_tensor_details())  # allocating adds scratch tensors after the file's own
    interpreter.allocate_tensors()
    logits = []
    for window in FRONT_END.inputs(self_test_sound()):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], window.values[None])
        interpreter.invoke()
        logits.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    shapes = {one["index"]: one["shape"].tolist() for one in interpreter.get_tensor_details()[:tensors]}
    return np.concatenate(logits), shapes


def _upstream(graph: Graph, kind: str, tensor: int) -> Operator:
    """The nearest operator of this kind on the way back from a tensor."""
    return [operator for operator in graph.upstream(tensor) if graph.kind(operator) == kind][0]  # noqa: RUF015


def _halve_large_layers(graph: Graph) -> None:
    """Store their weights as float16. The arithmetic stays float32.

    The interpreter keeps the file in memory beside its own rearranged copy of the weights, so this saves as
    much memory as it does file size.
    """
    for convolution in graph.operators("CONV_2D"):
        features, weights, bias = convolution.inputs
        if (values := graph.values(weights)).size >= _LARGE_LAYER:
            convolution.inputs = [features, graph.half_constant(values), bias]


def _fold_spectrograms(graph: Graph) -> None:
    """Replace everything between the scaled samples and the network's first convolution."""
    convolution = graph.operators("CONV_2D")[0]
    image = convolution.inputs[0]
    scales, offsets = (graph.values(_upstream(graph, kind, image).inputs[1]) for kind in ("MUL", "ADD"))
    channels = []
    for stock, scale, offset in zip(
        _upstream(graph, "CONCATENATION", image).inputs, scales, offsets, strict=True
    ):
        scaled = graph.arithmetic("MUL", _spectrogram(graph, stock), graph.constant(scale))
        channels.append(graph.arithmetic("ADD", scaled, graph.constant(offset)))
    _feed_in_squares(graph, convolution, _concatenate(graph, channels, axis=3))


def _feed_in_squares(graph: Graph, convolution: Operator, spectrograms: int) -> None:
    """Give the first convolution the spectrograms, side by side, with 2 x 2 pixels joined into one.

    Its kernel of 4 x 8 at a stride of 2 becomes one of 2 x 4 at a stride of 1, with the same result. XNNPACK
    keeps a pointer for each place of the kernel at each pixel, so this saves megabytes.
    """
    margins = graph.constant([[0, 0], [3, 4], [0, 0], [1, 1]])  # what the stock convolution's padding adds
    width, height = (_FRAMES + 7) // 2, (_BANDS + 2) // 2
    channels = graph.reshape(spectrograms, (1, _FRAMES, 2, _BANDS))
    padded = graph.add("PAD", [channels, margins], (1, 2 * width, 2, 2 * height))
    band_pairs = graph.reshape(padded, (4 * width, height, 2))
    by_band = graph.add("TRANSPOSE", [band_pairs, graph.constant([1, 0, 2])], (height, 4 * width, 2))
    # A joined pixel holds (2 frames, 2 spectrograms, 2 bands), so the kernel's band within a pair goes last.
    _, weights, bias = convolution.inputs
    kernel = np.moveaxis(graph.values(weights).reshape(-1, 2, 2, 4, 4), 2, -1).reshape(-1, 2, 4, 8)
    convolution.inputs = [graph.reshape(by_band, (1, height, width, 8)), graph.constant(kernel), bias]
    options = convolution.builtinOptions
    options.padding, options.strideH, options.strideW = schema.Padding.VALID, 1, 1


def _spectrogram(graph: Graph, stock: int) -> int:
    """A tensor (1, 1, frames, bands) with the values of one of the stock spectrograms, highest band first."""
    filters = graph.values(_upstream(graph, "FULLY_CONNECTED", stock).inputs[1])
    window = graph.values(_upstream(graph, "MUL", _upstream(graph, "RFFT2D", stock).inputs[0]).inputs[1])
    size = len(window)
    cosines = np.cos(2 * np.pi * np.outer(np.arange(size // 2 + 1), np.arange(size)) / size)
    matrix = filters[::-1] @ cosines * window

    # The zeros that fill a short window are a constant once it is scaled. Filtering a constant leaves only
    # rounding errors, which the power would magnify. So the last sample's value is filtered apart, exactly.
    samples = _upstream(graph, "STRIDED_SLICE", stock).inputs[0]
    last = graph.slice(samples, begin=(0, graph.shape(samples)[1] - 1), shape=(1, 1))
    bands = _filter(graph, graph.arithmetic("SUB", samples, last), matrix)
    bands = graph.arithmetic("ADD", bands, graph.arithmetic("MUL", last, graph.constant(matrix.sum(axis=1))))

    # XNNPACK has no POW, but has LOG and EXP. The tiny addition keeps the logarithm finite.
    power, shape = _upstream(graph, "POW", stock).inputs[1], graph.shape(bands)
    squares = graph.arithmetic("ADD", graph.arithmetic("MUL", bands, bands), graph.constant(1e-36))
    return graph.add("EXP", [graph.arithmetic("MUL", graph.add("LOG", [squares], shape), power)], shape)


def _filter(graph: Graph, samples: int, matrix: Matrix) -> int:
    """Apply a matrix (bands, frame length) to every frame: (1, samples) to (1, 1, frames, bands)."""
    size = matrix.shape[1]
    hop = _HOPS[size]
    # With the samples in rows of one hop, a frame is a few consecutive rows, and is never copied out.
    kernel = np.pad(matrix, ((0, 0), (0, -size % hop))).reshape(_BANDS, 1, -1, hop)
    rows = _in_rows(graph, samples, _FRAMES + kernel.shape[2] - 1, hop)
    high, low = np.split(kernel, [_BANDS - _LOW_BANDS[size]])
    bands = _filter_in_two_steps(graph, rows, low)
    return _concatenate(graph, [_convolve(graph, rows, high), bands], axis=3) if len(high) else bands


def _in_rows(graph: Graph, samples: int, count: int, width: int) -> int:
    """(1, samples) to (1, 1, count, width), cut short or filled with zeros at the end."""
    shape = (1, count * width)
    if (lacking := count * width - graph.shape(samples)[1]) > 0:
        fitted = graph.add("PAD", [samples, graph.constant([[0, 0], [0, lacking]])], shape)
    else:
        fitted = graph.slice(samples, begin=(0, 0), shape=shape)
    return graph.reshape(fitted, (1, 1, count, width))


def _filter_in_two_steps(graph: Graph, rows: int, kernel: Matrix) -> int:
    """The same as `_convolve`, for a kernel that passes only low frequencies.

    A row of samples has few independent components at those frequencies. The first step reduces each row to
    them, as decimation would, and the second applies a kernel that is so much the smaller.
    """
    _, strengths, components = np.linalg.svd(kernel.reshape(-1, kernel.shape[-1]), full_matrices=False)
    components = components[strengths > _PRECISION * strengths[0]]
    reduced = _convolve(graph, rows, components[:, None, None, :])
    return _convolve(graph, reduced, kernel @ components.T)


def _convolve(graph: Graph, rows: int, kernel: Matrix) -> int:
    """(1, 1, rows, width) and a kernel (outputs, 1, taps, width) to (1, 1, rows - taps + 1, outputs)."""
    outputs, _, taps, _ = kernel.shape
    inputs = [rows, graph.constant(kernel), graph.constant(np.zeros(outputs))]
    options = schema.Conv2DOptionsT(padding=schema.Padding.VALID, strideW=1, strideH=1)
    return graph.add("CONV_2D", inputs, (1, 1, graph.shape(rows)[2] - taps + 1, outputs), options)


def _concatenate(graph: Graph, tensors: Sequence[int], axis: int) -> int:
    shape = list(graph.shape(tensors[0]))
    shape[axis] = sum(graph.shape(tensor)[axis] for tensor in tensors)
    return graph.add("CONCATENATION", tensors, shape, schema.ConcatenationOptionsT(axis=axis))


def _keep_rows(graph: Graph, rows: Sequence[int]) -> None:
    """Reduce the last layer to these rows, and make its input the second output."""
    head = _upstream(graph, "FULLY_CONNECTED", graph.outputs[0])
    embedding, *constants = head.inputs
    kept = [graph.constant(graph.values(tensor)[list(rows)]) for tensor in constants]
    logits = graph.add("FULLY_CONNECTED", [embedding, *kept], (1, len(rows)), head.builtinOptions)
    graph.outputs = [logits, embedding]
