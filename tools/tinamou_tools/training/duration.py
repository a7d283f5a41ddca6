"""How long a training will take, and how many steps there is time for."""

import math
from dataclasses import dataclass

from tinamou.errors import UsageError
from tinamou_tools.training.recipe import Recipe

FEWEST_STEPS = 100  # a tenth of the default
_FEWEST_EPOCHS = 4


@dataclass(frozen=True)
class TrainingCosts:
    """Seconds on this machine, as busy as it is now. `fixed_s` is the part that no schedule shortens."""

    step_s: float
    epoch_end_s: float
    fixed_s: float

    def minutes(self, recipe: Recipe, steps: int) -> float:
        network_s = steps * self.step_s + epochs_for(recipe, steps) * self.epoch_end_s
        return (self.fixed_s + (recipe.folds + 1) * network_s) / 60


def epochs_for(recipe: Recipe, steps: int) -> int:
    """A shorter training has fewer epochs too, because each may end by scoring all the recordings."""
    return max(round(recipe.epochs * steps / recipe.steps), min(recipe.epochs, _FEWEST_EPOCHS))


def steps_within(minutes: float, recipe: Recipe, costs: TrainingCosts) -> int:
    """Return the most steps for each network, up to the recipe's, that end the whole training in time."""
    fewest = min(FEWEST_STEPS, recipe.steps)
    for steps in range(recipe.steps, fewest - 1, -1):
        if costs.minutes(recipe, steps) <= minutes:
            return steps
    least, whole = (math.ceil(costs.minutes(recipe, steps)) for steps in (fewest, recipe.steps))
    raise UsageError(
        f"{minutes:g} minute(s) are too few to train a network from nothing. On this machine, as busy as it "
        f"is now, {fewest} steps take about {least} minutes, and the recipe's {recipe.steps} take about "
        f"{whole}. Give more --minutes, or train a head with --base, which is far quicker."
    )
