"""A small base whose embedding is a spectrum of one second, and a cache that the tests share."""

import numpy as np
import pytest

from rigs.whistles import dense_network
from tinamou.model.bundle import ModelClass, Outputs, Pooling, Region
from tinamou.model.frontends import Waveform
from tinamou_tools.bundles.graph import Graph
from tinamou_tools.bundles.packing import write_bundle

FRAMES, FRAME, BANDS = 250, 64, 31  # the bands are 250 Hz apart
CLASSES = [
    ModelClass(name="Avis prima", output=1, common_name="First Bird", threshold=0.25),  # hears 1 kHz
    ModelClass(name="Avis altera", output=0, slope=2, offset=-1, threshold=0.4),  # hears 7 kHz
]


def spectrum_network():
    """The embedding is the logarithm of each band's power, less the mean of all bands."""
    waves = np.exp(2j * np.pi * np.outer(np.arange(1, BANDS + 1), np.arange(FRAME)) / FRAME) * np.hanning(
        FRAME
    )
    graph = Graph(dense_network(np.vstack([waves.real, waves.imag]), np.zeros(2 * BANDS), FRAMES))

    def dense(values, weights, bias):
        inputs = [values, graph.constant(weights), graph.constant(np.full(len(weights), bias))]
        return graph.add("FULLY_CONNECTED", inputs, (1, len(weights)))

    squares = graph.reshape(graph.arithmetic("MUL", *graph.outputs * 2), (1, FRAMES * 2 * BANDS))
    power = dense(squares, np.tile(np.eye(BANDS), 2 * FRAMES), 1e-9)
    embedding = dense(graph.add("LOG", [power], (1, BANDS)), np.eye(BANDS) - 1 / BANDS, 0.0)
    graph.outputs = [dense(embedding, np.eye(BANDS)[[27, 3]], -4.0), embedding]
    return graph.to_bytes()


@pytest.fixture(scope="package")
def base(tmp_path_factory):
    return write_bundle(
        tmp_path_factory.mktemp("bundles") / "base",
        spectrum_network(),
        front_end=Waveform(length_s=1, rate_hz=16_000),
        outputs=Outputs(embeddings=1),
        pooling=Pooling(top_s=0),
        classes=CLASSES,
        region=Region(name="the north", south=40),
        makers="Its makers",
        terms="Its terms",
        provenance={"imported_from": "a file"},
    )


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp() / "cache"
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder
