"""The architectures by name: their layers' sizes and their defaults. It needs no TensorFlow."""

from tinamou.errors import UsageError
from tinamou.model.bundle import Pooling
from tinamou.model.frontends import Mfcc

_LINEAR = (32, 64, 96, 128, 160, 192, 224)
SERIES = {
    "A": _LINEAR,
    "B": _LINEAR,
    "C": _LINEAR,
    "D": tuple(2 * channels for channels in _LINEAR),
    "E": tuple(32 << block for block in range(7)),
}
# Each layer's (channels, kernel, stride, pool). Striding from the first layer on saves most of the work.
LEAN: dict[str, tuple[tuple[int, int | tuple[int, int], int | tuple[int, int], int], ...]] = {
    "lean-small": ((8, 5, 2, 1), (16, 3, 2, 1), (24, 3, 2, 1), (24, 3, 1, 1), (32, 3, 2, 1), (32, 3, 1, 1)),
    "lean": ((16, 5, 2, 1), (32, 3, 2, 1), (48, 3, 2, 1), (48, 3, 1, 1), (64, 3, 2, 1), (64, 3, 1, 1)),
    "lean-mil": ((12, 5, 2, 1), (16, 3, 1, 2), (32, 3, 1, 2), (48, 3, 1, 1), (64, 3, 1, 2)),
}
LEAN["lean-song"] = LEAN["lean-mil"]
STUDENT = "lean-student"
LEAN[STUDENT] = ((16, (4, 2), (2, 1), 1), (32, 3, 2, 1), (48, 3, 2, 1), (64, 3, 2, 1), (64, 3, 1, 1))
DEEP_MIL = "deep-mil"
IMAGE_NETWORKS = {"DEN": "DenseNet121", "MOB": "MobileNetV2"}

ARCHITECTURES = (
    *(f"{series}0{number}" for series in SERIES for number in range(8)),
    *(f"{family}0{number}" for family in IMAGE_NETWORKS for number in range(2)),
    *LEAN,
    DEEP_MIL,
)


def canonical_name(name: str) -> str:
    for known in ARCHITECTURES:
        if known.lower() == name.lower():
            return known
    raise UsageError(f"There is no architecture '{name}'. 'tinamou-tools architectures' lists them.")


def default_bands(name: str) -> int:
    return Mfcc().shape[1] if name == DEEP_MIL else 64 if name in LEAN else 128


def default_pooling(name: str) -> Pooling:
    """Never the mean, which would halve when the same call sits in twice the audio."""
    return {DEEP_MIL: Pooling(top_s=0), "lean-mil": Pooling(kind="softmax")}.get(name, Pooling())


def averages_time(name: str) -> bool:
    return name[0] == "C" or name in ("DEN00", "MOB00")
