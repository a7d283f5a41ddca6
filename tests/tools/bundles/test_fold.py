import json

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from rigs import score_sounds
from rigs.birdnet import birdnet_model
from rigs.old_runtime import run_in_tflite_runtime
from rigs.whistles import HIGH_HZ, LOW_HZ, dense_network, recording, sound
from tinamou.model.bundle import ModelClass, Pooling
from tinamou.model.classifier import Classifier, run_network
from tinamou.model.network import Network
from tinamou_tools.bundles.birdnet.fold import FOLDED_OUTPUTS, FRONT_END, fold_birdnet
from tinamou_tools.bundles.graph import Graph
from tinamou_tools.bundles.packing import write_bundle

ROWS = [6521, 0, *range(3000, 7, -11)]
SONG = sound(10, (1, 1.3, LOW_HZ), (2, 2.1, HIGH_HZ), (8, 9, 400))


@pytest.fixture(scope="module")
def stock():
    return Network(birdnet_model(), FRONT_END.shape)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folded = fold_birdnet(birdnet_model().read_bytes(), ROWS)
    bundle = write_bundle(
        tmp_path_factory.mktemp("folded"),
        folded,
        front_end=FRONT_END,
        outputs=FOLDED_OUTPUTS,
        pooling=Pooling(top_s=0),
        classes=[ModelClass(name=str(row), output=output) for output, row in enumerate(ROWS)],
        provenance={},
    )
    return Classifier(bundle)


@pytest.mark.parametrize(
    "samples",
    [SONG, SONG * 1e-3, SONG * 1e-2 + 0.5, np.sign(SONG), SONG[:60_000], SONG[:500], np.zeros(9, np.float32)],
    ids=["song", "quiet", "offset", "clipped", "short", "scrap", "silent"],
)
def test_the_chosen_rows_keep_the_stock_models_logits(stock, classifier, samples):
    expected = run_network(stock, FRONT_END.inputs(samples)).logits[:, ROWS]
    assert classifier.steps(samples).logits == pytest.approx(expected, abs=0.1)


def test_the_embeddings_are_what_the_stock_head_reads(classifier):
    graph = Graph(birdnet_model().read_bytes())
    weights, bias = (
        graph.values(tensor)[ROWS] for tensor in next(graph.upstream(graph.outputs[0])).inputs[1:]
    )
    steps, embeddings = classifier.embed(SONG)
    assert embeddings.shape == (4, 1024)
    assert steps.logits == pytest.approx(embeddings @ weights.T + bias, abs=1e-3)
    assert np.array_equal(steps.logits, classifier.steps(SONG).logits)


def test_all_of_it_runs_in_xnnpack_from_a_third_of_the_file(classifier):
    assert classifier.network.operators_outside_xnnpack() == []
    assert classifier.bundle.network_path.stat().st_size < birdnet_model().stat().st_size / 3


def test_it_scores_alike_in_tflite_runtime_with_numpy_1(classifier, tmp_path):
    arguments = [classifier.bundle.folder, recording(tmp_path / "a.wav", 11, (1, 1.2, LOW_HZ))]
    old = json.loads(run_in_tflite_runtime(score_sounds.__file__, *arguments))
    new = score_sounds.report(arguments[0], arguments[1:])
    assert old["runtimes"] == ["tflite_runtime"]
    assert np.log(old["scores"]) == pytest.approx(np.log(new["scores"]), abs=0.05)


def test_a_custom_head_on_the_same_backbone_is_folded(tmp_path):
    graph, random = Graph(birdnet_model().read_bytes()), np.random.default_rng(0)
    features = next(graph.upstream(graph.outputs[0])).inputs[0]
    for size, activation in (16, "RELU"), (3, "NONE"):
        weights = random.normal(0, 0.1, (size, graph.shape(features)[1]))
        inputs = [features, graph.constant(weights), graph.constant(random.normal(size=size))]
        options = schema.FullyConnectedOptionsT(getattr(schema.ActivationFunctionType, activation))
        features = graph.add("FULLY_CONNECTED", inputs, (1, size), options)
    graph.outputs = [features]
    custom = graph.to_bytes()
    logits = []
    for name, content in ("custom", custom), ("folded", fold_birdnet(custom, [2, 0])):
        (tmp_path / name).write_bytes(content)
        logits.append(Network(tmp_path / name, FRONT_END.shape)(SONG[:144_000]))
    assert logits[1] == pytest.approx(logits[0][:, [2, 0]], abs=0.1)


def test_a_model_that_only_looks_like_birdnet_is_not_folded():
    graph = Graph(birdnet_model().read_bytes())
    power = graph.operators("POW")[0]
    power.inputs = [graph.arithmetic("MUL", power.inputs[0], graph.constant(4.0)), power.inputs[1]]
    assert fold_birdnet(graph.to_bytes(), ROWS) is None


def test_another_network_is_not_folded():
    assert fold_birdnet(dense_network(np.ones((2, 144_000)), np.zeros(2)), [0]) is None
