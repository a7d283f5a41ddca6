"""Spreading recordings over this machine's cores or a Dask cluster. Both are plain executors."""

import gc
import multiprocessing
import os
import queue
import re
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from tinamou.analyze.scoring import AnalyzedRecording
from tinamou.errors import TinamouError, UsageError, require_extra
from tinamou.recordings.files import RecordingError

MAX_JOBS = 61  # Windows can wait on no more processes
CLUSTER_WAIT_S = 30
_MAX_SUBMITTED = 1024

RecordingOrError = AnalyzedRecording | RecordingError


def core_count() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return usable or 1


@contextmanager
def process_pool(count: int) -> Iterator[Executor]:
    """Workers that end with this block, or with this process however it dies."""
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _exit_with_parent)
    others = set(multiprocessing.active_children())
    try:
        yield pool
    except BaseException:
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()  # else Ctrl+C would wait for each to finish its recording
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _exit_with_parent() -> None:
    def wait_and_exit() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_and_exit, daemon=True).start()


@contextmanager
def dask_cluster(address: str) -> Iterator[Executor]:
    # Dask's client takes a minute to give up on an address that it cannot parse.
    if not re.fullmatch(r"(?:(?:tcp|tls|wss?)://)?(?:[\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", address):
        raise UsageError(f"--scheduler: '{address}' is not an address such as tcp://10.0.0.5:8786.")
    require_extra("cluster", "distributed")
    from distributed import Client

    client, reason = None, ""
    try:
        client = Client(address, timeout=CLUSTER_WAIT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, OverflowError) as fault:
        reason = _first_line(fault)
    if client is None:
        gc.collect()  # a half-made client that lasts until exit hangs there for a minute
        raise TinamouError(
            f"No Dask scheduler answers at {address} ({reason}).\n"
            "Start one with 'dask scheduler', and give the address that it prints."
        )
    with client:
        try:
            client.wait_for_workers(1, timeout=CLUSTER_WAIT_S)
        except TimeoutError:
            raise TinamouError(
                f"{address} has no workers. Start some with 'dask worker {address}'."
            ) from None
        yield client.get_executor(pure=False)


def score_with(
    executor: Executor,
    score: Callable[[Path], AnalyzedRecording],
    paths: Iterable[Path],
    advance: Callable[[float], None],
) -> Iterator[tuple[Path, RecordingOrError]]:
    """Outcomes in the order in which they finish. `advance` is given 1 for each, and 0 while none does."""
    waiting = iter(paths)
    running: dict[Future[AnalyzedRecording], Path] = {}
    finished: queue.SimpleQueue[Future[AnalyzedRecording]] = queue.SimpleQueue()
    while True:
        for path in islice(waiting, _MAX_SUBMITTED - len(running)):
            try:
                future = executor.submit(score, path.absolute())
            except RuntimeError as fault:
                raise _worker_failed(path, fault) from None
            running[future] = path
            future.add_done_callback(finished.put)
        if not running:
            return
        try:
            future = finished.get(timeout=1)
        except queue.Empty:
            advance(0)
            continue
        path = running.pop(future)
        advance(1)
        yield path, _outcome(future, path)


def _outcome(future: Future[AnalyzedRecording], path: Path) -> RecordingOrError:
    try:
        return future.result()
    except RecordingError as fault:
        return fault
    except TinamouError:
        raise
    except Exception as fault:
        raise _worker_failed(path, fault) from None


def _worker_failed(path: Path, fault: Exception) -> TinamouError:
    return TinamouError(
        f"A worker failed before {path} was scored ({_first_line(fault)}).\n"
        "Check that each worker has Tinamou and enough memory, then run the same command again."
    )


def _first_line(fault: Exception) -> str:
    return str(fault).partition("\n")[0].rstrip(".")[:200] or type(fault).__name__
