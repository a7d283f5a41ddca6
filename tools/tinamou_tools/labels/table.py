"""What one label file says, before it is paired with any recording."""

import re
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from tinamou_tools.labels.model import Event
from tinamou_tools.tables.errors import FileProblem, TableError

WHOLE_RECORDING = "(whole recording)"
"""The label of the row by which a person says that a table of candidates now holds every call."""
CANDIDATES_IN_NAME, BIRDNET_IN_NAME = ".candidates", ".birdnet."
NAMED_AS_LABELS = re.compile(r"label|annotation|selection", re.IGNORECASE)
UNREVIEWED_MARK = "?"  # Audacity has no column for a review, so this starts the label


class NotLabelsError(TableError):
    """The file is in no label format. In a folder, that may be as it should."""


class ScoresError(NotLabelsError):
    """The file holds a model's scores for whole recordings, which cannot be reviewed as candidates."""


class RowKind(Enum):
    EVENT = "a person stands behind the event"
    CANDIDATE = "a model proposed the event, and nobody has reviewed it"
    REJECTED = "a person found nothing in the candidate"
    CHECKED = "a person has been through the whole recording"
    NOTHING = "the row only names its recording"
    POINT = "the row has no length"
    UNREADABLE = "something is in the recording, and the row does not tell what or where"


@dataclass(frozen=True)
class LabelRow:
    """Without a `file`, it is about the recording that the table is named after."""

    number: int
    kind: RowKind
    event: Event | None = None
    file: str = ""
    channel: int = 1
    end_file: str = ""  # where a selection runs on into the next file


@dataclass(frozen=True)
class LabelTable:
    """In a table of `guesses`, having no row for some time does not mean that nothing is there."""

    path: Path
    format: str
    rows: tuple[LabelRow, ...]
    problems: tuple[FileProblem, ...] = ()
    guesses: bool = False
    timed: bool = True
    note: str = ""
    true_time: bool = False  # its times count the silence that a triggered recorder left out of the file
