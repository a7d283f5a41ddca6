"""A recipe: how labels become a bundle. The defaults stand here, with their reasons."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from tinamou import yamlfile
from tinamou.errors import UsageError
from tinamou.model.bundle import Pooling, Region
from tinamou_tools.training.catalogue import DEEP_MIL, canonical_name

RECIPES = Path(__file__).parent / "recipes"

Chance = Annotated[float, Meta(ge=0, le=1)]
Spread = Annotated[float, Meta(ge=0, le=0.3)]


class FrontEndRecipe(Struct, frozen=True, kw_only=True):
    """The front end's settings. Those left out come from the labels' frequency ranges."""

    low_hz: Annotated[float, Meta(ge=0, le=24_000)] | None = None
    high_hz: Annotated[float, Meta(ge=0, le=24_000)] | None = None
    bands: Literal[32, 64, 96, 128] | None = None  # the architecture's own number, if left out
    fft_size: Literal[640, 1024, 2048] | None = None
    average: Literal["log", "power"] | None = None
    taper: Annotated[float, Meta(ge=0.1, le=1)] | None = None
    scale: Annotated[float, Meta(gt=0)] | None = None
    coefficients: Literal[15, 30, 60, 120] | None = None  # deep-mil's MFCCs: its only setting, 60 if left out


class Augmentation(Struct, frozen=True, kw_only=True):
    """How training scenes vary. Every scene is also cut from a random place, which is the time shift."""

    frequency_shift: Spread = 0.06  # about a semitone, as individuals differ
    time_stretch: Spread = 0.15
    mixed_in: Annotated[float, Meta(ge=0, le=4)] = 1.5  # mean number of other segments' calls in a scene
    distance: Chance = 0.6  # a call is made louder or fainter, and may get an echo
    empty: Chance = 0.2  # scenes with no class: the front end amplifies them, and a sensor hears little else
    clutter: Chance = 0.35  # generated knocks, gusts, drones and voices
    decoys: Chance = 0.3  # what stands out in a segment with no class is mixed in
    bandwidth: Chance = 0.3  # the top of an empty scene's band is cut off, as by a recorder at a low rate


class Recipe(Struct, frozen=True, kw_only=True):
    architecture: str = "auto"  # lean-mil where no target's label has times, else lean
    width: Annotated[float, Meta(gt=0, le=4)] = 1  # multiplies the channels of the 2D layers
    front_end: FrontEndRecipe = FrontEndRecipe()
    pooling: Pooling | None = None  # the architecture's own, if left out
    classes: tuple[str, ...] = ()  # every label, if neither this nor --classes names them
    region: Region | None = None

    steps: Annotated[int, Meta(ge=1)] = 1000  # for each network; a few minutes on a laptop
    epochs: Annotated[int, Meta(ge=1, le=10_000)] = 20  # how often labels without times are reviewed
    batch: Annotated[int, Meta(ge=2, le=512)] = 16
    scene_s: Annotated[float, Meta(ge=1, le=10)] = 4  # short will do, as networks are convolutional in time
    schedule: Literal["cosine", "inverse", "stairs"] = "cosine"
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 0.004
    weight_decay: Annotated[float, Meta(ge=0, le=1)] = 0.05
    segment_loss: Annotated[float, Meta(ge=0)] = 0.2  # weight of the pooled score's loss, beside the steps'
    learn_other_labels: bool = True  # labels that are no class teach the network what is not one
    augmentation: Augmentation = Augmentation()
    seed: Annotated[int, Meta(ge=0, le=2**31)] = 0

    folds: Annotated[int, Meta(ge=2, le=50)] = 4  # each costs one more network
    precision: Annotated[float, Meta(gt=0, lt=1)] = 0.8  # the share of detections that should be right...
    calls_per_hour: Annotated[float, Meta(gt=0, lt=360)] = 10  # ...if so many segments hold the class


class _DeepMilRecipe(Recipe, frozen=True, kw_only=True):
    """The defaults for `deep-mil` are those of Castro et al. (2020). Its epochs set its steps."""

    epochs: Annotated[int, Meta(ge=1, le=10_000)] = 200
    batch: Annotated[int, Meta(ge=2, le=512)] = 50
    schedule: Literal["cosine", "inverse", "stairs"] = "stairs"
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 0.001
    weight_decay: Annotated[float, Meta(ge=0, le=1)] = 0


def load_recipe(name: Path | None, architecture: str | None = None, if_auto: str | None = None) -> Recipe:
    """A recipe by its path, else by its shipped name; with neither, the defaults.

    `architecture` replaces the recipe's own, and `if_auto` does so only where that is left open.
    """
    if name and not name.is_file():
        shipped = {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}
        if str(name) not in shipped:
            raise UsageError(f"{name} is not a file. Name a YAML recipe, or one of: {', '.join(shipped)}.")
        name = shipped[str(name)]

    def load(defaults: type[Recipe]) -> Recipe:
        return yamlfile.load(name, defaults, UsageError) if name else defaults()

    chosen = architecture or load(Recipe).architecture
    chosen = (if_auto or "auto") if chosen.lower() == "auto" else canonical_name(chosen)
    recipe = load(_DeepMilRecipe if chosen == DEEP_MIL else Recipe)
    return msgspec.structs.replace(Recipe(**msgspec.structs.asdict(recipe)), architecture=chosen)
