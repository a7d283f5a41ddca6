"""The bundle that a head is put on: the rows of its last layer, and its network with other rows."""

import hashlib
from dataclasses import dataclass

import numpy as np

from tinamou.audio.segments import Floats
from tinamou.errors import UsageError
from tinamou.model.bundle import Bundle, Outputs
from tinamou.model.frontends import Waveform
from tinamou_tools.bundles.graph import Graph


@dataclass(frozen=True)
class HeadBase:
    """`rows` is (outputs, features + 1): each output's weights, and then its bias.

    `embedding_id` is the same for any two bundles that give the same embeddings, whatever their classes.
    """

    bundle: Bundle
    network: bytes
    front_end: Waveform
    rows: Floats
    embedding_id: str


def read_base(bundle: Bundle) -> HeadBase:
    manifest = bundle.manifest
    outputs, front_end = manifest.outputs, manifest.front_end
    if not outputs or outputs.embeddings is None or not isinstance(front_end, Waveform):
        raise UsageError(
            f"{bundle.folder} gives no embeddings, which a head learns from. Give --base a bundle that "
            "'import-birdnet' made without --unchanged. To go on training a network of your own, use "
            "--start-from."
        )
    network = bundle.network_path.read_bytes()
    graph = Graph(network)
    embeddings = graph.outputs[outputs.embeddings]
    try:
        rows = _last_layer(graph, graph.outputs[outputs.scores], embeddings)
    except LookupError:
        raise UsageError(
            f"{bundle.folder} does not compute its scores from its embeddings in one float32 layer, so a "
            "head cannot replace that layer. Give --base a bundle of BirdNET 2.4."
        ) from None
    graph.outputs = [embeddings]
    digest = hashlib.sha256(graph.to_bytes() + repr(front_end).encode())
    return HeadBase(bundle, network, front_end, rows, digest.hexdigest()[:16])


def _last_layer(graph: Graph, scores: int, embeddings: int) -> Floats:
    layer = [one for one in graph.upstream(scores) if graph.kind(one) != "LOGISTIC"][0]  # noqa: RUF015
    activation = getattr(layer.builtinOptions, "fusedActivationFunction", 0)
    if graph.kind(layer) != "FULLY_CONNECTED" or layer.inputs[0] != embeddings or activation:
        raise LookupError
    weights = graph.values(layer.inputs[1])
    biases = [graph.values(tensor) for tensor in layer.inputs[2:] if tensor >= 0] or [np.zeros(len(weights))]
    return np.column_stack([weights, *biases]).astype(np.float32)


def network_with(base: HeadBase, rows: Floats) -> tuple[bytes, Outputs]:
    """The base's network with these rows as its last layer."""
    graph, outputs = Graph(base.network), base.bundle.manifest.outputs
    assert outputs
    assert outputs.embeddings is not None
    embeddings, shape = graph.outputs[outputs.embeddings], (1, len(rows))
    weights, biases = graph.constant(rows[:, :-1]), graph.constant(rows[:, -1])
    scores = graph.add("FULLY_CONNECTED", [embeddings, weights, biases], shape)
    if outputs.probabilities:
        scores = graph.add("LOGISTIC", [scores], shape)
    graph.outputs = [scores, embeddings]
    return graph.to_bytes(), Outputs(scores=0, probabilities=outputs.probabilities, embeddings=1)
