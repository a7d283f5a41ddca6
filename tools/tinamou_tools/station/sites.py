"""Where each setup's windows were heard.

A site belongs to a deployment, never to a date. The fleet CSV's row for a deployment is the first of these:

1. the sensor's row with that id under `deployment`
2. the sensor's row with the site's name that the sensor itself gave
3. other sensors' rows with that name, if they agree on the coordinates
4. the sensor's only row, if it has had one deployment, and either it or the row names no site

With no row, the site has the sensor's own name and time zone for it, and no coordinates.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from tinamou.report.messages import Setup
from tinamou_tools.fleet import Fleet, Placement
from tinamou_tools.labels.sheets import name_key

_zone_names = cache(available_timezones)


@dataclass(frozen=True)
class Site:
    """Equal for all deployments at one place."""

    key: str
    latitude: float | None
    longitude: float | None
    name: str = field(compare=False)
    zone: ZoneInfo = field(compare=False)


class Sites:
    def __init__(self, setups: Mapping[tuple[str, str], Setup], fleet: Fleet | None) -> None:
        self.setups = setups
        self._rows: dict[str, list[Placement]] = defaultdict(list)
        self._named: dict[str, list[Placement]] = defaultdict(list)
        for row in fleet.placements if fleet else ():
            self._rows[row.sensor].append(row)
            self._named[name_key(row.site or "")].append(row)
        self._deployments: dict[str, set[str]] = defaultdict(set)
        for setup in setups.values():
            self._deployments[setup.sensor].add(setup.deployment)
        self._found: dict[tuple[str, str], Site] = {}

    def of(self, sensor: str, setup_id: str) -> Site:
        if (key := (sensor, setup_id)) not in self._found:
            self._found[key] = self._site(sensor, self.setups.get(key))
        return self._found[key]

    def deployment(self, sensor: str, setup_id: str) -> str:
        setup = self.setups.get((sensor, setup_id))
        return setup.deployment if setup else ""

    def common_names(self) -> dict[str, str]:
        classes = (entry for setup in self.setups.values() for entry in setup.classes)
        return {entry.name: entry.common_name for entry in classes if entry.common_name}

    def _site(self, sensor: str, setup: Setup | None) -> Site:
        row = self._row(sensor, setup) or Placement(0, sensor)
        name = row.site or (setup and setup.site)
        if not name:
            alone = len(self._deployments[sensor]) <= bool(setup)
            name = sensor if alone else f"{sensor}, deployment {setup.deployment if setup else 'unknown'}"
        told = setup.timezone if setup and setup.timezone in _zone_names() else None
        zone = ZoneInfo(row.timezone or told or "UTC")
        return Site(name_key(name), row.latitude, row.longitude, name, zone)

    def _row(self, sensor: str, setup: Setup | None) -> Placement | None:
        own = self._rows[sensor]
        if setup and (pinned := [row for row in own if row.deployment == setup.deployment]):
            return pinned[0]
        if setup and setup.site:
            named = self._named[name_key(setup.site)]
            rows = [row for row in named if row.sensor == sensor and not row.deployment] or named
            if rows:
                return rows[0] if len({(row.latitude, row.longitude) for row in rows}) == 1 else None
        only = len(own) == 1 and not own[0].deployment and len(self._deployments[sensor]) <= bool(setup)
        return own[0] if only and not (setup and setup.site and own[0].site) else None
