"""One episode: a new fleet meets random faults, has some quiet hours to catch up, and is judged."""

import logging
import math
import random
import sqlite3
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import paho.mqtt.client as paho
from sqlalchemy import event

from rigs.faults import damage
from rigs.faults.boards import Board
from rigs.faults.broker import Broker, Client
from rigs.faults.oracle import Oracle, Verdict
from rigs.faults.scheduler import Process, Scheduler, current_process
from rigs.simulation import NEW_YEAR_S
from tinamou.store import schema
from tinamou.system.health import BoardHealth
from tinamou_tools.station.collecting.collector import Collector
from tinamou_tools.station.collecting.subscription import broker_from_options
from tinamou_tools.station.database.connection import Database

STATION = "station"
_MEAN_GAP_S = 50
_LEAST_QUIET_S = 4200  # the station looks for damage once an hour
_MOST_QUIET_S = 6 * 3600


@dataclass(frozen=True)
class Outcome:
    seed: int
    faults: Counter
    counts: Counter
    errors: list
    story: list  # each fault with its time, for whoever has to find out what went wrong


def run_episode(folder, seed, fault_count):
    with ExitStack() as stack:
        return Episode(folder, seed, stack).run(fault_count)


class Episode(logging.Handler):
    """It is also the log's handler, since the product's loops survive an exception and only log it."""

    def __init__(self, folder, seed, stack):
        super().__init__()
        self.folder, self.seed, self.random = folder, seed, random.Random(seed)
        self.scheduler = Scheduler(NEW_YEAR_S)
        self.oracle = Oracle(self.random, self.scheduler)
        self.broker = Broker(self.scheduler, self.oracle.note_acknowledged)
        self._faults, self._story, self._exceptions = Counter(), [], []
        self._next_faults = []  # each with its board
        self._replace_surroundings(stack)
        self.sensors, self.clones = [], {}
        # Consecutive seeds give each kind of link both a dense and a sparse model.
        for sensor, link, is_sparse in ("s1", "unmetered", seed % 2), ("s2", "metered", not seed % 2):
            text = f"link: {link}\nconnect_every: 10min\nwindow: {self.random.choice((1, 3, 5, 5))}min"
            source, clone = (
                Board(self, sensor, f"{sensor}{end}", text, 60 if is_sparse else 5) for end in "ab"
            )
            source.is_on, self.clones[source] = True, clone
            self.sensors.append(source)
        self.database = stack.enter_context(Database(str(folder / "station.sqlite"), writable=True))
        event.listen(self.database.engine, "checkout", lambda db, *_: db.execute("PRAGMA synchronous = OFF"))
        stack.callback(self.scheduler.kill_all)
        self._start_collector(0)

    def run(self, fault_count):
        while self._faults.total() < fault_count:
            self.scheduler.run(self.random.expovariate(1 / _MEAN_GAP_S) if self.random.random() < 0.85 else 1)
            self._add_fault()
        self._end_faults()
        for _ in range((_MOST_QUIET_S - _LEAST_QUIET_S) // 1800):
            if not (verdict := self._judge()).errors:
                break
            self.scheduler.run(1800)
        return Outcome(
            self.seed, self._faults, verdict.counts, self._exceptions + verdict.errors, self._story
        )

    def emit(self, record):
        if record.exc_info and not current_process().dead:
            self._exceptions.append(self.format(record))

    def _add_fault(self):
        boards = [board for board in (*self.sensors, *self.clones.values()) if board.is_running]
        if not boards:
            return
        board = self.random.choice(boards)
        for source in self.sensors:
            if source.is_running and self.random.random() < 0.4:
                source.images = [*source.images[-11:], source.take_image()]
        if self.random.random() < 0.3:  # it reaches a good time server
            board.is_synced, board.clock_error_s = True, 0
        if board not in self.sensors and self.random.random() < 0.5:
            board.is_on = False
            board.end_run("power cut", 0)
            return
        faults = [
            self._kill,
            self._power_cut,
            self._restart,
            self._restore,
            self._clone,
            self._step_clock,
        ] * 2
        faults += [self._shorten_sessions, self._reset_broker, self._cut_connection, self._take_link_down]
        faults += [self._lose_messages, self._double_messages, self._damage_store, self._damage_station] * 2
        faults += [self._kill_collector, self._step_clock]
        fault = self.random.choice(faults)
        if self._next_faults and self._next_faults[0][0].is_running:
            board, fault = self._next_faults.pop(0)
        if kind := fault(board):
            self._faults[kind] += 1
            where = f"{board.serial}, boot {board.read().boot} at {board.uptime_s():.0f} s"
            self._story.append(f"{self.scheduler.now_s - NEW_YEAR_S:.0f} s: {kind} ({where})")

    def _down_s(self):
        return self.random.choice((3, 5, 10, 30, 100, 400))

    def _kill(self, board, how="kill"):
        after_commits = self.random.choice((None, None, 0, 0, 1))
        board.end_run(how, self._down_s(), after_commits)
        return how if after_commits is None else f"{how} during a commit"

    def _power_cut(self, board):
        return self._kill(board, "power cut")

    def _restart(self, board):
        board.end_run(self.random.choice(("stop", "reboot")), self._down_s())
        return "orderly restart"

    def _restore(self, board):
        if not board.images:
            return None
        how = self.random.choice(("stop", "kill", "reboot", "power cut"))
        board.end_run(
            how, self._down_s(), image=self.random.choice(board.images[-self.random.choice((3, 12)) :])
        )
        return (
            "restored state, in the same boot" if how in ("stop", "kill") else "restored state, in a new boot"
        )

    def _clone(self, board):
        clone = self.clones.get(board)
        if not clone or not board.images or clone.is_on or clone.pipeline:
            return None
        clone.load(self.random.choice(board.images))
        clone.boot_up()
        clone.is_on = True
        return "cloned state"

    def _step_clock(self, board):
        """A wrong clock is mostly put right. Otherwise a time server is wrong, or someone sets a guess."""
        before_s = board.clock_error_s
        if before_s and self.random.random() < 0.7:
            board.is_synced, board.clock_error_s = True, 0
        else:
            board.clock_error_s += self.random.choice((-1, 1)) * self.random.choice(
                (2, 45, 1000, 3600, 90_000)
            )
        return "clock step forward" if board.clock_error_s > before_s else "clock step back"

    def _shorten_sessions(self, _):
        self.broker.longest_session_s = self.random.choice((0, 20, 120, 3600))
        for session in self.broker.sessions.values():
            if not session.client:
                session.expires_s = min(
                    session.expires_s, self.scheduler.now_s + self.broker.longest_session_s
                )
        return "short sessions"

    def _reset_broker(self, _):
        self.broker.forget_everything()
        self.broker.longest_session_s = math.inf
        return "broker loses its sessions and retained messages"

    def _cut_connection(self, board):
        self.broker.packets_until_cut[self.random.choice((board, STATION))] = self.random.randint(1, 12)
        return "connection cut between two packets"

    def _take_link_down(self, board):
        host = self.random.choice((board, STATION))
        length_s = 4000 if self.random.random() < 0.1 else 2 * self._down_s()
        until_s = self.broker.unreachable_until_s
        until_s[host] = max(until_s.get(host, 0), self.scheduler.now_s + length_s)
        self.broker.cut_off(host)
        return "network down"

    def _lose_messages(self, _):
        self.broker.mishaps += ["lose"] * self.random.choice((1, 2, 5, 12))
        return "lost messages"

    def _double_messages(self, _):
        if not self.broker.history or self.random.random() < 0.5:
            self.broker.mishaps += ["double"] * self.random.randint(1, 4)
            return "doubled messages"
        self.broker.route(self.random.choice(self.broker.history))
        return "old message delivered again"

    def _damage_store(self, board):
        """A failing card is likely to crash the daemon too, and to be replaced by a recent copy."""
        if not damage.damage_store(board, self.oracle, self.random):
            return None
        if self.random.random() < 0.5:
            self._next_faults = [(board, self._kill), (board, self._restore)]
        return "damaged row on a sensor"

    def _damage_station(self, _):
        return damage.damage_station(self.database, self.oracle, self.random) and "damaged row at the station"

    def _kill_collector(self, _):
        self._collector.dead = True
        self.broker.cut_off(STATION)
        self._start_collector(self._down_s())
        return "kill of the collector"

    def _start_collector(self, after_s):
        def collect():
            self.scheduler.wait(after_s)
            Collector(self.database, broker_from_options("mqtt://broker.invalid")).run()

        self._collector = Process(STATION)
        self.scheduler.spawn(self._collector, collect)

    def _end_faults(self):
        """The broker keeps its limit on sessions. The sensors stop listening, so that the truth is final."""
        for board in self.sensors:
            board.is_synced, board.clock_error_s, board.rest_s = True, 0, 10
        self.scheduler.run(600)
        for board in self.sensors:
            board.rest_s = 900  # far longer than a recorder's items, which saves time
        for clone in self.clones.values():
            clone.is_on = False
            if clone.pipeline:
                clone.end_run("power cut", 0)
        self.broker.mishaps.clear()
        self.broker.unreachable_until_s.clear()
        self.broker.packets_until_cut.clear()
        self.scheduler.run(_LEAST_QUIET_S)

    def _judge(self):
        """Windows that the sensors make meanwhile are not due yet."""
        contents = [damage.store_contents(board) for board in self.sensors]
        self.scheduler.run(700)
        cards, clones = (
            [board.holdings for board in boards] for boards in (self.sensors, self.clones.values())
        )
        with self.database.reading() as db:
            verdict = Verdict(self.oracle, db, cards, clones)
        for windows, setups in contents:
            verdict.expect_stored(windows, setups)
        return verdict

    def _replace_surroundings(self, stack):
        """Time, threads, the network, the board's identity and every random number come from the episode."""
        ids, scheduler = random.Random(f"ids {self.seed}"), self.scheduler

        def connect(*arguments):
            db = schema.connect(*arguments)
            db.create_function("random", 0, ids.random)
            if type(db) is not sqlite3.Connection:  # the card's model says what a sync would have kept
                (db.synchronous,) = db.execute("PRAGMA synchronous").fetchone()
                db.execute("PRAGMA synchronous = OFF")
                commit = db.commit
                db.commit = lambda: (
                    current_process().host.commit(db, commit) if current_process() else commit()
                )
            return db

        def serial():
            return current_process().host.serial

        replacements = {
            "secrets.token_hex": lambda count: ids.randbytes(count).hex(),
            "tinamou.link.states.random": ids,
            "tinamou.link.publisher.threading": scheduler,
            "tinamou.link.connection.time": scheduler,
            "tinamou.link.connection.paho": SimpleNamespace(
                **vars(paho) | {"Client": partial(Client, self.broker)}
            ),
            "tinamou.store.failover.connect": connect,
            "tinamou.daemon.board_serial": serial,
            "tinamou.daemon.ClipSaver": lambda *_: SimpleNamespace(
                problem=None, save_if_wanted=lambda *_: False
            ),
            "tinamou.worker.board_id": serial,
            "tinamou.worker.time": scheduler,
            "tinamou.status_reporter.board_id": serial,
            "tinamou.status_reporter.read_health": lambda _: BoardHealth(10_000, None, None),
            "tinamou.status_reporter.read_boot_notes": list,
            "tinamou.status_reporter.write_snapshot": lambda *_: None,
            "tinamou_tools.station.collecting.collector.threading": scheduler,
            "tinamou_tools.station.collecting.collector.time": scheduler,
        }
        for name, replacement in replacements.items():
            stack.enter_context(patch(name, replacement))
        for logger in map(logging.getLogger, ("tinamou", "tinamou_tools")):
            stack.enter_context(patch.multiple(logger, handlers=[self], propagate=False))
