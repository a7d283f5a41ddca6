"""BirdNET 2.4, rewritten to give the same scores in less time and memory."""

from collections.abc import Sequence
from dataclasses import dataclass

from tinamou.model.bundle import Outputs
from tinamou.model.frontends import Waveform


@dataclass(frozen=True)
class Folded:
    """What `write_bundle` needs. The network takes 3 s at 48 kHz, as the stock model does."""

    network: bytes
    front_end: Waveform
    outputs: Outputs


def fold_birdnet(model: bytes, rows: Sequence[int]) -> Folded | None:
    """Output `i` of the result is output `rows[i]` of the model. None means that it must run unchanged."""
    return None
