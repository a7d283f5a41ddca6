"""The base's embeddings of any sound, window by window, computed once and kept in the user's cache."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tinamou.audio.segments import Floats
from tinamou.model.classifier import Classifier
from tinamou_tools.drafts import draft_of
from tinamou_tools.heads.base import HeadBase

EmbeddedWindows = NDArray[Any]
"""One record for each window: its `part` of the sound, its `start_s` and `end_s`, and its `embedding`."""

_FORMAT = 1  # raise it when the records change, or the way in which any sound is generated
_BLOCK = 4096  # windows that are in memory at once


class EmbeddingCache:
    def __init__(self, base: HeadBase) -> None:
        self._classifier = Classifier(base.bundle)
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self.folder = home / "tinamou" / "embeddings" / f"{_FORMAT}-{base.embedding_id}"
        self.folder.mkdir(parents=True, exist_ok=True)
        embedding = "embedding", "<f2", (self._classifier.network.features,)
        self._record = np.dtype([("part", "<i4"), ("start_s", "<f8"), ("end_s", "<f8"), embedding])

    def windows(self, key: object, parts: Iterable[tuple[float, Floats]]) -> EmbeddedWindows:
        """The `repr` of `key` identifies the sound. `parts` are start times with up to 10 s of samples.

        They are read only if the cache does not have them.
        """
        path = self.folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.npy"
        try:
            return np.asarray(np.load(path))
        except (OSError, ValueError, EOFError):  # not there yet, or damaged
            windows = np.fromiter(self._embed(parts), self._record)
        with draft_of(path) as draft:
            np.save(draft, windows)
        return windows

    def _embed(self, parts: Iterable[tuple[float, Floats]]) -> Iterator[tuple[int, float, float, Floats]]:
        for part, (offset_s, samples) in enumerate(parts):
            steps, embeddings = self._classifier.embed(samples)
            # Some exports of BirdNET 3.0 give NaN for digital silence, which would spoil a whole fit.
            for start_s, end_s, one in zip(
                steps.start_s, steps.end_s, np.nan_to_num(embeddings), strict=True
            ):
                yield part, offset_s + start_s, offset_s + end_s, one


class EmbeddingFile:
    """A matrix (windows, features) that is read in blocks, so that many hours need not fit in memory."""

    def __init__(self, file: IO[bytes], features: int) -> None:
        self._file, self._features = file, features
        self.count = 0

    def append(self, windows: EmbeddedWindows) -> None:
        for at in range(0, len(windows), _BLOCK):
            self._file.write(windows["embedding"][at : at + _BLOCK].astype(np.float32).tobytes())
        self.count += len(windows)

    @cached_property
    def mean_and_spread(self) -> tuple[Floats, float]:
        """The mean embedding, and the root mean square of the distance from it."""
        mean = np.sum([block.sum(axis=0, dtype=np.float64) for _, block in self._blocks()], 0) / self.count
        squares = sum(float(np.square(block - mean).sum()) for _, block in self._blocks())
        return mean.astype(np.float32), max((squares / self.count) ** 0.5, 1e-6)

    def logits(self, rows: Floats) -> Floats:
        """Rows (classes, features + 1) to logits (windows, classes)."""
        return np.concatenate([block @ rows[:, :-1].T + rows[:, -1] for _, block in self._blocks()])

    def weighted_sums(self, weights: Floats) -> Floats:
        """Weights (windows, classes) to each class's weighted sum of the embeddings (classes, features)."""
        return np.asarray(sum(weights[windows].T @ block for windows, block in self._blocks()))

    def _blocks(self) -> Iterator[tuple[slice, Floats]]:
        self._file.seek(0)
        for at in range(0, self.count, _BLOCK):
            block = np.frombuffer(self._file.read(4 * self._features * _BLOCK), np.float32)
            yield slice(at, at + _BLOCK), block.reshape(-1, self._features)
