"""A row for each window and class.

A large model has hundreds of classes that are never heard. They get rows only if they are asked for by name.
Every other class gets a row in each window that was scored for it, so its effort can be added up.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain
from typing import TextIO

from tinamou_tools.station.export.selection import Record, Selection, Table
from tinamou_tools.station.overlaps import ANY, Share

TITLES = (
    "sensor", "site", "latitude", "longitude", "deployment", "stream", "seq", "setup", "start", "end",
    "local_start", "clock", "listened_s", "missed_s", "missed_for", "interference", "level_dbfs",
    "label", "threshold", "detections", "mean", "max", "bins",
)  # fmt: skip


def write_tidy(out: TextIO, selection: Selection, untimed: bool) -> None:
    """Where nothing was listened to, the scores are empty, which is not zero."""

    def records() -> Iterator[Record]:
        return chain(selection.timed(second_boards=True), selection.untimed() if untimed else ())

    table, setups = Table(out, TITLES), selection.sites.setups
    listed = selection.labels
    if not listed and any(setup.v == 2 for setup in setups.values()):
        listed = {label for record in records() for label in record.window.classes}
    thresholds = {
        key: {one.name: one.threshold for one in setup.targets if setup.v == 1 or one.name in listed}
        for key, setup in setups.items()
    }
    for record in records():
        window, site = record.window, record.site
        times = _utc(window.start), _utc(window.end), window.start.astimezone(site.zone).isoformat()
        identity = (
            *(window.sensor, site.name, site.latitude, site.longitude),
            *(
                selection.sites.deployment(window.sensor, window.setup),
                window.stream,
                window.seq,
                window.setup,
            ),
            *(times if record.day else (None, None, None)),
            window.clock,
        )
        conditions = (
            *(round(sum(record.missed_s.values()), 1), _pairs(record.missed_s.items())),
            *(_pairs(window.interference.items()), window.level_dbfs),
        )
        limits = thresholds.get((window.sensor, window.setup), {})
        labels = dict.fromkeys(
            window.classes if window.v == 1 and window.classes else [*limits, *window.classes]
        )
        # A window with no class to name has one row for its effort.
        for label in (
            [label for label in labels if selection.wants(label)] if labels or selection.labels else [ANY]
        ):
            if not window.listened_s:
                table.add((*identity, 0, *conditions, label, limits.get(label), None, None, None, None))
            elif share := next((one for one in record.shares if label in one.labels), None):
                table.add(
                    (
                        *identity,
                        share.listened_s,
                        *conditions,
                        label,
                        limits.get(label),
                        *_scores(share, label),
                    )
                )


def _scores(share: Share, label: str) -> tuple[object, ...]:
    """The columns from `detections` to `bins`. Those that are not known are empty."""
    if (scores := share.classes.get(label)) is None:
        return 0, None, None, None
    if share.trimmed:
        return scores.detections, None, max((score for _, score in scores.segments), default=None), None
    return scores.detections, scores.mean, scores.max, "|".join(map(str, scores.bins))


def _utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _pairs(pairs: Iterable[tuple[str, float]]) -> str:
    return "|".join(f"{name}:{amount}" for name, amount in pairs)
