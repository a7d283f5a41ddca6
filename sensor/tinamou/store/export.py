"""The store's windows into a spool folder, at each start and daily. Root carries them to the boot partition.

The installer makes the folder on a card. Without it, nothing is exported.
"""

import logging
from contextlib import suppress
from pathlib import Path

from tinamou.report.batch import encode_batch
from tinamou.report.messages import Scores
from tinamou.report.results import MAX_BATCHES, SUFFIX, write_results
from tinamou.store.failover import FailoverStore
from tinamou.store.rows import fact, set_fact
from tinamou.store.store import Store

log = logging.getLogger(__name__)

SPOOL = "export"
_EVERY_S = 86_400
_RETRY_S = 600
_FILE_WINDOWS = 300
_MOST_SPOOLED = 500


class Export:
    def __init__(self, store: FailoverStore) -> None:
        self._store, self._spool, self._due_s = store, store.folder / SPOOL, 0.0

    def tick(self, uptime_s: float) -> None:
        """Call often. It writes one file at most, so that a long backlog never holds up scoring."""
        if uptime_s < self._due_s:
            return
        self._due_s = uptime_s + _RETRY_S
        with suppress(OSError):
            if sum(path.suffix == SUFFIX for path in self._spool.iterdir()) < _MOST_SPOOLED:
                self._due_s = uptime_s + self._store.use(_export, self._spool)


def _export(store: Store, spool: Path) -> float:
    """The seconds until there is more to do. A power cut before the commit only repeats some windows."""
    after = fact(store.db, "exported", int, 0)
    windows: list[Scores] = []
    batches: list[bytes] = []
    while len(batches) < MAX_BATCHES and (found := store.windows(after, _FILE_WINDOWS - len(windows))):
        after, more = found[-1][0], [window for _, window in found]
        batches.append(encode_batch(more))
        windows += more
    if windows:
        setups = list(filter(None, map(store.setup, dict.fromkeys(window.setup for window in windows))))
        try:
            write_results(spool, windows[0], setups, batches)
        except OSError as fault:  # the store would take it for a fault of the store
            log.warning("%s cannot be written: %s.", spool, fault.strerror)
            return _RETRY_S
        set_fact(store.db, "exported", after)
        store.commit()
    return 0 if windows and after < store.newest_id() else _EVERY_S
