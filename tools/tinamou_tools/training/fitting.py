"""Fitting one network: the schedule, the choice of epoch, and a state on disk to resume from."""

import math
import time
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
_WARM_UP_SHARE = 0.05
_AVERAGING_SHARE = 0.15  # the time constant of the weights' running average, as a share of the training


class BatchSource(Protocol):
    """What a network learns from. A batch depends on its step, so a resumed run gets the same batches."""

    def batch(self, step: int) -> tuple[Floats, ...]:
        """Return the network's inputs, then the labels that `loss` takes."""

    def loss(self, logits: Tensor, *labels: Tensor) -> Tensor: ...

    def on_epoch_end(self) -> None:
        """Update whatever depends on the network's current weights."""

    def samples(self) -> list[Floats]:
        """Return typical inputs, from which the converter finds the ranges of the int8 network."""


@dataclass
class FitState:
    """How far a training has come. `done` is the share of it that is finished, from 0 to 1.

    `step_ends_s` has the clock's reading after each step of this run, and is not saved.
    """

    steps: int = 0
    done: float = 0
    epochs: list[EpochMetrics] = field(default_factory=list)
    best_weights: list[Floats] = field(default_factory=list)
    mean_weights: list[Floats] = field(default_factory=list)
    step_ends_s: list[float] = field(default_factory=list)


def fit(
    model: Model,
    batches: BatchSource,
    recipe: Recipe,
    state_path: Path,
    title: str,
    budget_s: float | None = None,
    validator: EpochValidator | None = None,
    until: float = 1,
    averaged: bool = False,
    optimiser_type: Any = keras.optimizers.AdamW,
) -> FitState:
    """Train to the recipe's last step or the budget's end, or only `until` that share of the way.

    The schedule follows whichever is further along, so a training that the budget cuts short still ends
    at a low learning rate. With a `validator`, the network ends with the weights of its best epoch. If
    `averaged`, a running average of the weights is validated and kept, because it varies less.
    """
    optimiser = optimiser_type(recipe.learning_rate, weight_decay=recipe.weight_decay)
    optimiser.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    optimiser.build(model.trainable_variables)
    variables = [*model.variables, *optimiser.variables]
    state = _restore(state_path, variables)
    if 1 / recipe.epochs <= state.done < until:
        batches.on_epoch_end()

    def gradient_step(values: Tensor, *labels: Tensor) -> Tensor:
        with tf.GradientTape() as tape:
            loss = batches.loss(model(values, training=True)[:, :, 0], *labels)
        optimiser.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    train_step = tf.function(gradient_step, autograph=False, reduce_retracing=True)  # bags differ in length
    started = saved = time.monotonic()
    resumed_at = state.done
    decay = math.exp(-1 / recipe.epochs / _AVERAGING_SHARE) if averaged else 0
    with progress(title, until) as advance:
        advance(state.done)
        while state.done < until:
            optimiser.learning_rate.assign(learning_rate(recipe, state.steps, state.done))
            if not math.isfinite(float(train_step(*batches.batch(state.steps)))):
                raise TinamouError("Training diverged. Lower learning_rate in the recipe.")
            state.steps, now, before = state.steps + 1, time.monotonic(), state.done
            state.step_ends_s.append(now)
            by_time = 0 if budget_s is None else resumed_at + (1 - resumed_at) * (now - started) / budget_s
            state.done = min(1, max(before, state.steps / recipe.steps, by_time))
            advance(state.done - before)
            if (epoch := int(state.done * recipe.epochs)) > int(before * recipe.epochs):
                batches.on_epoch_end()
                _end_epoch(model, state, epoch, validator, decay)
            if state.done >= until or now - saved > _SAVE_EVERY_S:
                _save(state_path, variables, state)
                saved = now
    if best := state.best_weights or state.mean_weights:
        model.set_weights(best)
    return state


def _end_epoch(
    model: Model, state: FitState, epoch: int, validator: EpochValidator | None, decay: float
) -> None:
    weights = model.get_weights()
    if decay:
        pairs = zip(state.mean_weights or weights, weights, strict=True)
        state.mean_weights = [decay * old + (1 - decay) * new for old, new in pairs]
    if validator:
        model.set_weights(state.mean_weights or weights)
        state.epochs.append(validator(model, epoch))
        if best_epoch(state.epochs).number == epoch:
            state.best_weights = state.mean_weights or weights
        model.set_weights(weights)


def learning_rate(recipe: Recipe, step: int, done: float) -> float:
    if recipe.schedule == "inverse":
        return recipe.learning_rate / (1 + 0.001 * step)
    if recipe.schedule == "stairs":
        return recipe.learning_rate * 0.96 ** int(done * recipe.epochs / 25)
    return recipe.learning_rate * min(1, 0.1 + done / _WARM_UP_SHARE) * (1 + math.cos(math.pi * done)) / 2


def _save(path: Path, variables: list[Any], state: FitState) -> None:
    partial = path.with_suffix(".part.npz")
    arrays = [*(variable.numpy() for variable in variables), *state.best_weights, *state.mean_weights]
    counts = [state.steps, state.done, len(variables) + len(state.best_weights)]
    np.savez(partial, *arrays, place=counts, epochs=list(map(astuple, state.epochs)))
    partial.replace(path)


def _restore(path: Path, variables: list[Any]) -> FitState:
    if not path.exists():
        return FitState()
    with np.load(path) as saved:
        arrays = [saved[f"arr_{index}"] for index in range(len(saved) - 2)]
        for variable, array in zip(variables, arrays, strict=False):
            variable.assign(array)
        epochs = [EpochMetrics(int(number), *figures) for number, *figures in saved["epochs"].tolist()]
        steps, done, end = saved["place"].tolist()
        return FitState(int(steps), done, epochs, arrays[len(variables) : int(end)], arrays[int(end) :])
