"""Fitting one network: the schedule, the choice of epoch, and a state on disk to resume from."""

import math
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from tinamou.audio.segments import Floats
from tinamou.errors import TinamouError
from tinamou.progress import progress
from tinamou_tools.training.architectures import Model, Tensor
from tinamou_tools.training.recipe import Recipe
from tinamou_tools.training.validation import EpochMetrics, EpochValidator, best_epoch

_SAVE_EVERY_S = 20
_WARM_UP = 0.05
_MEMORY = 0.15  # the share of a training that the averaged weights remember


class BatchSource(Protocol):
    def batch(self, step: int) -> tuple[Floats, ...]:
        """The network's inputs, then the labels that `loss` takes."""

    def loss(self, logits: Tensor, *labels: Tensor) -> Tensor: ...

    def on_epoch_end(self) -> None:
        """Called after each epoch."""

    def samples(self) -> list[Floats]:
        """Inputs to quantise on."""


@dataclass
class FitState:
    """How far a training has come. `done` runs from 0 to 1, and `kept` holds the best epoch's weights."""

    steps: int = 0
    done: float = 0
    epochs: list[EpochMetrics] = field(default_factory=list)
    kept: list[Floats] = field(default_factory=list)
    average: list[Floats] = field(default_factory=list)


def fit(
    model: Model,
    lessons: BatchSource,
    recipe: Recipe,
    state: Path,
    title: str,
    *,
    budget_s: float | None = None,
    validation: EpochValidator | None = None,
    until: float = 1,
    averaged: bool = False,
) -> FitState:
    """Train to the recipe's last step or the budget's end, or only `until` that share of the way.

    The schedule follows whichever is further along, so a training that the budget cuts short still settles.
    With `validation`, the network ends as it was after its best epoch. If `averaged`, what is validated
    and kept is a running average of the weights, which swings less.
    """
    optimiser = keras.optimizers.AdamW(recipe.learning_rate, weight_decay=recipe.weight_decay)
    optimiser.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    optimiser.build(model.trainable_variables)
    variables = [*model.variables, *optimiser.variables]
    course = _restore(state, variables)
    if 1 / recipe.epochs <= course.done < until:
        lessons.on_epoch_end()

    train_step = _train_step(model, optimiser, lessons)
    started = saved = time.monotonic()
    resumed_at = course.done
    with progress(title, until) as advance:
        advance(course.done)
        while course.done < until:
            optimiser.learning_rate.assign(learning_rate(recipe, course.steps, course.done))
            if not math.isfinite(train_step(*lessons.batch(course.steps))):
                raise TinamouError("Training diverged. Lower learning_rate in the recipe.")
            course.steps, now, before = course.steps + 1, time.monotonic(), course.done
            by_time = 0 if budget_s is None else resumed_at + (1 - resumed_at) * (now - started) / budget_s
            course.done = min(1, max(before, course.steps / recipe.steps, by_time))
            advance(course.done - before)
            if (epoch := int(course.done * recipe.epochs)) > int(before * recipe.epochs):
                lessons.on_epoch_end()
                _end_epoch(
                    model, course, epoch, validation, math.exp(-1 / recipe.epochs / _MEMORY) * averaged
                )
            if course.done >= until or now - saved > _SAVE_EVERY_S:
                _save(state, variables, course)
                saved = now
    if best := course.kept or course.average:
        model.set_weights(best)
    return course


def _end_epoch(
    model: Model, course: FitState, epoch: int, validation: EpochValidator | None, decay: float
) -> None:
    weights = model.get_weights()
    if decay:
        before = course.average or weights
        course.average = [decay * old + (1 - decay) * new for old, new in zip(before, weights, strict=True)]
    if validation:
        model.set_weights(course.average or weights)
        course.epochs.append(validation(model, epoch))
        if best_epoch(course.epochs).number == epoch:
            course.kept = course.average or weights
        model.set_weights(weights)


def learning_rate(recipe: Recipe, step: int, done: float) -> float:
    if recipe.schedule == "inverse":
        return recipe.learning_rate / (1 + 0.001 * step)
    if recipe.schedule == "stairs":
        return recipe.learning_rate * 0.96 ** int(done * recipe.epochs / 25)
    return recipe.learning_rate * min(1, 0.1 + done / _WARM_UP) * (1 + math.cos(math.pi * done)) / 2


def _train_step(model: Model, optimiser: Any, lessons: BatchSource) -> Callable[..., float]:
    def train_step(values: Tensor, *labels: Tensor) -> Tensor:
        with tf.GradientTape() as tape:
            value = lessons.loss(model(values, training=True)[:, :, 0], *labels)
        optimiser.apply(tape.gradient(value, model.trainable_variables), model.trainable_variables)
        return value

    traced = tf.function(train_step, autograph=False, reduce_retracing=True)  # bags differ in length
    return lambda *batch: float(traced(*batch))


def _save(path: Path, variables: list[Any], course: FitState) -> None:
    draft = path.with_suffix(".part.npz")
    arrays = [*(variable.numpy() for variable in variables), *course.kept, *course.average]
    place = [course.steps, course.done, len(variables) + len(course.kept)]
    np.savez(draft, *arrays, place=place, epochs=list(map(astuple, course.epochs)))
    draft.replace(path)


def _restore(path: Path, variables: list[Any]) -> FitState:
    if not path.exists():
        return FitState()
    with np.load(path) as state:
        arrays = [state[f"arr_{index}"] for index in range(len(state) - 2)]
        for variable, array in zip(variables, arrays, strict=False):
            variable.assign(array)
        epochs = [EpochMetrics(int(number), *figures) for number, *figures in state["epochs"].tolist()]
        steps, done, end = state["place"].tolist()
        return FitState(int(steps), done, epochs, arrays[len(variables) : int(end)], arrays[int(end) :])
