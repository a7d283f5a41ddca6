"""Moving what can be read from one store into another, when a disk fails and when it comes back."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tinamou.report.windows import Epoch, summarise
from tinamou.store import retention
from tinamou.store.schema import UNREADABLE, connect_read_only, fact, set_fact
from tinamou.store.store import Store


def rescue(path: Path, target: Store, limit: int, intact: bool) -> None:
    """Copy up to `limit` undelivered windows out of a failed file, skipping whatever cannot be read."""
    try:
        db = connect_read_only(path)
    except UNREADABLE:
        return
    with closing(db):
        source = Store(db, target.board, 0)
        _copy_knowledge(source, target)
        for (row,) in _rows(db, f"SELECT id FROM outbox ORDER BY id LIMIT {limit}"):
            try:
                ((_, window),) = source.windows(row - 1, 1)
                setup = source.setup(window.setup)
            except (*UNREADABLE, ValueError):
                continue
            target.add_setup(setup)
            target.add_window(window, None)
            if row % 500 == 0:
                target.commit()
        if intact:
            with suppress(*UNREADABLE):
                _rescue_open_window(source, target)
    target.commit()


def _rescue_open_window(source: Store, target: Store) -> None:
    """The very window that the file will make of it at a later start, so that it never counts twice."""
    draft = source.leftover()
    for head in draft.cut_short() if draft else ():
        if number := source.next_number(head.setup.sensor):
            target.add_setup(head.setup)
            target.add_window(summarise(head, *number), head.entries)
            target.rescued_head = head


def write_back(memory: Store, disk: Store) -> None:
    """Copy all that was kept in memory to the disk. Safe to repeat after a failure."""
    _copy_knowledge(memory, disk)
    disk.rescued_head = memory.rescued_head
    waiting = {row for (row,) in memory.db.execute("SELECT id FROM outbox")}
    after = 0
    while found := memory.windows(after, 100):
        for after, window in found:
            disk.add_setup(memory.setup(window.setup))
            disk.add_window(window, memory.entries(window.stream, window.seq))
            if after not in waiting:
                disk.acknowledge([window])
        disk.commit()
    for setup_id in memory.waiting_setups():
        disk.set_setup_waiting(setup_id, True)
    retention.count_given_up(disk.db, retention.given_up(memory.db))
    # Last, so that no recording counts as scored before its windows are here.
    disk.save([], None, dict(memory.db.execute("SELECT * FROM replayed")))


def _copy_knowledge(source: Store, target: Store) -> None:
    """The deployment, and when each boot was."""
    deployment = None
    with suppress(*UNREADABLE):
        deployment = fact(source.db, "deployment", tuple[str, str], ("", ""))
    if deployment and deployment[1]:
        set_fact(target.db, "deployment", deployment)
    for boot, utc_s, clock in _rows(source.db, "SELECT boot, utc_s, clock FROM boots"):
        if clock in ("synced", "unsynced") and isinstance(utc_s, int):
            target.set_clock(Epoch(boot, utc_s, clock))


def _rows(db: sqlite3.Connection, query: str) -> Iterator[Any]:
    """As far as they can be read."""
    with suppress(*UNREADABLE):
        yield from db.execute(query)
