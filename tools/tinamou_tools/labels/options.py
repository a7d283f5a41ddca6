"""How to read a data set. Every command imports this on starting, so it must import little."""

from enum import StrEnum
from pathlib import Path

import msgspec


class UnlabelledRule(StrEnum):
    AUTO = "auto"
    EMPTY = "empty"
    UNCHECKED = "unchecked"


class GroupBy(StrEnum):
    AUTO = "auto"
    SITE = "site"
    DAY = "day"
    FOLDER = "folder"
    RECORDING = "recording"


class LabelOptions(msgspec.Struct, frozen=True):
    label: str | None = None  # the class of events that have none
    label_column: str | None = None
    unlabelled: UnlabelledRule = UnlabelledRule.AUTO
    group_by: GroupBy = GroupBy.AUTO
    group_pattern: str | None = None
    classes: Path | None = None
    trust_candidates: bool = False
