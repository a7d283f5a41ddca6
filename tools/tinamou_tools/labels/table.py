"""What one label file says, before it is paired with any recording."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from tinamou_tools.labels.model import Event
from tinamou_tools.tables.errors import FileProblem, TableError

WHOLE_RECORDING = "(whole recording)"
"""The label of the row by which a person says that a table of candidates now holds every call."""
CANDIDATES_IN_NAME, BIRDNET_IN_NAME = ".candidates", ".birdnet."
UNREVIEWED_MARK = "?"  # starts a label in Audacity, which has no column for a review


class NotLabelsError(TableError):
    """The file is not in any label format. That need not be a fault, as a folder may hold other files."""


class ScoresError(NotLabelsError):
    """The file holds a model's scores for whole recordings, which cannot be reviewed as candidates."""


class RowKind(Enum):
    EVENT = "a person made or confirmed the event"
    CANDIDATE = "a model proposed the event, and nobody has reviewed it"
    REJECTED = "a person found nothing in the candidate"
    CHECKED = "a person has been through the whole recording"
    NOTHING = "the row only names its recording"
    POINT = "the row has no length"
    UNREADABLE = "something is in the recording, and the row does not tell what or where"


@dataclass(frozen=True)
class LabelRow:
    """A row without a `file` is about the recording that the table is named after."""

    number: int
    kind: RowKind
    event: Event | None = None
    file: str = ""
    channel: int = 1
    end_file: str = ""  # where a selection runs on into the next file


@dataclass(frozen=True)
class LabelTable:
    """`guesses` means that a model made the table. Time without a row may then still hold a call."""

    path: Path
    format: str
    rows: tuple[LabelRow, ...]
    problems: tuple[FileProblem, ...] = ()
    guesses: bool = False
    timed: bool = True
    note: str = ""
    true_time: bool = False  # its times count the silence that a triggered recorder left out of the file
