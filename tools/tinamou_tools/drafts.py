"""Writing a file or folder so that it appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tinamou.system.files import move_into_place


@contextmanager
def draft_of(destination: Path) -> Iterator[Path]:
    """Yield a path to write, in a private folder. It becomes the destination unless the block raises."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tinamou-", dir=destination.parent) as folder:
        yield (draft := Path(folder, destination.name))
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        elif destination.is_dir():
            destination.rmdir()  # which fails unless it is empty
        move_into_place(draft, destination)
