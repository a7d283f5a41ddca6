"""A bundle: a folder with `model.tflite`, and a `model.yaml` that says how to use it. Both are only data."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from tinamou import yamlfile
from tinamou.errors import SettingsError
from tinamou.model.frontends import FrontEnd

FORMAT = 2  # the latest; format 1 lacks makers, terms, outputs, rate_hz, taper and scale
NETWORK_FILE = "model.tflite"
MANIFEST_FILE = "model.yaml"
SHIPPED = Path(__file__).parent.parent / "shipped"

Kind = Literal["target", "interference"]
Latitude = Annotated[float, msgspec.Meta(ge=-90, le=90)]
Longitude = Annotated[float, msgspec.Meta(ge=-180, le=180)]


class BundleError(SettingsError):
    """A bundle is missing or damaged."""


class ModelClass(msgspec.Struct, frozen=True, kw_only=True):
    """A class's score is `sigmoid(slope * pooled logit + offset)`, and a detection from `threshold` up."""

    name: Annotated[str, msgspec.Meta(min_length=1)]
    output: Annotated[int, msgspec.Meta(ge=0)]
    kind: Kind = "target"
    slope: Annotated[float, msgspec.Meta(gt=0)] = 1
    offset: float = 0
    threshold: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.5
    common_name: str | None = None


class Pooling(msgspec.Struct, frozen=True, kw_only=True):
    """`top`: the mean logit of the best `top_s` seconds, at least one step. `mean`: the mean probability.
    `softmax`: the mean logit, with each step weighted by its own odds.
    """

    kind: Literal["top", "mean", "softmax"] = "top"
    top_s: Annotated[float, msgspec.Meta(ge=0)] = 0.6


class Region(msgspec.Struct, frozen=True, kw_only=True):
    """Where the classes live, in degrees."""

    name: str
    south: Latitude = -90
    north: Latitude = 90
    west: Longitude = -180
    east: Longitude = 180


class Outputs(msgspec.Struct, frozen=True, kw_only=True):
    """What the network's output tensors hold. They are numbered from 0, in the order of the TFLite file."""

    scores: Annotated[int, msgspec.Meta(ge=0)] = 0
    probabilities: bool = False  # the scores are probabilities, not logits
    embeddings: Annotated[int, msgspec.Meta(ge=0)] | None = None


class SelfTest(msgspec.Struct, frozen=True, kw_only=True):
    """The pooled logits of some of the network's outputs for the generated test sound."""

    outputs: tuple[Annotated[int, msgspec.Meta(ge=0)], ...]
    logits: tuple[float, ...]
    tolerance: float = 0.5  # processors round int8 arithmetic differently, by a few steps of about 0.1

    def __post_init__(self) -> None:
        if not self.outputs or len(self.outputs) != len(self.logits):
            raise ValueError("needs one logit for each of its outputs.")


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int
    name: str
    sha256: str
    makers: str | None = None
    terms: str | None = None
    front_end: FrontEnd
    outputs: Outputs | None = None
    pooling: Pooling
    region: Region | None = None
    classes: Annotated[tuple[ModelClass, ...], msgspec.Meta(min_length=1)]
    self_test: SelfTest
    provenance: dict[str, str] = {}

    def __post_init__(self) -> None:
        if not 1 <= self.format <= FORMAT:
            raise ValueError(f"this is bundle format {self.format}, not 1 to {FORMAT}. Upgrade Tinamou.")
        name, count = Counter(entry.name for entry in self.classes).most_common(1)[0]
        if count > 1:
            raise ValueError(f"the class '{name}' is listed twice. Keep one.")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @property
    def network_path(self) -> Path:
        return self.folder / NETWORK_FILE


def shipped_names() -> list[str]:
    return sorted(manifest.parent.name for manifest in SHIPPED.glob(f"*/{MANIFEST_FILE}"))


def load_bundle(name: str | Path, relative_to: Path = Path()) -> Bundle:
    """Open a bundle by its folder, else by its shipped name, and check the network's hash."""
    folder = relative_to / Path(name).expanduser()
    if not (folder / MANIFEST_FILE).is_file():
        if str(name) not in shipped_names():
            raise BundleError(
                f"{folder} is not a bundle: it has no {MANIFEST_FILE}. Name a bundle's folder. "
                "'tinamou-tools import-birdnet' makes one for your place. "
                f"The shipped examples are {', '.join(shipped_names())}."
            )
        folder = (SHIPPED / name).resolve()
    # The parsed names lie scattered through the parser's memory, and keep all of it from being released.
    # A copy through bytes does not, which saves 6 MB with 1,200 classes.
    packed = msgspec.msgpack.encode(yamlfile.load(folder / MANIFEST_FILE, Manifest, BundleError))
    bundle = Bundle(folder, msgspec.msgpack.decode(packed, type=Manifest))
    if not bundle.network_path.is_file() or file_sha256(bundle.network_path) != bundle.manifest.sha256:
        raise BundleError(f"{bundle.network_path} is missing or damaged. Copy the whole bundle again.")
    return bundle


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
