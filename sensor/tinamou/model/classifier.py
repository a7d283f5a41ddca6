"""The one classifier: front end, network, pooling over time, calibration."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tinamou.audio.segments import RATE_HZ, SEGMENT_S, Floats
from tinamou.errors import SettingsError
from tinamou.model.bundle import MANIFEST_FILE, Bundle, BundleError, ModelClass, Pooling, load_bundle
from tinamou.model.frontends import FrontEnd, Input
from tinamou.model.network import Network, logit


@dataclass(frozen=True)
class StepLogits:
    """A segment at the network's own time resolution. Times are (steps,), from the segment's start."""

    start_s: NDArray[np.float64]
    end_s: NDArray[np.float64]
    step_s: float
    logits: Floats  # (steps, outputs)


def run_network(network: Callable[[Floats], Floats], inputs: Iterable[Input]) -> StepLogits:
    """Run the network on each input, and keep the steps that cover real sound and not only padding."""
    starts, ends, logits = [], [], []
    for one in inputs:
        output = network(one.values)
        step_s = one.span_s / len(output)
        offsets = np.arange(len(output)) * step_s
        offsets = offsets[offsets < one.length_s - 1e-9]
        starts.append(one.start_s + offsets)
        ends.append(one.start_s + np.minimum(offsets + step_s, one.length_s))
        logits.append(output[: len(offsets)])
    return StepLogits(np.concatenate(starts), np.concatenate(ends), step_s, np.concatenate(logits))


def pool(steps: StepLogits, pooling: Pooling) -> Floats:
    """One logit per output."""
    if pooling.kind == "mean":
        return logit(sigmoid(steps.logits).mean(axis=0, dtype=np.float64))
    if pooling.kind == "softmax":
        odds = np.exp(steps.logits - steps.logits.max(axis=0))
        return np.asarray((steps.logits * odds).sum(axis=0) / odds.sum(axis=0))
    count = max(1, round(pooling.top_s / steps.step_s))
    best = steps.logits.max(axis=0, keepdims=True) if count == 1 else np.sort(steps.logits, axis=0)[-count:]
    return np.asarray(best.mean(axis=0))


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.clip(logits, -80, 80))), np.float32)


def self_test_logits(network: Network, front_end: FrontEnd, pooling: Pooling) -> Floats:
    return pool(run_network(network, front_end.inputs(self_test_sound())), pooling)


def self_test_sound() -> Floats:
    """A fixed segment of rising whistles in noise. Stored bundles rely on every sample."""
    random = np.random.RandomState(1)  # the generator that never changes
    sound = np.empty((SEGMENT_S, RATE_HZ), np.float32)
    time_s = np.arange(RATE_HZ // 2) / RATE_HZ
    for index, second in enumerate(sound):
        second[:] = 0.01 * (random.random_sample(RATE_HZ) - 0.5)
        start_hz = 300 * 1.4**index
        second[: len(time_s)] += 0.05 * np.sin(2 * np.pi * start_hz * (time_s + time_s**2 / 2))
    return sound.ravel()


class Classifier:
    """Scores segments with one bundle, after checking the bundle's self-test."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        manifest = bundle.manifest
        self.classes = manifest.classes
        self.network = Network(bundle.network_path, manifest.front_end.shape, manifest.outputs)
        self._outputs = [entry.output for entry in self.classes]
        self._slopes = np.array([entry.slope for entry in self.classes], np.float32)
        self._offsets = np.array([entry.offset for entry in self.classes], np.float32)

        test = manifest.self_test
        if max(*self._outputs, *test.outputs) >= self.network.outputs:
            raise BundleError(
                f"{bundle.folder / MANIFEST_FILE} names an output past the network's {self.network.outputs}. "
                "Copy the whole bundle again."
            )
        logits = self_test_logits(self.network, manifest.front_end, manifest.pooling)[list(test.outputs)]
        if not np.all(np.abs(logits - test.logits) <= test.tolerance):
            raise BundleError(
                f"{bundle.folder} fails its self-test, so its scores would be wrong. "
                f"Undo any edit to the front end or pooling in {MANIFEST_FILE}, or copy the bundle again."
            )

    def steps(self, samples: Floats) -> StepLogits:
        return run_network(self.network, self.bundle.manifest.front_end.inputs(samples))

    def embed(self, samples: Floats) -> tuple[StepLogits, Floats]:
        """A segment's steps, and from the same pass their embeddings, of shape (steps, features)."""
        if not self.network.features:
            raise BundleError(f"{self.bundle.folder} gives no embeddings. Use a bundle from import-birdnet.")
        inputs = self.bundle.manifest.front_end.inputs(samples)
        both = run_network(lambda values: np.hstack(self.network.embed(values)), inputs)
        logits, embeddings = np.hsplit(both.logits, [self.network.outputs])
        return replace(both, logits=logits), embeddings

    def score(self, samples: Floats) -> Floats:
        """A segment's score for each class, from 0 to 1."""
        return self.score_steps(self.steps(samples))

    def score_steps(self, steps: StepLogits) -> Floats:
        return self.calibrate(pool(steps, self.bundle.manifest.pooling))

    def calibrate(self, logits: Floats) -> Floats:
        """Logits (..., outputs) to scores (..., classes). It serves single steps as well as pooled ones."""
        return sigmoid(logits[..., self._outputs] * self._slopes + self._offsets)


class Ensemble:
    """Several bundles on the same segment. Its classes are theirs, in order."""

    def __init__(self, bundles: Sequence[Bundle]) -> None:
        owners: dict[str, Bundle] = {}
        for bundle in bundles:
            for entry in bundle.manifest.classes:
                if (owner := owners.setdefault(entry.name, bundle)) is not bundle:
                    raise SettingsError(
                        f"{owner.folder} and {bundle.folder} both score '{entry.name}'. "
                        f"Delete that class from the {MANIFEST_FILE} of one of them."
                    )
        self.manifests = [bundle.manifest for bundle in bundles]
        self.members = tuple(Classifier(bundle) for bundle in bundles)
        self.classes: tuple[ModelClass, ...] = tuple(c for member in self.members for c in member.classes)

    def score(self, samples: Floats) -> Floats:
        return np.concatenate([member.score(samples) for member in self.members])


def load_ensemble(names: Iterable[str | Path], relative_to: Path = Path()) -> Ensemble:
    return Ensemble([load_bundle(name, relative_to) for name in names])
