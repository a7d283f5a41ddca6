"""From a recipe and a data set to a plan that fixes every choice: classes, band, outputs and folds."""

import difflib
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from tinamou.audio.segments import SEGMENT_S
from tinamou.errors import TinamouError, UsageError
from tinamou.model.bundle import Pooling
from tinamou.model.frontends import Mel, Mfcc
from tinamou.recordings.decoder import read_header
from tinamou_tools.labels.classes import ClassEntry, default_kind
from tinamou_tools.labels.model import IGNORED, LabelledRecording
from tinamou_tools.labels.splits import assign_folds
from tinamou_tools.training.catalogue import (
    DEEP_MIL,
    averages_time,
    canonical_name,
    default_bands,
    default_pooling,
)
from tinamou_tools.training.recipe import FrontEndRecipe, Recipe

NEVER_HELD_OUT = -1
_DEFAULT_BAND_HZ = 200, 12_000  # holds nearly every bird


@dataclass(frozen=True)
class TrainingPlan:
    """The first of `outputs` are the classes. `folds` has an entry for each recording.

    It is `weak` if some target's label has no times, or the architecture is made for such labels.
    """

    recipe: Recipe
    front_end: Mel | Mfcc
    weak: bool
    classes: tuple[ClassEntry, ...]
    outputs: tuple[str, ...]
    recordings: tuple[LabelledRecording, ...]
    folds: tuple[int, ...]

    @property
    def pooling(self) -> Pooling:
        assert self.recipe.pooling
        return self.recipe.pooling

    @property
    def targets(self) -> set[str]:
        return {entry.name for entry in self.classes if entry.kind == "target"}

    @property
    def field_recordings(self) -> list[LabelledRecording]:
        """All recordings but those from a folder that is named for a target, as a sound library's are."""
        pairs = zip(self.recordings, with_non_targets_timed(self.recordings, self.targets), strict=True)
        return [recording for recording, adjusted in pairs if adjusted.timed or not recording.from_folder]

    @property
    def evaluation_recordings(self) -> Sequence[LabelledRecording]:
        """The recordings that the report scores: those from the field if they hold a target, else all."""
        field = self.field_recordings
        return field if self.targets & {event.label for r in field for event in r.events} else self.recordings

    def held_out(self, fold: int) -> list[LabelledRecording]:
        scored = set(self.evaluation_recordings)
        return [r for r, own in zip(self.recordings, self.folds, strict=True) if own == fold and r in scored]


def plan_training(
    recordings: Sequence[LabelledRecording],
    recipe: Recipe,
    classes: Sequence[ClassEntry] = (),
    seen_groups: frozenset[str] = frozenset(),
) -> TrainingPlan:
    """`seen_groups` were learnt by the network that training starts from, so they can test nothing."""
    labels = sorted({event.label for recording in recordings for event in recording.events} - {IGNORED})
    classes = tuple(classes or (ClassEntry(name, default_kind(name)) for name in recipe.classes or labels))
    names = [entry.name for entry in classes]
    _refuse_unlabelled(names, labels)
    targets = {entry.name for entry in classes if entry.kind == "target"}
    with_targets = [r for r in recordings if any(event.label in targets for event in r.events)]
    default = (
        "lean-mil" if with_targets and not any(recording.timed for recording in with_targets) else "lean"
    )
    untimed_s = [
        r.duration_s
        for r in with_non_targets_timed(recordings, targets)
        if not r.timed and any(event.label in names for event in r.events)
    ]
    architecture = canonical_name(default if recipe.architecture.lower() == "auto" else recipe.architecture)
    others = [n for n in labels if n not in names and recipe.learn_other_labels and architecture != DEEP_MIL]
    if architecture == DEEP_MIL and all(recording.from_folder for recording in recordings):
        raise UsageError(
            "deep-mil learns from recordings as they are, and from folders of classes alone it would take "
            "silence for a call. Add checked recordings with no calls, or use lean-mil."
        )
    front_end = _front_end(recipe.front_end, architecture, recordings, names)
    unseen = [recording for recording in recordings if recording.group not in seen_groups]
    groups = len({recording.group for recording in unseen})
    if seen_groups and groups < 2:
        raise TinamouError(
            f"{groups} of these groups are new to the starting model, and its thresholds need two that are. "
            "Add checked recordings from other sites or days, or train without --start-from."
        )
    # A label without times is true only of the whole, and an average over time holds only for its length.
    scene_s = SEGMENT_S if averages_time(architecture) else min(SEGMENT_S, max([recipe.scene_s, *untimed_s]))
    count = max(2, min(recipe.folds, groups))
    bags = sum(math.ceil(r.duration_s / SEGMENT_S - 0.05) if r.timed else 1 for r in recordings)
    bag_steps = max(recipe.epochs, round(recipe.epochs * bags * (1 - 1 / count) / recipe.batch))
    chosen_front_end = {field: getattr(front_end, field, None) for field in FrontEndRecipe.__struct_fields__}
    recipe = msgspec.structs.replace(
        recipe,
        architecture=architecture,
        front_end=FrontEndRecipe(**chosen_front_end),
        pooling=recipe.pooling or default_pooling(architecture),
        classes=tuple(names),
        folds=count,
        steps=bag_steps if architecture == DEEP_MIL else recipe.steps,
        scene_s=scene_s,
        segment_loss=max(recipe.segment_loss, 1 if untimed_s else 0),  # such labels teach nothing else
        region=recipe.region if set(recipe.classes) <= set(names) else None,  # it is for the recipe's classes
    )
    assigned = iter(assign_folds(unseen, recipe.folds, names, seed=0))  # the same folds for every seed
    folds = tuple(NEVER_HELD_OUT if r.group in seen_groups else next(assigned) for r in recordings)
    weak = bool(untimed_s) or architecture.endswith("-mil")
    return TrainingPlan(recipe, front_end, weak, classes, (*names, *others), tuple(recordings), folds)


def with_non_targets_timed(
    recordings: Sequence[LabelledRecording], targets: Collection[str]
) -> list[LabelledRecording]:
    """Assume that a recording filed under rain, or another non-target, is full of it and has no target."""
    return [
        replace(recording, timed=True)
        if recording.from_folder and not any(event.label in targets for event in recording.events)
        else recording
        for recording in recordings
    ]


def _refuse_unlabelled(names: Sequence[str], labels: Sequence[str]) -> None:
    if not names:
        raise TinamouError("The labels hold no event. 'tinamou-tools inspect' shows what was read.")
    if len(set(names)) < len(names):
        raise UsageError("The recipe lists a class twice. Keep one.")
    if missing := [name for name in names if name not in labels]:
        near = difflib.get_close_matches(missing[0], labels, n=1)
        raise TinamouError(
            f"No training events for: {', '.join(missing)}.\nLabel some, or leave these classes out."
            + (f" The nearest label to '{missing[0]}' is '{near[0]}'." if near else "")
        )


def _front_end(
    band: FrontEndRecipe, architecture: str, recordings: Sequence[LabelledRecording], names: Sequence[str]
) -> Mel | Mfcc:
    if architecture == DEEP_MIL:
        if msgspec.structs.replace(band, coefficients=None) != FrontEndRecipe():
            raise UsageError(
                "deep-mil hears MFCCs of the whole spectrum. Set only coefficients in front_end."
            )
        return Mfcc(coefficients=band.coefficients or Mfcc().coefficients)
    if band.coefficients:
        raise UsageError(f"Only deep-mil has coefficients. Take them out of the recipe for {architecture}.")
    low_hz, high_hz = _labelled_band(recordings, names)
    low_hz = low_hz if band.low_hz is None else band.low_hz
    high_hz = high_hz if band.high_hz is None else band.high_hz
    if high_hz - low_hz < 200:
        raise UsageError(
            f"The band {low_hz:g} to {high_hz:g} Hz is too narrow. Widen front_end in the recipe."
        )
    # The short transform costs half as much, but only the long one can resolve low voices.
    fft_size = band.fft_size or (1024 if high_hz > 6000 and default_bands(architecture) < 128 else 2048)
    return Mel(
        low_hz=low_hz,
        high_hz=high_hz,
        bands=band.bands or default_bands(architecture),
        fft_size=fft_size,
        average=band.average or "log",
        taper=band.taper,
        scale=band.scale,
    )


def _labelled_band(recordings: Sequence[LabelledRecording], names: Sequence[str]) -> tuple[float, float]:
    """Return a band around every class's usual range, up to half the highest sample rate at most."""
    ranges: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
    top_hz = 0
    for recording in recordings:
        top_hz = max(top_hz, min(read_header(recording.path).rate_hz // 2, 24_000))
        for event in recording.events:
            if event.label in ranges and event.high_hz:
                ranges[event.label].append((event.low_hz or 0, event.high_hz))
    lows, highs = [], []
    for boxes in ranges.values():
        lows.append(np.percentile(boxes, 5, axis=0)[0] * 0.6 if boxes else _DEFAULT_BAND_HZ[0])
        highs.append(np.percentile(boxes, 95, axis=0)[1] * 1.3 + 500 if boxes else _DEFAULT_BAND_HZ[1])
    return max(50, round(min(lows) / 50) * 50), min(top_hz, round(max(highs) / 100) * 100)
