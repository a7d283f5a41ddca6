"""A board with its clock and its card, which runs the daemon's real pipeline on made-up sound.

A kill leaves the card's files as they are at that moment. A power cut leaves only the store, and undoes each
commit that was not synced: one under a weak `PRAGMA synchronous`, or one that a kill interrupted. So this
trusts SQLite to sync when it says so. `rigs/power.py` tests that on a real process.
"""

import shutil
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from greenlet import GreenletExit

from rigs.faults.oracle import Holdings
from rigs.faults.scheduler import Process
from rigs.simulation import TokenSegment, write_settings
from tinamou import daemon
from tinamou.audio.segments import Missed
from tinamou.config import LoadedConfig, load_settings
from tinamou.link.connection import Broker
from tinamou.report.messages import SetupClass
from tinamou.status_reporter import live_origin
from tinamou.system.clock import ClockReading

_NOISE = np.random.default_rng(0).normal(0, 0.01, 240).astype(np.float32)
_FULL = 2  # as `PRAGMA synchronous` gives it
_MENDED_S = 150  # by then, a new run has saved its setup again


@dataclass(frozen=True)
class Image:
    """A copy of a card, and what the oracle knows to be on it."""

    files: dict
    holdings: Holdings


class Board:
    """It is also its own `Clock`. `serial` tells it from a clone that runs under the same sensor name."""

    def __init__(self, episode, sensor, serial, settings_text, class_count):
        self._episode, self._scheduler, self._oracle = episode, episode.scheduler, episode.oracle
        self._random, self.sensor, self.serial = episode.random, sensor, serial
        config = write_settings(
            episode.folder / serial, f"sensor: {sensor}\n{settings_text}", "mqtt://broker.invalid"
        )
        self._settings, self._class_count = load_settings(config), class_count
        self._scores = None
        self._loaded_config = LoadedConfig(
            settings=self._settings,
            ensemble=SimpleNamespace(members=(), score=lambda _: self._scores),
            classes=tuple(
                SetupClass(name=name, slug=name, threshold=0.5) for name in self._oracle.labels(class_count)
            ),
            watched=(),
            broker=Broker(self._settings.mqtt, sensor),
        )
        self.holdings, self.images = Holdings(), []
        self.process = self.pipeline = None
        self.is_on, self.rest_s = False, None  # while it rests, the length of each item
        self._next_ending = self._remains = self._last_synced = None
        self._stopping, self._commits_to_live, self._down_s = False, None, 0
        self._heard_in_this_run = []
        self.boot_up()
        self._scheduler.spawn(Process(self), self._supervise)

    def uptime_s(self):
        return self._scheduler.now_s - self._boot.true_start_s

    def read(self):
        boot_utc_s = self._boot.true_start_s + self.clock_error_s
        if self.is_synced:
            self._oracle.note_clock(self._boot, boot_utc_s)
        return ClockReading(self._boot.name, self.uptime_s(), boot_utc_s, self.is_synced)

    def boot_up(self):
        """Without a sync, the clock goes on from some time in the past."""
        started_s = int(self._scheduler.now_s) - self._random.randint(1, 2)
        self._boot = self._oracle.add_boot(self.sensor, self.serial, started_s)
        self.is_synced = self._random.random() < 0.5
        self.clock_error_s = 0 if self.is_synced else -self._random.randint(30, 10**6)

    @property
    def is_running(self):
        return self.pipeline is not None and not (self._next_ending or self._stopping or self.process.dead)

    def end_run(self, how, down_s, after_commits=None, image=None):
        """`how` is 'stop', 'reboot', 'kill' or 'power cut'. With an `image`, the card is then replaced."""
        self._next_ending, self._down_s = (how, image), down_s
        if how in ("stop", "reboot"):
            self._stopping = True
        elif after_commits is None:
            self._die()
        else:
            self._commits_to_live = after_commits

    def take_image(self):
        holdings = self.holdings.copy()
        self._oracle.excuse_unsaved(holdings, self._heard_in_this_run, self._settings.window, "restore")
        return Image(self._files(), holdings)

    def load(self, image):
        self._write(image.files)
        self.holdings, self._last_synced = self.holdings.replaced_by(image.holdings), None

    def commit(self, db, commit):
        """Every commit of the store comes through here, so that a process can die just before or after it."""
        if self.process.dead or not db.in_transaction:
            return commit()
        dying = self._commits_to_live == 0
        if self._commits_to_live:
            self._commits_to_live -= 1
        synced = db.synchronous >= _FULL and not dying
        self._last_synced = None if synced else self._last_synced or self._files()
        if not dying or self._random.random() < 0.5:
            commit()
        if dying:
            self._die()
            raise GreenletExit
        return None

    def _die(self):
        how, _ = self._next_ending
        self._remains, self.process.dead, self._commits_to_live = self._files(), True, None
        if how == "power cut":
            files = self._last_synced or self._remains
            self._remains = {name: data for name, data in files.items() if name.startswith("store.sqlite")}
        self._oracle.excuse_unsaved(self.holdings, self._heard_in_this_run, self._settings.window, how)
        self._episode.broker.cut_off(self)

    def _supervise(self):
        while True:
            self._scheduler.wait(ready=lambda: self.is_on)
            self.process, self._heard_in_this_run = Process(self), []
            self._scheduler.spawn(self.process, self._run_daemon)
            self._scheduler.wait(ready=self.process.has_ended)
            self._episode.broker.cut_off(self)
            if self._remains:
                self._write(self._remains)
            how, image = self._next_ending
            self.pipeline = self._remains = self._next_ending = None
            self._stopping = False
            if image:
                self.load(image)
            self._scheduler.wait(self._down_s)
            self._scheduler.wait(ready=lambda: self.is_on)
            if how in ("reboot", "power cut"):
                self.boot_up()

    def _run_daemon(self):
        """As `daemon.listen`, with the microphone's items made here."""
        self.mends_setup = True
        with daemon.open_pipeline(self._loaded_config, self, live=True) as line:
            self.pipeline, started_s = line, self.uptime_s()
            end_s = started_s if line.resume_at_s is None else line.resume_at_s
            item = Missed(end_s, started_s + self._random.uniform(0.1, 3), "stopped")
            while True:
                self._scheduler.wait(item.end_s - self.uptime_s(), lambda: self._stopping)
                if self._stopping:
                    break
                self._take(item)
                if self.mends_setup and item.end_s > started_s + _MENDED_S:
                    self.holdings.setup_is_damaged = False
                item = self._item_from(item.end_s)
        self.process.dead = True  # a publisher that has not finished ends with its process

    def _item_from(self, start_s):
        if self.rest_s:
            return Missed(start_s, start_s + self.rest_s, "schedule")
        if self._random.random() < 0.03:
            return Missed(start_s, start_s + self._random.uniform(1, 10), "microphone")
        return TokenSegment(start_s, _NOISE, None, 10)

    def _take(self, item):
        self.pipeline.store.set_clock(origin := live_origin(self), self.uptime_s())
        if self.is_synced:
            self.holdings.add(self._boot.clock_settings[-1])
        if not isinstance(item, Missed):
            segment = self._oracle.add_segment(self._boot, item.start_s, self._class_count)
            self._scores = segment.scores(self._class_count)
            self._heard_in_this_run.append(segment)
            self.holdings.add(segment)
        self.pipeline.worker.process(item, origin)
        self.pipeline.reporter.report_changes()

    def _files(self):
        return {path.name: path.read_bytes() for path in self._settings.state_dir.iterdir()}

    def _write(self, files):
        shutil.rmtree(self._settings.state_dir, ignore_errors=True)
        self._settings.state_dir.mkdir()
        for name, data in files.items():
            (self._settings.state_dir / name).write_bytes(data)
