"""An operator's corrections, and the sensor and start time that they give a window.

An amendment is a rule and never changes a window's message. So it also covers windows that arrive later or
again, and undoing it only takes the rule away. Each amendment acts on the result of those before it.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, select

from tinamou_tools.station.database import schema

_CLOCK_SLACK_S = 3600

WindowColumns = Mapping[Any, Any]  # a row of the table `windows`


class WindowPosition(NamedTuple):
    """The columns of `windows` that amendments decide."""

    owner: str | None
    start_s: int | None
    reassigned_by: int | None = None


class Amendment(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It covers the sensor's windows that start from `from_s` and before `to_s`, and match the three ids.

    Of replayed windows it covers only `replay_boots`, the replays that existed when it was made, because a
    new replay is itself a correction. `boot_start_s` dates the windows of a boot whose clock was never set.
    `reported_boots_s` is when each boot that it shifts had begun, as the sensor then reported it.
    With `old_sites`, only a setup that names one of those is placed at `new_site`.
    """

    number: int = 0
    made_s: int
    note: str = ""
    sensor: str
    from_s: int | None = None
    to_s: int | None = None
    stream: str | None = None
    setup: str | None = None
    boot: str | None = None
    replay_boots: frozenset[str] | None = None
    reported_boots_s: dict[str, int | None] = {}
    withdraw: bool = False
    shift_s: int = 0
    boot_start_s: int | None = None
    new_sensor: str | None = None
    new_site: str | None = None
    old_sites: frozenset[str | None] | None = None

    @property
    def reassigns(self) -> bool:
        return bool(self.new_sensor or self.new_site)

    def covers(self, row: WindowColumns, position: WindowPosition) -> bool:
        start_s = position.start_s
        ids = (self.stream, row["stream"]), (self.setup, row["setup"]), (self.boot, row["boot"])
        if position.owner != self.sensor or any(wanted not in (None, own) for wanted, own in ids):
            return False
        if start_s is None:
            return self.from_s is None and self.to_s is None
        if not (self.from_s or -math.inf) <= start_s < (self.to_s or math.inf):
            return False
        if row["clock"] == "file":
            return self.replay_boots is None or row["boot"] in self.replay_boots
        # A clock that ran ahead gave dates in the future. Windows that are really heard then are not moved.
        return not (self.shift_s and self.made_s < start_s <= row["received_s"] + _CLOCK_SLACK_S)

    def apply(self, row: WindowColumns, position: WindowPosition) -> WindowPosition:
        if not self.covers(row, position):
            return position
        if self.withdraw:
            return position._replace(owner=None)
        start_s = position.start_s if self.boot_start_s is None else self.boot_start_s + row["uptime_s"]
        return WindowPosition(
            self.new_sensor or position.owner,
            None if start_s is None else start_s + self._shift_still_due_s(row),
            self.number if self.reassigns else position.reassigned_by,
        )

    def _shift_still_due_s(self, row: WindowColumns) -> int:
        """A sensor can correct its own clock later on, and its windows must not be corrected twice."""
        then_s, now_s = self.reported_boots_s.get(row["boot"]), reported_boot_s(row)
        corrected = then_s is not None and now_s is not None and abs(now_s - then_s) > abs(self.shift_s) / 2
        return 0 if corrected else self.shift_s


def reported_boot_s(row: WindowColumns) -> int | None:
    """When a live window's boot began, before any amendment."""
    known = row["reported_s"] is not None and row["clock"] != "file"
    return row["reported_s"] - row["uptime_s"] if known else None


def stored_position(row: WindowColumns) -> WindowPosition:
    return WindowPosition(row["owner"], row["start_s"], row["reassigned_by"])


def amended_position(row: WindowColumns, amendments: list[Amendment]) -> WindowPosition:
    position = WindowPosition(row["sensor"], row["reported_s"])
    for amendment in amendments:
        position = amendment.apply(row, position)
    return position


def reassigned_id(sent_id: str, reassigned_by: int | None) -> str:
    """The id of a reassigned window's setup or deployment. No sensor can send an id with a hyphen."""
    return f"{sent_id.partition('-')[0]}-{reassigned_by}" if reassigned_by else sent_id


def is_reassigned(setup_id: str) -> bool:
    return "-" in setup_id


def read_amendments(db: Connection, damaged: list[str] | None = None) -> list[Amendment]:
    """The amendments in force, oldest first. `damaged` gets a sentence for each that cannot be read."""
    table, found = schema.amendments, []
    for row in db.execute(select(table).where(table.c.undone_s.is_(None)).order_by(table.c.number)):
        try:
            found.append(msgspec.json.decode(row.body, type=Amendment))
        except msgspec.DecodeError:
            if damaged is not None:
                damaged.append(f"Amendment {row.number} is damaged. Undo it, and make it again.")
    return found
