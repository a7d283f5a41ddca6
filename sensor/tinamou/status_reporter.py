"""How the sensor is doing: the `status` message, its problems, and the file behind `tinamou status`."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from tinamou.audio.levels import Levels
from tinamou.audio.recorder import Recorder
from tinamou.audio.segments import SEGMENT_S, MissedReason
from tinamou.clips.saver import ClipSaver
from tinamou.config import Settings
from tinamou.link.publisher import STATUS_S, Publisher
from tinamou.report.messages import Scores, SensorHealth, State, Status
from tinamou.report.windows import TimeOrigin
from tinamou.status_file import LastDay, StatusSnapshot, write_snapshot
from tinamou.store.failover import FILE, FailoverStore
from tinamou.system.clock import Clock
from tinamou.system.health import BoardHealth, board_id, read_health
from tinamou.system.service import SystemdNotifier

log = logging.getLogger(__name__)

RESERVE_MB = 200
BOOT_NOTES_FOLDER = Path("/run/tinamou")
CLIPPING_PROBLEM = "The microphone is clipping. Turn its gain down."
_UNSYNCED = "The clock has not been set, so times are a guess. Give it a time server or a real-time clock."
_HOT_C = 80  # where a Pi starts to slow down
_RECENT_S = 3600
_MANY_RESTARTS = 3
_SATURATED_IN_A_ROW = 6
_LOOK_S = 1.0
_WRITE_S = 60.0
# The status file is rewritten whole, so these two bound what it writes to the card in a day.
MOST_LISTED_CLASSES = 200
_FEW_CLASSES = 50  # with more than these in the file, a new window waits for the next regular write
AFTER_START_S = 600.0  # after a start someone may be watching, so the file follows each change at once
_DOING = {
    "starting": "Starting",
    "listening": "Listening",
    "schedule": "Resting by its schedule",
    "microphone": "Not listening",
}


def live_origin(clock: Clock) -> TimeOrigin:
    reading = clock.read()
    return TimeOrigin(reading.boot, round(reading.boot_utc_s), "synced" if reading.synced else "unsynced")


def room_for_scores_mb(settings: Settings) -> int:
    """The free space that the store still needs to reach its cap, and a reserve for the system."""
    used_mb = 0
    with suppress(OSError):
        used_mb = (settings.state_dir / FILE).stat().st_size // 1_000_000
    return RESERVE_MB + max(0, settings.store_mb - used_mb)


class Problem(NamedTuple):
    """Programs go by `code`, which docs/sensor.md lists. `text` is for people, and has the remedy."""

    code: str
    text: str


def board_problems(health: BoardHealth, dipped: bool) -> list[Problem]:
    problems = []
    if dipped:
        text = "The supply voltage has dipped within the last hour. Check the battery and the cable."
        problems.append(Problem("voltage", text))
    if (health.temperature_c or 0) >= _HOT_C:
        problems.append(Problem("heat", f"The board is at {_HOT_C} °C or more. Give it shade and air."))
    if health.disk_free_mb is not None and health.disk_free_mb < RESERVE_MB / 2:
        text = f"The disk has less than {RESERVE_MB // 2} MB free. Make room, or use a larger card."
        problems.append(Problem("disk", text))
    return problems


def read_boot_notes() -> list[str]:
    """What the installer and its services want said in this boot, such as that an edit was refused."""
    try:
        texts = [path.read_text("utf-8", "replace") for path in sorted(BOOT_NOTES_FOLDER.glob("*.txt"))]
    except OSError:
        return []
    return [line[:500] for text in texts for line in text.splitlines()]


def microphone_problems(status: Status) -> list[str]:
    pairs = zip(status.problem_codes or (), status.problems or (), strict=False)
    return [text for code, text in pairs if code in ("microphone", "clipping")]


class Part(Protocol):
    """It logs its own problem."""

    problem: str | None


class StatusReporter:
    """`status` may be called from any thread, and the rest from the worker's.

    A `live` sensor has a microphone, and depends on its clock.
    """

    def __init__(
        self,
        settings: Settings,
        store: FailoverStore,
        clock: Clock,
        service: SystemdNotifier,
        restarts: int,
        live: bool,
    ) -> None:
        self._settings, self._store, self._clock, self._service = settings, store, clock, service
        self._restarts, self._live = restarts, live
        self.publisher: Publisher | None = None
        self.parts: list[Part] = []
        self.region_problem: str | None = None
        self._board = board_id()
        self._last_day = LastDay(store)
        self._levels: Levels | None = None
        self._factor: float | None = None
        self._saturated = 0
        self._doing = "starting"  # a key of `_DOING`
        self._started_s = clock.uptime_s()
        self.up_since_s: float | None = None  # when systemd was first told more than "Starting"
        self._overloaded_s = self._dipped_s = self._looked_s = self._written_s = -math.inf
        self._shown: object = None
        self._logged: set[str] = set()
        self._unwritten = True
        self._listed_classes = 0

    def note_heard(self, levels: Levels, spent_s: float, length_s: float) -> None:
        self._levels, self._doing = levels, "listening"
        self._saturated = self._saturated + 1 if levels.saturated else 0
        if length_s >= SEGMENT_S or self._factor is None:  # a short segment costs as much as a whole one
            self._factor = SEGMENT_S / max(spent_s, 1e-6)

    def note_missed(self, reason: MissedReason) -> None:
        if reason == "overload":
            self._overloaded_s = self._clock.uptime_s()
        elif reason != "stopped":
            self._levels, self._doing, self._saturated = None, reason, 0

    def note_windows(self, windows: Sequence[Scores]) -> None:
        self._last_day.add(windows)
        self._unwritten |= self._listed_classes <= _FEW_CLASSES

    def status(self, state: State, next_s: int | None) -> Status:
        origin, uptime_s = live_origin(self._clock), int(self._clock.uptime_s())
        levels, sensor = self._levels, str(self._settings.sensor)
        health = read_health(self._settings.state_dir)
        listening = state != "offline" and {"starting": None, "listening": True}.get(self._doing, False)
        problems = self._problems(health)
        holdings = self._store.holdings(sensor)
        return Status(
            v=1,
            sensor=sensor,
            state=state,
            time=origin.time(uptime_s),
            clock=origin.clock,
            boot=origin.boot,
            uptime_s=uptime_s,
            next_s=next_s,
            listening=listening,
            missed_for=self._doing if listening is False and state != "offline" else None,
            health=SensorHealth(
                level_dbfs=round(levels.level_dbfs) if levels else None,
                clipped=round(levels.clipped, 4) if levels else None,
                processing_factor=round(self._factor, 1) if self._factor else None,
                backlog=holdings.backlog,
                disk_free_mb=health.disk_free_mb,
                temperature_c=health.temperature_c,
                under_voltage=health.under_voltage,
                restarts=self._restarts,
                given_up=holdings.given_up,
            ),
            problems=tuple(problem.text for problem in problems),
            problem_codes=tuple(problem.code for problem in problems),
            board=self._board,
            streams=holdings.streams,
        )

    def tick(self) -> None:
        """Call often. It passes a change on to the broker, to systemd and to the status file."""
        now_s = self._clock.uptime_s()
        if now_s - self._looked_s < _LOOK_S:
            return
        self._looked_s = now_s
        problems = [problem.text for problem in self._problems(read_health(self._settings.state_dir))]
        for problem in set(problems) - self._logged - {part.problem for part in self.parts}:
            log.warning(problem)
        self._logged = set(problems)
        shown = problems, self._doing, self._link()
        if shown != self._shown:
            self._shown, self._unwritten = shown, True
            self._service.status(" ".join([f"{_DOING[self._doing]}, {self._link()}.", *problems]))
            if self.up_since_s is None and self._doing != "starting":
                self.up_since_s = now_s
            if self.publisher:
                self.publisher.status_changed()
        gap_s = 0 if now_s - self._started_s < AFTER_START_S else _WRITE_S
        if now_s - self._written_s >= (gap_s if self._unwritten else STATUS_S):
            self.write("online")

    def write(self, state: State) -> None:
        self._written_s, self._unwritten = self._clock.uptime_s(), False
        heard = self._last_day.summary(live_origin(self._clock))
        heard = replace(heard, classes=dict(islice(heard.classes.items(), MOST_LISTED_CLASSES)))
        self._listed_classes = len(heard.classes)
        snapshot = StatusSnapshot(v=1, status=self.status(state, None), link=self._link(), last_day=heard)
        write_snapshot(self._settings.state_dir, snapshot)

    def _link(self) -> str:
        if self.publisher is None:
            return "storing only"
        return "connected" if self.publisher.connected else "not connected"

    def _problems(self, health: BoardHealth) -> list[Problem]:
        reading = self._clock.read()
        now_s = reading.uptime_s
        if health.under_voltage:
            self._dipped_s = now_s
        problems = [
            *(Problem(_part_code(part), text) for part in self.parts if (text := part.problem)),
            *(Problem("store", text) for text in self._store.problems()),
            *(Problem("card", text) for text in read_boot_notes()),
            *(Problem("broker", text) for text in (self.publisher.problems() if self.publisher else ())),
        ]
        if self.region_problem:
            problems.append(Problem("region", self.region_problem))
        if now_s - self._overloaded_s < _RECENT_S:
            text = "The sensor fell behind within the last hour, and dropped sound. Use a smaller model."
            problems.append(Problem("overload", text))
        if self._saturated >= _SATURATED_IN_A_ROW:
            problems.append(Problem("clipping", CLIPPING_PROBLEM))
        if self._live and not reading.synced:
            problems.append(Problem("clock", _UNSYNCED))
        if self._restarts >= _MANY_RESTARTS and now_s - self._started_s < _RECENT_S:
            text = f"The daemon has restarted {self._restarts} times since boot. The log says why."
            problems.append(Problem("restarts", text))
        return problems + board_problems(health, dipped=now_s - self._dipped_s < _RECENT_S)


def _part_code(part: Part) -> str:
    return "microphone" if isinstance(part, Recorder) else "clips" if isinstance(part, ClipSaver) else "store"
