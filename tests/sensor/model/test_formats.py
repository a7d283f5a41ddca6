"""What format 2 adds to a bundle, and that format 1 still opens."""

from pathlib import Path

import numpy as np
import pytest

from rigs.whistles import LOW_HZ, dense_network, sound, whistle_bundle
from tinamou.model.bundle import BundleError, ModelClass, Outputs, Pooling, load_bundle
from tinamou.model.classifier import Classifier, sigmoid
from tinamou.model.frontends import Waveform
from tinamou_tools.bundles.graph import Graph
from tinamou_tools.bundles.packing import write_bundle

RELEASED = Path(__file__).parents[2] / "fixtures/release-1/bundles"
FRONT_END = Waveform(length_s=1, rate_hz=8000)
WEIGHTS = np.random.default_rng(0).normal(size=(2, 8000))


def write(folder, graph, outputs, **more):
    classes = [ModelClass(name="first", output=0), ModelClass(name="second", output=1)]
    described = {"front_end": FRONT_END, "pooling": Pooling(top_s=0), "classes": classes, "provenance": {}}
    return write_bundle(folder, graph.to_bytes(), outputs=outputs, **described, **more)


def three_outputs():
    """Its outputs are the squared samples, the probabilities and the logits."""
    graph = Graph(dense_network(WEIGHTS, np.zeros(2)))
    (samples,), (logits,) = graph.inputs, graph.outputs
    graph.outputs = [
        graph.arithmetic("MUL", samples, samples),
        graph.add("LOGISTIC", [logits], (1, 2)),
        logits,
    ]
    return graph


@pytest.mark.parametrize(("name", "scores"), [("mel", [0.99341, 0.05172]), ("waveform", [0.99994, 0.05865])])
def test_a_bundle_of_the_first_release_gives_the_scores_that_it_gave(name, scores):
    classifier = Classifier(load_bundle(RELEASED / name))
    assert classifier.score(sound(10, (2, 3, LOW_HZ))) == pytest.approx(scores, abs=1e-4)


def test_a_bundle_of_the_first_release_keeps_its_details():
    manifest = load_bundle(RELEASED / "waveform").manifest
    assert (manifest.format, manifest.region.name, manifest.provenance["licence"]) == (1, "Jura", "CC0")
    assert (manifest.classes[0].common_name, manifest.classes[1].kind) == ("Low whistle", "interference")


def test_a_bundle_that_needs_nothing_new_is_written_as_the_first_release_wrote_it(tmp_path):
    folder = whistle_bundle(tmp_path / "mel", threshold=0.25).folder
    assert (folder / "model.yaml").read_text() == (RELEASED / "mel/model.yaml").read_text()


def test_makers_and_terms_read_back(tmp_path):
    manifest = write(tmp_path, three_outputs(), Outputs(scores=2), makers="Ann: Bo", terms="CC0").manifest
    assert (manifest.format, manifest.makers, manifest.terms) == (2, "Ann: Bo", "CC0")


def test_probabilities_come_out_as_they_went_in(tmp_path):
    classifier = Classifier(write(tmp_path, three_outputs(), Outputs(scores=1, probabilities=True)))
    (window,) = FRONT_END.inputs(sound(1))
    assert classifier.score(sound(1)) == pytest.approx(sigmoid(WEIGHTS @ window.values), abs=1e-4)
    assert np.isfinite(classifier.steps(sound(1) * 1e6).logits).all()


def test_only_digital_silence_excuses_a_probability_that_is_not_a_number(tmp_path):
    graph = three_outputs()
    graph.outputs = [graph.add("DIV", graph.outputs[2:] * 2, (1, 2))]
    network = Classifier(write(tmp_path, graph, Outputs(probabilities=True))).network
    samples = np.zeros(8000, np.float32)
    assert sigmoid(network(samples)).max() < 1e-6
    samples[0] = np.inf
    assert np.isnan(network(samples)).all()


def test_each_step_has_its_embedding(tmp_path):
    classifier = Classifier(write(tmp_path, three_outputs(), Outputs(scores=2, embeddings=0)))
    steps, embeddings = classifier.embed(sound(2.5))
    assert np.array_equal(steps.logits, classifier.steps(sound(2.5)).logits)
    assert np.allclose(embeddings, [one.values**2 for one in FRONT_END.inputs(sound(2.5))], atol=1e-12)


def test_a_bundle_without_embeddings_says_so(tmp_path):
    with pytest.raises(BundleError, match="gives no embeddings"):
        Classifier(whistle_bundle(tmp_path)).embed(sound(1))


def test_an_output_that_the_network_lacks_is_refused(tmp_path):
    with pytest.raises(BundleError, match="has 3 output tensors"):
        write(tmp_path, three_outputs(), Outputs(embeddings=3))


@pytest.mark.parametrize(("length_s", "rate_hz", "count"), [(3, 32_000, 4), (6, 24_000, 2)])
def test_a_waveform_at_another_rate_keeps_pitch_and_times(length_s, rate_hz, count):
    tone = np.sin(2 * np.pi * 1000 * np.arange(480_000) / 48_000).astype(np.float32)
    inputs = Waveform(length_s=length_s, rate_hz=rate_hz).inputs(tone)
    assert [one.start_s for one in inputs] == pytest.approx(np.linspace(0, 10 - length_s, count), abs=1e-4)
    assert {len(one.values) for one in inputs} == {length_s * rate_hz}
    assert np.abs(np.fft.rfft(inputs[1].values)).argmax() == 1000 * length_s


@pytest.mark.parametrize("count", [1, 48_000])
def test_a_short_sound_at_another_rate_keeps_its_length(count):
    (window,) = Waveform(rate_hz=8000).inputs(np.ones(count, np.float32))
    assert (window.values.shape, window.length_s) == ((24_000,), count / 48_000)
