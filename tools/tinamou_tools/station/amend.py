"""`tinamou-tools amend`: previewing, making, listing and undoing amendments."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo

import msgspec
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, RowMapping, delete, func, insert, select, update

from tinamou.errors import UsageError
from tinamou.model.names import name_key
from tinamou.report.messages import SENSOR_PATTERN
from tinamou.system.times import parse_duration_s
from tinamou_tools.fleet import Fleet
from tinamou_tools.station.database import schema
from tinamou_tools.station.database.amendments import (
    Amendment,
    amended_position,
    read_amendments,
    reassigned_id,
    reported_boot_s,
    stored_position,
)
from tinamou_tools.station.database.sensor_state import SensorState
from tinamou_tools.station.database.set_aside import printable
from tinamou_tools.station.database.setups import read_setups
from tinamou_tools.station.database.start_times import SELECT_WITHOUT_BODY, reposition_windows
from tinamou_tools.station.export.selection import find_name
from tinamou_tools.station.sites import SiteResolver, midnight_s

_YEARS = range(1971, 2200)
_LONGEST_SITE = 200

_windows = schema.windows


@dataclass(frozen=True)
class AmendOptions:
    """The command's options, as they were typed."""

    sensor: str
    first: str | None = None
    last: str | None = None
    stream: str | None = None
    setup: str | None = None
    boot: str | None = None
    withdraw: bool = False
    shift: str | None = None
    boot_start: str | None = None
    new_sensor: str | None = None
    new_site: str | None = None
    note: str = ""


def make_amendment(db: Connection, options: AmendOptions, fleet: Fleet | None, apply: bool) -> list[str]:
    """Returns sentences that say what changes. Without `apply`, nothing is written."""
    _check_options(options)
    sites = SiteResolver(read_setups(db), fleet)
    sensors = {row.sensor: row.setup or "" for row in db.execute(select(schema.sensors))}
    name = find_name("sensor", options.sensor, sensors)
    zone = sites.of(name, sensors[name]).zone
    amendment = _parse(options, name, zone)
    if amendment.new_sensor and not amendment.new_site:
        setup = sites.setups.get((amendment.new_sensor, sensors.get(amendment.new_sensor, "")))
        row = fleet.active.get(amendment.new_sensor) if fleet else None
        site = (setup and setup.site) or (row and row.site) or amendment.new_sensor
        amendment = replace(amendment, new_site=site)
    candidates = db.execute(SELECT_WITHOUT_BODY.where(*_candidates(amendment))).mappings()
    rows = [row for row in candidates if amendment.covers(row, stored_position(row))]
    if not rows:
        raise UsageError(f"There are no {_selection_text(amendment, zone)}. Check the period and the ids.")
    amendment = replace(
        amendment,
        number=(db.scalar(select(func.max(schema.amendments.c.number))) or 0) + 1,
        replay_boots=frozenset(row["boot"] for row in rows if row["clock"] == "file"),
        reported_boots_s={row["boot"]: reported_boot_s(row) for row in rows if amendment.shift_s},
        old_sites=_old_sites(amendment, rows, sites),
    )
    lines = [f"{_describe(amendment, zone)} This changes:", *_describe_changes(amendment, rows, sites, zone)]
    if count := _count_overlapped(db, amendment, rows):
        lines.append(
            f"{count:,} other window(s) of {amendment.new_sensor or name} start in the period that these "
            "would cover. Where two overlap, one may be left out of pages and exports."
        )
    known_sites = {name_key(row.site or "") for row in fleet.placements} if fleet else None
    if amendment.new_site and known_sites is not None and name_key(amendment.new_site) not in known_sites:
        lines.append(
            f"The fleet CSV has no site '{printable(amendment.new_site)}', so it will have no coordinates."
        )
    if not apply:
        return [*lines, "Nothing is changed yet. Add --apply to make this amendment."]
    body = msgspec.json.encode(amendment).decode()
    db.execute(insert(schema.amendments).values(number=amendment.number, body=body))
    if amendment.new_sensor and amendment.new_sensor not in sensors:
        db.execute(insert(schema.sensors).values(vars(SensorState(amendment.new_sensor))))
    reposition_windows(db, *_candidates(amendment))
    return [*lines, f"Made amendment {amendment.number}. --undo {amendment.number} takes it back."]


def undo_amendment(db: Connection, number: int, apply: bool) -> list[str]:
    """The amendment stays in the list, marked as undone."""
    table = schema.amendments
    in_force = table.c.number == number, table.c.undone_s.is_(None)
    if not db.scalar(select(table.c.number).where(*in_force)):
        raise UsageError(f"No amendment {number} is in force. --list shows them.")
    amendments = read_amendments(db)
    undone = next((one for one in amendments if one.number == number), None)
    others = [one for one in amendments if one is not undone]
    # A damaged amendment does not say whose windows it has moved.
    concerned = [_windows.c.sensor.in_({one.sensor for one in amendments})] if undone else []
    query = SELECT_WITHOUT_BODY.where(*concerned)
    rows = db.execute(query, execution_options={"yield_per": 5000}).mappings()
    count = sum(amended_position(row, others) != stored_position(row) for row in rows)
    lines = [
        f"{number}. {_describe(undone, UTC) if undone else 'Damaged.'}",
        f"Undoing it changes {count:,} window(s).",
    ]
    if not apply:
        return [*lines, "Nothing is changed yet. Add --apply to undo it."]
    db.execute(update(table).where(*in_force).values(undone_s=int(time.time())))
    reposition_windows(db, *concerned)
    if undone and undone.new_sensor not in {one.new_sensor for one in others}:
        sensors = schema.sensors
        never_heard = sensors.c.state.is_(None), sensors.c.setup.is_(None)
        db.execute(delete(sensors).where(sensors.c.sensor == undone.new_sensor, *never_heard))
    return [*lines, "It is undone."]


def list_amendments(db: Connection) -> list[str]:
    """Every amendment, and then the boots that only an amendment can date."""
    lines = []
    for row in db.execute(select(schema.amendments).order_by(schema.amendments.c.number)):
        text = "Damaged."
        with suppress(msgspec.DecodeError):
            one = msgspec.json.decode(row.body, type=Amendment)
            text = f"{_describe(one, UTC)} Made {_time_text(one.made_s, UTC)}. {printable(one.note)}".strip()
        undone = f"(Undone {_time_text(row.undone_s, UTC)}.) " if row.undone_s else ""
        lines.append(f"{row.number}. {undone}{text}")
    boots = _windows.c.owner, _windows.c.boot
    untimed = select(*boots, func.count(), func.min(_windows.c.received_s)).group_by(*boots).order_by(*boots)
    known = _windows.c.owner.in_(select(schema.sensors.c.sensor))
    return (lines or ["There are no amendments."]) + [
        f"Boot {boot} of {sensor} has {count:,} window(s) with no true time, "
        f"received from {_time_text(at_s, UTC)}."
        for sensor, boot, count, at_s in db.execute(untimed.where(known, _windows.c.start_s.is_(None)))
    ]


def _check_options(options: AmendOptions) -> None:
    changes = options.shift or options.boot_start or options.new_sensor or options.new_site
    if bool(changes) == options.withdraw:
        raise UsageError(
            "Give --withdraw alone, or some of --shift, --boot-start, --to-site and --to-sensor."
        )
    if not (options.first or options.last or options.stream or options.setup or options.boot):
        raise UsageError("Choose the windows with --from, --to, --stream, --setup or --boot-id.")
    if options.boot_start and (not options.boot or options.shift or options.first or options.last):
        raise UsageError(
            "--boot-start dates a whole boot. Give it with --boot-id, and with no period or --shift."
        )
    if options.new_sensor and not re.fullmatch(SENSOR_PATTERN, options.new_sensor.strip().lower()):
        raise UsageError("--to-sensor must be a sensor's name, in letters, digits, '-' and '_'.")
    site = " ".join((options.new_site or "a site").split())
    if not (0 < len(site) <= _LONGEST_SITE and site.isprintable()):
        raise UsageError(f"--to-site must be a site's name, of at most {_LONGEST_SITE} characters.")


def _parse(options: AmendOptions, sensor: str, zone: tzinfo) -> Amendment:
    amendment = Amendment(
        made_s=int(time.time()),
        note=printable(options.note),
        sensor=sensor,
        from_s=_time_s("--from", options.first, zone),
        to_s=_time_s("--to", options.last, zone, end_of_day=True),
        stream=options.stream,
        setup=options.setup and options.setup.partition("-")[0],
        boot=options.boot,
        withdraw=options.withdraw,
        shift_s=_shift_s(options.shift) if options.shift else 0,
        boot_start_s=_time_s("--boot-start", options.boot_start, zone),
        new_sensor=options.new_sensor and options.new_sensor.strip().lower(),
        new_site=options.new_site and " ".join(options.new_site.split()),
    )
    if amendment.from_s and amendment.to_s and amendment.from_s >= amendment.to_s:
        raise UsageError("--from is not before --to. Swap them.")
    return amendment


def _time_s(option: str, text: str | None, zone: tzinfo, end_of_day: bool = False) -> int | None:
    """A date or time with no offset is in the site's time zone."""
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text := text.strip())
        if moment.year not in _YEARS:
            raise ValueError
    except ValueError:
        raise UsageError(f"{option} must be such as 2027-04-20, or 2027-04-20T06:30+02:00.") from None
    with suppress(ValueError):  # the text has a time of day too
        return midnight_s(date.fromisoformat(text) + timedelta(days=end_of_day), zone)
    if not moment.tzinfo:
        moment = moment.replace(tzinfo=zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise UsageError(f"{option}: the clocks of {zone} repeat or skip {text}. Add its offset.")
    return int(moment.timestamp())


def _shift_s(text: str) -> int:
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    try:
        amount_s = parse_duration_s(text[1:] if text.startswith(("+", "-")) else text)
    except ValueError as fault:
        raise UsageError(f"--shift {fault}") from None
    if not 0 < amount_s < 100 * 365 * 86_400:
        raise UsageError("--shift must be between a second and 100 years.")
    return -amount_s if text.startswith("-") else amount_s


def _candidates(amendment: Amendment) -> list[ColumnElement[bool]]:
    conditions = [_windows.c.owner == amendment.sensor]
    if amendment.from_s is not None:
        conditions.append(_windows.c.start_s >= amendment.from_s)
    if amendment.to_s is not None:
        conditions.append(_windows.c.start_s < amendment.to_s)
    return conditions


def _old_sites(
    amendment: Amendment, rows: Sequence[RowMapping], sites: SiteResolver
) -> frozenset[str | None] | None:
    """The sites that the windows' setups name. An open-ended --to-site lasts until a card names another."""
    keys = {(amendment.sensor, reassigned_id(row["setup"], row["reassigned_by"])) for row in rows}
    if not amendment.new_site or amendment.to_s is not None or not keys <= sites.setups.keys():
        return None
    return frozenset(sites.setups[key].site for key in keys)


def _count_overlapped(db: Connection, amendment: Amendment, rows: Sequence[RowMapping]) -> int:
    """Count the other windows at the sensor and in the period to which `rows` would move."""
    after = [amendment.apply(row, stored_position(row)).start_s for row in rows]
    starts_s = [start_s for start_s in after if start_s is not None]
    if not starts_s or not (amendment.shift_s or amendment.boot_start_s or amendment.new_sensor):
        return 0
    own = _windows.c.owner == (amendment.new_sensor or amendment.sensor)
    in_period = _windows.c.start_s.between(min(starts_s), max(starts_s))
    there = db.execute(SELECT_WITHOUT_BODY.where(own, in_period))
    return sum(not amendment.covers(row, stored_position(row)) for row in there.mappings())


def _describe_changes(
    amendment: Amendment, rows: Sequence[RowMapping], sites: SiteResolver, zone: tzinfo
) -> list[str]:
    """A line for each setup, since setups tell sites and boards apart."""
    by_setup = defaultdict(list)
    for row in rows:
        by_setup[reassigned_id(row["setup"], row["reassigned_by"])].append(row)
    lines = []
    for setup, own in sorted(by_setup.items()):
        site = printable(sites.of(amendment.sensor, setup).name)
        before = [row["start_s"] for row in own]
        after = [amendment.apply(row, stored_position(row)).start_s for row in own]
        if any(start_s is not None and start_s < 0 for start_s in after):
            raise UsageError("--shift would move windows to before 1970. Check its length.")
        moved = f", which would start {_starts_text(after, zone)}" if after != before else ""
        starts = _starts_text(before, zone)
        lines.append(f"  {len(own):,} window(s) of setup {setup} at {site}, starting {starts}{moved}")
    return lines


def _starts_text(starts_s: Sequence[int | None], zone: tzinfo) -> str:
    known = [start_s for start_s in starts_s if start_s is not None]
    if not known:
        return "at no true time"
    return f"from {_time_text(min(known), zone)} to {_time_text(max(known), zone)}"


def _describe(amendment: Amendment, zone: tzinfo) -> str:
    direction = "later" if amendment.shift_s > 0 else "earlier"
    actions = [
        amendment.withdraw and "withdraw them",
        amendment.shift_s and f"move them {timedelta(seconds=abs(amendment.shift_s))} {direction}",
        amendment.boot_start_s and f"date them from a boot at {_time_text(amendment.boot_start_s, zone)}",
        amendment.new_sensor and f"give them to the sensor {amendment.new_sensor}",
        amendment.new_site and f"place them at the site '{printable(amendment.new_site)}'",
    ]
    joined = ", and ".join(action for action in actions if action)
    return f"For the {_selection_text(amendment, zone)}: {joined}."


def _selection_text(amendment: Amendment, zone: tzinfo) -> str:
    ids = {"stream": amendment.stream, "setup": amendment.setup, "boot": amendment.boot}
    parts = [
        f"windows of {amendment.sensor}",
        *(f"with {name} {printable(value)}" for name, value in ids.items() if value),
        amendment.from_s and f"from {_time_text(amendment.from_s, zone)}",
        f"before {_time_text(amendment.to_s, zone)}" if amendment.to_s else "with no end",
    ]
    return ", ".join(part for part in parts if part)


def _time_text(at_s: float, zone: tzinfo) -> str:
    return datetime.fromtimestamp(at_s, zone).isoformat(timespec="seconds")
