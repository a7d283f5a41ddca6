"""Where each setup's windows were heard.

A site belongs to a deployment. The fleet CSV's row for a deployment is the first of these:

1. the sensor's row with that id under `deployment`
2. the sensor's row with the site's name that the sensor itself gave
3. other sensors' rows with that name, if they agree on the coordinates
4. the sensor's only row, if it has had one deployment, and either it or the row names no site

With no row, the site has the sensor's own name and time zone for it, and no coordinates.

A sensor that is taken away with no change to its card goes on sending the old site's name. So what it hears
after its own row has ended is given a separate site, with no coordinates. A row that has ended with no
date keeps its windows only once the sensor has sent the site of its open row. Until then, any of them may be
from after it left.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, cached_property
from zoneinfo import ZoneInfo, available_timezones

from tinamou.model.names import name_key
from tinamou.report.messages import Setup
from tinamou_tools.fleet import Fleet, Placement

_zone_names = cache(available_timezones)


@dataclass(frozen=True)
class ListeningSite:
    """Equal for all deployments at one place. `ended_row` is set for what was heard after that row ended."""

    key: str
    latitude: float | None
    longitude: float | None
    name: str = field(compare=False)
    zone: ZoneInfo = field(compare=False)
    ended_row: Placement | None = field(default=None, compare=False)

    def end_notice(self) -> str | None:
        """For a site after an end: what happened, and what to do. It holds no coordinates."""
        if (row := self.ended_row) is None:
            return None
        if row.ended_on:
            return (
                f"'{row.sensor}' went on listening after row {row.row} of the fleet CSV ended on "
                f"{row.ended_on}. Those windows have no site. Correct the date, or the site on its card."
            )
        return (
            f"'{row.sensor}' may have gone on listening after row {row.row} of the fleet CSV ended, so that "
            "site's windows have no coordinates. Write the date on which it left under 'ended'."
        )


@dataclass(frozen=True)
class _DeploymentSites:
    before: ListeningSite
    end_s: float
    after: ListeningSite


class SiteResolver:
    def __init__(self, setups: Mapping[tuple[str, str], Setup], fleet: Fleet | None) -> None:
        self.setups = setups
        self._rows: dict[str, list[Placement]] = defaultdict(list)
        self._named: dict[str, list[Placement]] = defaultdict(list)
        for row in fleet.placements if fleet else ():
            self._rows[row.sensor].append(row)
            self._named[name_key(row.site or "")].append(row)
        self._deployments: dict[str, set[str]] = defaultdict(set)
        for setup in setups.values():
            if not _is_amended(setup):
                self._deployments[setup.sensor].add(setup.deployment)
        self._found: dict[tuple[str, str], _DeploymentSites] = {}

    def of(self, sensor: str, setup_id: str, at_s: float | None = None) -> ListeningSite:
        """`at_s` is the start of a window or an hour. Without it, this is the site before any end."""
        found = self._sites(sensor, setup_id)
        return found.before if at_s is None or at_s < found.end_s else found.after

    def end_s(self, sensor: str, setup_id: str) -> float:
        """From when `of` gives another site. It is infinite if that never happens."""
        return self._sites(sensor, setup_id).end_s

    def deployment(self, sensor: str, setup_id: str) -> str:
        setup = self.setups.get((sensor, setup_id))
        return setup.deployment if setup else ""

    def common_names(self) -> dict[str, str]:
        classes = (entry for setup in self.setups.values() for entry in setup.classes)
        return {entry.name: entry.common_name for entry in classes if entry.common_name}

    def _sites(self, sensor: str, setup_id: str) -> _DeploymentSites:
        if (key := (sensor, setup_id)) not in self._found:
            setup = self.setups.get(key)
            rows = self._matching_rows(sensor, setup) or [Placement(0, sensor)]
            site = self._site(sensor, setup, rows[0])
            own = [row for row in rows if row.sensor == sensor]  # another sensor's end says nothing of this
            last = max(own, key=lambda row: self._row_end_s(row, site.zone), default=None)
            end_s = self._row_end_s(last, site.zone)
            unknown = end_s == -math.inf
            name = f"{sensor}, at or after {site.name}" if unknown else f"{sensor}, after it left {site.name}"
            after = ListeningSite(name_key(name), None, None, name, site.zone, last)
            self._found[key] = _DeploymentSites(after if unknown else site, end_s, after)
        return self._found[key]

    def _row_end_s(self, row: Placement | None, zone: ZoneInfo) -> float:
        """A date includes its whole day. With no date, only a change on the card shows the end."""
        if row is None or not row.ended:
            return math.inf
        if row.ended_on is None:
            return math.inf if row.sensor in self._at_open_row else -math.inf
        return datetime.combine(row.ended_on + timedelta(days=1), datetime.min.time(), zone).timestamp()

    @cached_property
    def _at_open_row(self) -> set[str]:
        """The sensors that have sent a setup for their row that has no end."""
        return {
            setup.sensor
            for setup in self.setups.values()
            if not _is_amended(setup)
            for row in self._matching_rows(setup.sensor, setup)
            if row.sensor == setup.sensor and not row.ended
        }

    def _site(self, sensor: str, setup: Setup | None, row: Placement) -> ListeningSite:
        name = row.site or (setup and setup.site)
        if not name:
            alone = len(self._deployments[sensor]) <= bool(setup)
            name = sensor if alone else f"{sensor}, deployment {setup.deployment if setup else 'unknown'}"
        told = setup.timezone if setup and setup.timezone in _zone_names() else None
        zone = ZoneInfo(row.timezone or told or "UTC")
        return ListeningSite(name_key(name), row.latitude, row.longitude, name, zone)

    def _matching_rows(self, sensor: str, setup: Setup | None) -> list[Placement]:
        own = self._rows[sensor]
        if setup and (pinned := [row for row in own if row.deployment == setup.deployment]):
            return pinned
        if setup and setup.site:
            named = self._named[name_key(setup.site)]
            rows = [row for row in named if row.sensor == sensor and not row.deployment] or named
            if rows:
                return rows if len({(row.latitude, row.longitude) for row in rows}) == 1 else []
        if setup and _is_amended(setup):
            return []
        only = len(own) == 1 and not own[0].deployment and len(self._deployments[sensor]) <= bool(setup)
        return own if only and not (setup and setup.site and own[0].site) else []


def _is_amended(setup: Setup) -> bool:
    """`amend` makes such a setup for windows that it gives another site. No sensor can send such an id."""
    return "-" in setup.id
