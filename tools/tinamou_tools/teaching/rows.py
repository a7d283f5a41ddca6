"""Long computations whose results go to a file row by row, so that they need little memory and can resume."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinamou.analyze.workers import core_count
from tinamou.progress import progress

Rows = NDArray[np.void]

_ROWS_AT_ONCE = 64


def computed_rows(
    path: Path, row_type: np.dtype[np.void], count: int, compute: Callable[[int], tuple[Any, ...]], title: str
) -> Rows:
    """Rows 0 to `count`, mapped from the file. Those that it lacks are computed on all cores."""
    with path.open("ab") as file, ThreadPoolExecutor(core_count()) as pool, progress(title, count) as advance:
        done = file.tell() // row_type.itemsize
        file.truncate(done * row_type.itemsize)  # an interrupted run may have left part of a row
        advance(done)
        for first in range(done, count, _ROWS_AT_ONCE):
            for row in pool.map(compute, range(first, min(first + _ROWS_AT_ONCE, count))):
                file.write(np.array(row, row_type).tobytes())
                advance(1)
    return np.asarray(np.memmap(path, row_type, "r", shape=count))
