"""Which recording a table, or a row of one, is about."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from tinamou.recordings.files import RECORDING_SUFFIXES


def _file_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


class RecordingIndex:
    """Finds recordings by name, in any letter case, with any suffix or none."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._folders = set()
        for path in paths:
            self._by_stem[_file_key(path.stem)].append(path)
            self._folders.add(path.parent)

    def named(self, text: str, table: Path) -> list[Path]:
        """The best matches for a name or path in a table, which may come from another computer."""
        written = PureWindowsPath(_file_key(text))
        stem = written.stem if written.suffix in RECORDING_SUFFIXES else written.name
        found = self._by_stem.get(stem, [])
        if table.parent in self._folders and len(written.parts) < 2:
            # Recorders at different sites give the same names, so a table beside recordings stays with them.
            found = [path for path in found if table.parent in path.parents]

        def closeness(path: Path) -> tuple[int, bool, int, bool]:
            folders = [_file_key(part) for part in path.parent.parts]
            shared = len(set(path.parent.parts) & set(table.parent.parts))
            tail = zip(reversed(folders), reversed(written.parent.parts), strict=False)
            depth = next((index for index, (a, b) in enumerate([*tail, (0, 1)]) if a != b))
            return depth, path.parent == table.parent, shared, _file_key(path.name) == written.name

        best = max(map(closeness, found), default=None)
        return [path for path in found if closeness(path) == best]

    def namesakes(self, table: Path) -> list[Path]:
        """The recordings that a table is named after: `x.wav` for `x.txt` or `x.Table.1.selections.txt`."""
        cuts = re.finditer(r"\.(?=[^\W\d])|[ _-](labels?|annotations?)\b", table.name, re.IGNORECASE)
        for cut in reversed(list(cuts)):
            if found := self.named(table.name[: cut.start()], table):
                return found
        return []
