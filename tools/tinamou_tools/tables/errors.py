"""What is wrong with a table, with its file and row."""

from dataclasses import dataclass
from pathlib import Path

from tinamou.errors import TinamouError


@dataclass(frozen=True)
class FileProblem:
    """A `fatal` problem stops training and evaluation, since going on would give wrong labels."""

    path: Path
    row: int | None
    text: str
    fatal: bool = False

    def __str__(self) -> str:
        return f"{self.path}{f', row {self.row}' if self.row else ''}: {self.text}"


class TableError(TinamouError):
    def __init__(self, path: Path, row: int | None, text: str) -> None:
        self.problem = FileProblem(path, row, text, fatal=True)
        super().__init__(str(self.problem))
