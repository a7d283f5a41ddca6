"""One plan's networks: each fitted on all folds but one, converted, and tried on the fold left out."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import msgspec
import numpy as np

from tinamou.model.bundle import Bundle, ModelClass
from tinamou.model.classifier import pool, run_network
from tinamou.model.frontends import FRAMES, Mel, Mfcc
from tinamou.model.network import Network
from tinamou_tools.bundles.packing import write_bundle
from tinamou_tools.labels.model import LabelledRecording
from tinamou_tools.training.architectures import Model, build_network, load_weights
from tinamou_tools.training.batches.bags import BagBatches, MfccCache
from tinamou_tools.training.batches.scenes import SceneBatches
from tinamou_tools.training.batches.segments import TrainingSegment, bag_labels, bags_of
from tinamou_tools.training.batches.spectra import SpectrumCache
from tinamou_tools.training.checkpoint import Checkpoint
from tinamou_tools.training.conversion import to_tflite
from tinamou_tools.training.fitting import BatchSource, FitState, fit
from tinamou_tools.training.plan import TrainingPlan, with_non_targets_timed
from tinamou_tools.training.provenance import evaluation_recordings
from tinamou_tools.training.recipe import Recipe
from tinamou_tools.training.validation import EpochValidator

_BACKGROUND_DRAWS = 3


@dataclass(frozen=True)
class FittedNetwork:
    """A network, the lessons that it was allowed to see, and how its training went."""

    model: Model
    lessons: BatchSource
    course: FitState


def cache_features(
    recordings: Sequence[LabelledRecording], front_end: Mel | Mfcc, path: Path
) -> SpectrumCache | MfccCache:
    return (
        SpectrumCache(recordings, front_end, path)
        if isinstance(front_end, Mel)
        else MfccCache(recordings, front_end, path)
    )


def make_batch_source(
    model: Model,
    store: SpectrumCache | MfccCache,
    pieces: Sequence[TrainingSegment],
    outputs: Sequence[str],
    recipe: Recipe,
) -> BatchSource:
    if isinstance(store, SpectrumCache):
        return SceneBatches(model, store, pieces, outputs, recipe)
    return BagBatches(model, store, pieces, outputs, recipe)


class Trainer:
    """It keeps its state under `work`, in a folder named for the plan, so that only the same plan resumes."""

    def __init__(self, plan: TrainingPlan, work: Path, start: Checkpoint | None = None) -> None:
        self.plan, self._start = plan, start
        self.folder = plan_folder(plan, work, start)
        self.folder.mkdir(parents=True, exist_ok=True)
        recordings = with_non_targets_timed(plan.recordings, plan.targets)
        self._store = cache_features(recordings, plan.front_end, self.folder / "spectra")

    def held_out(self, fold: int) -> list[LabelledRecording]:
        """The fold's recordings that a network may be judged on."""
        plan, judges = self.plan, set(evaluation_recordings(self.plan))
        return [r for r, own in zip(plan.recordings, plan.folds, strict=True) if own == fold and r in judges]

    def fit(
        self,
        fold: int | None,
        title: str,
        budget_s: float | None = None,
        steps: int | None = None,
        until: float = 1,
        validate: bool = True,
    ) -> FittedNetwork:
        """On everything outside `fold`. Backgrounds and quantisation samples come from there alone too.

        With weak labels a network soon learns its recordings by heart, so `fold` also picks the epoch,
        unless it is to be an untouched test.
        """
        plan = self.plan
        recipe = msgspec.structs.replace(plan.recipe, steps=steps or plan.recipe.steps)
        keras.utils.set_random_seed(recipe.seed)
        model = build_network(recipe.architecture, len(plan.outputs), plan.front_end.shape[1], recipe.width)
        if self._start:
            load_weights(model, plan.outputs, self._start)
        own, held_out = self._split(fold)
        lessons = make_batch_source(model, self._store, own, plan.outputs, recipe)
        validation = None
        if validate and plan.weak and held_out:
            validation = EpochValidator(self._store, own, held_out, recipe.classes, plan.pooling)
        state = self.folder / f"{fold}.npz"
        course = fit(
            model,
            lessons,
            recipe,
            state,
            title,
            budget_s=budget_s,
            validation=validation,
            until=until,
            averaged=validate and plan.weak and isinstance(self._store, SpectrumCache),
        )
        return FittedNetwork(model, lessons, course)

    def write(
        self,
        fitted: FittedNetwork,
        folder: Path,
        classes: Sequence[ModelClass] = (),
        provenance: Mapping[str, str] | None = None,
        *,
        int8: bool = True,
    ) -> Bundle:
        """Without `classes` the bundle is not calibrated."""
        plan = self.plan
        samples = fitted.lessons.samples() if int8 else ()
        raw = [ModelClass(name=c.name, output=column, kind=c.kind) for column, c in enumerate(plan.classes)]
        return write_bundle(
            folder,
            to_tflite(fitted.model, len(plan.classes), samples),
            front_end=plan.front_end,
            pooling=plan.pooling,
            classes=classes or raw,
            region=plan.recipe.region,
            provenance=provenance or {},
        )

    def try_out(self, bundle: Bundle, fold: int) -> np.ndarray:
        """(rows, 3, classes): pooled logit, truth and weight, on whole segments of the fold's sound."""
        plan, rng = self.plan, np.random.default_rng(fold)
        names = plan.recipe.classes
        network = Network(bundle.network_path, plan.front_end.shape)
        own, held_out = self._split(fold)
        backgrounds = [piece for piece in held_out if not piece.spans]
        # A network that never met a class says nothing about the final network's scores for it.
        taught = np.isin(names, list({span.label for piece in own for span in piece.spans}))

        def pooled(piece: TrainingSegment) -> np.ndarray:
            parts = [piece]
            while backgrounds and sum(part.frames for part in parts) < FRAMES:
                parts.append(backgrounds[int(rng.integers(len(backgrounds)))])
            return pool(run_network(network, self._store.inputs(parts)), plan.pooling)

        rows = []
        # A sound library's recordings are louder and cleaner than the field, and would mislead a threshold.
        for bag in bags_of(piece for piece in held_out if piece.complete):
            truth, known = bag_labels(bag, names)
            draws = _BACKGROUND_DRAWS if backgrounds and bag[0].frames < FRAMES else 1
            for _ in range(draws):
                rows.append(
                    [np.max([pooled(piece) for piece in bag], axis=0), truth, (taught & known) / draws]
                )
        return np.array(rows, np.float64).reshape(-1, 3, len(names))

    def close(self) -> None:
        """Free the disk that the spectra take. They are quick to make again."""
        (self.folder / "spectra").unlink()

    def _split(self, fold: int | None) -> tuple[list[TrainingSegment], list[TrainingSegment]]:
        pieces, folds = self._store.pieces, self.plan.folds
        own = [piece for piece in pieces if folds[piece.recording] != fold]
        return own, [piece for piece in pieces if folds[piece.recording] == fold]


def plan_folder(plan: TrainingPlan, work: Path, start: Checkpoint | None = None) -> Path:
    files = [(r.path.stat().st_size, r.path.stat().st_mtime_ns) for r in plan.recordings]
    described = [plan, files, start and start.bundle.manifest.sha256]
    digest = hashlib.sha256(msgspec.json.encode(described, enc_hook=lambda path: str(path.resolve())))
    return work / f"{plan.recipe.architecture}-{digest.hexdigest()[:12]}"
