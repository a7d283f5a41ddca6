"""The one place that wires the pipeline and starts its threads.

    microphone ─▶ recorder ─▶ inbox ─▶ worker ─▶ store ─▶ publisher ─▶ broker
                  (a thread)           (this     (the      (a thread)
    recordings ─▶ replay ────────────▶ thread)   store) ─▶ export ─▶ the card

`reporter` only watches, and tells the broker, systemd and `tinamou status` what it sees.
"""

import logging
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import tzinfo
from functools import partial
from pathlib import Path

from tinamou.audio.inbox import Inbox
from tinamou.audio.recorder import Recorder
from tinamou.audio.segments import Missed
from tinamou.clips.saver import ClipSaver
from tinamou.config import LoadedConfig, load_config
from tinamou.errors import TinamouError
from tinamou.link.publisher import Publisher
from tinamou.recordings.start_time import TimeSource
from tinamou.replay import Replay, UnfinishedError, plan
from tinamou.report.results import SPOOL_FOLDER, ResultsSpooler
from tinamou.status_reporter import StatusReporter, live_origin, room_for_scores_mb
from tinamou.store.boots import Resumption
from tinamou.store.failover import FailoverStore
from tinamou.system.clock import Clock
from tinamou.system.health import board_serial
from tinamou.system.service import SystemdNotifier
from tinamou.worker import Worker

log = logging.getLogger(__name__)

_SETTLED_S = 30  # after it has come up, the installer needs a few seconds to accept a new release


@dataclass(frozen=True)
class Pipeline:
    worker: Worker
    store: FailoverStore
    publisher: Publisher | None
    spooler: ResultsSpooler
    reporter: StatusReporter
    service: SystemdNotifier
    from_s: float | None  # where the time line stands, after an earlier run in this boot

    def confirm_upgrade_when_up(self, now_s: float) -> None:
        if self.reporter.up_since_s is not None and now_s - self.reporter.up_since_s >= _SETTLED_S:
            self.store.confirm_upgrade()


@contextmanager
def pipeline(loaded: LoadedConfig, clock: Clock, live: bool) -> Iterator[Pipeline]:
    """However the block ends, the open window is stored and the publisher says goodbye."""
    settings, service, publisher = loaded.settings, SystemdNotifier(), None
    clips = _clips(loaded)
    with ExitStack() as stack:
        cap_bytes = settings.store_mb * 10**6
        store = FailoverStore(
            settings.state_dir, board_serial(), cap_bytes, service.started_by_hand, tentative=live
        )
        stack.callback(store.close)
        past = store.resume(live_origin(clock), clock.uptime_s()) if live else Resumption()
        reporter = StatusReporter(settings, store, clock, service, past.restarts, live)
        reporter.region_problem = settings.site.region_problem(loaded.manifests) if live else None
        reporter.parts.append(clips)
        stack.callback(reporter.write, "offline")
        if loaded.broker:
            publisher = Publisher(loaded.broker, store, reporter.status, clock.uptime_s, settings.metered_s)
            reporter.publisher = stack.enter_context(publisher)
        worker = Worker(loaded, store, reporter, clips, publisher, past.edge)
        stack.callback(worker.finish)
        stack.callback(service.stopping)
        service.ready()
        from_s = past.until_s
        if from_s is not None and (now_s := clock.uptime_s()) > from_s:
            # The gap is a window of its own. If the store was put back from a copy, the gap overlaps windows
            # that were sent meanwhile, and a station that prefers those must lose no new scores with it.
            worker.take(Missed(from_s, now_s, "stopped"), live_origin(clock))
            worker.finish()
            from_s = now_s
        spooler = ResultsSpooler(store, settings.state_dir / SPOOL_FOLDER)
        yield Pipeline(worker, store, publisher, spooler, reporter, service, from_s)
        if reporter.up_since_s is not None:  # it came up, and is stopped in good order
            store.confirm_upgrade()


def listen(config_path: Path) -> None:
    """Run on the microphone until SIGTERM."""
    stopping, clock, inbox = _stop_signal(), Clock(), Inbox()
    loaded = load_config(config_path)
    settings = loaded.settings
    recorder = Recorder(settings.microphone, settings.timetable(), clock, inbox.put)
    with pipeline(loaded, clock, live=True) as line:
        line.reporter.parts.insert(0, recorder)
        log.info("Sensor %s has started, with the settings in %s.", settings.sensor, config_path)
        recorder.start(line.from_s)
        while not (stopping.is_set() or recorder.stuck):
            item, origin = inbox.get(timeout_s=1), live_origin(clock)
            line.store.set_clock(origin, clock.uptime_s())
            if item:
                line.worker.take(item, origin)
                line.service.feed_watchdog()  # only here, so that it vouches for recorder, worker and store
            line.spooler.tick(clock.uptime_s())
            line.reporter.tick()
            line.confirm_upgrade_when_up(clock.uptime_s())
        stuck = recorder.stuck
        recorder.stop()
        for item in inbox.drain():
            line.worker.take(item, live_origin(clock))
        if stuck:
            raise TinamouError(f"{recorder.problem} The scores are saved; start Tinamou again.")


def replay(
    config_path: Path, paths: Sequence[Path], zone: tzinfo | None = None, source: TimeSource | None = None
) -> None:
    """Run on recordings. It returns only if all of them are scored and delivered."""
    stopping, clock = _stop_signal(), Clock()
    loaded = load_config(config_path)
    playlist = plan(paths, zone or loaded.settings.zone, source)
    with pipeline(loaded, clock, live=False) as line:
        player = Replay(line.worker, line.store, loaded.settings.microphone.channel, clock.read().utc_s)
        for _ in player.run(playlist, line.publisher):
            if stopping.is_set():
                raise UnfinishedError("Stopped before the end. The same command goes on from here.")
            line.service.feed_watchdog()
            line.reporter.tick()


def _clips(loaded: LoadedConfig) -> ClipSaver:
    settings, thresholds = loaded.settings, [entry.threshold for entry in loaded.classes]
    folder, reserve_mb = settings.state_dir / "clips", partial(room_for_scores_mb, settings)
    return ClipSaver(settings.clips, folder, loaded.manifests, thresholds, reserve_mb)


def _stop_signal() -> threading.Event:
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    return stopping
