"""Which sensors may log in to the broker, and with which passwords.

A sensor keeps its password from run to run, also when it moves, because a new one costs a visit. A password
is revoked by `--revoke`, by `--new-password`, or by the word `stolen` in the fleet CSV. The set-up remembers
each revoked password, so that an old copy of the CSV cannot bring it back.
"""

import hashlib
import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from tinamou.errors import TinamouError, UsageError
from tinamou_tools.fleet import COLUMN_TITLES, Fleet, Placement, read_fleet
from tinamou_tools.tables.errors import TableError
from tinamou_tools.tables.sheets import cell
from tinamou_tools.tables.terminal import abbreviated_list

CARDS_FILE = "cards/fleet.csv"
REVOKED_FILE = "private/revoked.json"
ACCOUNTS_FILE = "mosquitto/sensors.passwords"
_SHORTEST_PASSWORD = 12


class Revocations(msgspec.Struct, frozen=True):
    """`sensors` have no login until they are given a new password. `digests` are SHA-256 of passwords."""

    version: Literal[1] = 1
    sensors: frozenset[str] = frozenset()
    digests: frozenset[str] = frozenset()

    def includes(self, password: str | None) -> bool:
        return password is not None and _digest(password) in self.digests


@dataclass(frozen=True)
class SensorLogins:
    """`passwords` is by sensor. `report` has a sentence for each kind of change since the last run."""

    passwords: dict[str, str]
    revoked: Revocations
    report: list[str]


@dataclass(frozen=True)
class _LastRun:
    rows: Sequence[Placement]
    thefts: set[tuple[str, str]]
    passwords: dict[str, str]
    revoked: Revocations


def decide_logins(fleet: Fleet, folder: Path, revoke: Iterable[str], renew: Iterable[str]) -> SensorLogins:
    """Reads what the last run left in `folder`, and writes nothing."""
    last, active = _read_last_run(folder), fleet.active
    known = {row.sensor for row in fleet.placements}
    if absent := sorted(last.passwords.keys() - known):
        remedy = "Give the whole fleet, and mark as ended a sensor that is to lose its account."
        raise TableError(fleet.path, None, f"it has no row for {abbreviated_list(absent)}. {remedy}")
    revoking = {name.strip().lower() for name in revoke}
    if unknown := sorted(revoking - known):
        names = abbreviated_list(unknown)
        raise UsageError(f"--revoke: {fleet.path} has no row for {names}. Check the name.")
    renewing = {fleet.current(name).sensor for name in renew}
    if both := sorted(revoking & renewing):
        names = abbreviated_list(both)
        raise UsageError(f"Give {names} only --new-password, which also revokes the old one.")

    revoked = _revoke(fleet, last, revoking, renewing)
    passwords: dict[str, str] = {}
    taken: set[str] = set()
    for name, row in active.items():
        if name in revoked.sensors:
            continue
        usable = (one for one in (row.password, last.passwords.get(name)) if not revoked.includes(one))
        password = next(filter(None, usable), None) or new_password()
        if password in taken or len(password) < _SHORTEST_PASSWORD:
            fault = f"the password is another sensor's too, or under {_SHORTEST_PASSWORD} characters."
            raise TableError(fleet.path, row.row, f"{fault} Empty the cell, and one is made.")
        passwords[name] = password
        taken.add(password)
    return SensorLogins(passwords, revoked, _report(fleet, last, passwords, revoked))


def new_password() -> str:
    """Over 100 bits. It has no digits or signs, which a spreadsheet might take for a number or a formula."""
    return "".join(secrets.choice("abcdefghijkmnpqrstuvwxyz") for _ in range(24))


def _revoke(fleet: Fleet, last: _LastRun, revoking: set[str], renewing: set[str]) -> Revocations:
    # A row stays marked as stolen for good, so only a new mark may revoke the password that is in use.
    newly_stolen = _count_marked(fleet.placements, "stolen") - _count_marked(last.rows, "stolen")
    named = revoking | renewing
    passwords = [last.passwords.get(name) for name in (*named, *newly_stolen)]
    passwords += [row.password for row in fleet.placements if row.stolen or row.sensor in named]
    return Revocations(
        sensors=(last.revoked.sensors | revoking) - renewing,
        digests=last.revoked.digests | {_digest(password) for password in passwords if password},
    )


def _report(fleet: Fleet, last: _LastRun, passwords: dict[str, str], revoked: Revocations) -> list[str]:
    before, active = last.passwords, fleet.active
    kept = {name for name, _ in before.items() & passwords.items()}
    changed = (before.keys() & passwords.keys()) - kept
    moved = _count_marked(fleet.placements, "ended") - _count_marked(last.rows, "ended")
    open_ended = {row.sensor for row in fleet.placements if not row.ended}
    last_days = {
        row.sensor: f"{row.sensor} on {row.ended_on}"
        for row in sorted(fleet.placements, key=lambda row: str(row.ended_on))
        if row.sensor in passwords and row.sensor not in open_ended and not row.has_ended()
    }
    groups: dict[str, Iterable[str]] = {
        "Gained access: {}.": passwords.keys() - before.keys(),
        "Lost access: {}.": before.keys() - passwords.keys(),
        "New password: {}. The old one is refused, so write each a new card.": changed,
        "Moved, and kept its password: {}. If one was stolen, give it --new-password.": kept & moved.keys(),
        "Its 'stolen' cell was edited, which revokes nothing: {}. For a new theft, give it --new-password.": (
            kept & {sensor for sensor, _ in _thefts(fleet) - last.thefts}
        ),
        "Revoked until it is given --new-password: {}.": revoked.sensors & active.keys(),
        "The fleet CSV holds a revoked password, which is not used, for: {}. Empty the cell.": [
            name for name, row in active.items() if revoked.includes(row.password)
        ],
        "Due to lose access: {}. Run this command again then.": last_days.values(),
    }
    report = [text.format(", ".join(sorted(names))) for text, names in groups.items() if names]
    if before.keys() == passwords.keys() and not changed:
        report.insert(0, "No sensor gained or lost access.")
    if before.keys() - passwords.keys() or changed:
        report.append(
            "The old passwords work until you restart Mosquitto. "
            "Then make a backup, since restoring an older one would bring them back."
        )
    return report


def _read_last_run(folder: Path) -> _LastRun:
    cards, accounts, record = folder / CARDS_FILE, folder / ACCOUNTS_FILE, folder / REVOKED_FILE
    try:
        revoked = msgspec.json.decode(record.read_bytes() if record.exists() else "{}", type=Revocations)
    except msgspec.DecodeError:
        raise TinamouError(
            f"{record} is damaged, or from a newer release. Put back a copy from a backup, or upgrade."
        ) from None
    fleet = read_fleet(cards, read_dates=False) if cards.exists() else None
    rows = fleet.placements if fleet else ()
    # A row with a date may or may not have ended by the last run. The broker's accounts tell which.
    lines = accounts.read_text("utf-8").splitlines() if accounts.exists() else []
    names = {line.partition(":")[0] for line in lines} | {row.sensor for row in rows if not row.ended}
    passwords = {
        row.sensor: row.password
        for row in sorted(rows, key=lambda row: not row.ended)
        if row.sensor in names and row.password
    }
    return _LastRun(rows, _thefts(fleet) if fleet else set(), passwords, revoked)


def _thefts(fleet: Fleet) -> set[tuple[str, str]]:
    """The sensor of each stolen row, and the text of its cell under `ended`."""
    cells, column = dict(fleet.sheet.rows), fleet.sheet.column(COLUMN_TITLES["ended"])
    return {(row.sensor, cell(cells[row.row], column)) for row in fleet.placements if row.stolen}


def _count_marked(rows: Iterable[Placement], mark: Literal["ended", "stolen"]) -> Counter[str]:
    return Counter(row.sensor for row in rows if getattr(row, mark))


def _digest(password: str) -> str:
    return hashlib.sha256(password.encode()).hexdigest()
