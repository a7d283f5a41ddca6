"""Bundles side by side on one thread: processor time and memory.

Each bundle has a process to itself, for a true peak of memory. They take turns, one at a time and round after
round, so that a change in the machine's speed falls on all alike. Each figure is the median of the rounds.
"""

import math
import platform
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tinamou.analyze.workers import process_pool
from tinamou.audio.segments import SEGMENT_S
from tinamou.model.bundle import load_bundle
from tinamou.model.classifier import Ensemble, load_ensemble
from tinamou.model.frontends import Waveform
from tinamou.model.timing import ScoringTimes, noise_segment, time_stages
from tinamou.progress import progress
from tinamou_tools.tables.terminal import aligned_columns

TURN_S = 0.3  # long enough to outweigh a coarse clock


@dataclass(frozen=True)
class BenchResult:
    """Times are milliseconds of processor time for one segment.

    `no_overlap_ms` is for a waveform bundle: its network alone, on windows laid end to end (3.33 of 3 s).
    """

    name: str
    front_end_ms: float
    network_ms: float
    pooling_ms: float
    end_to_end_ms: float
    end_to_end_range_ms: tuple[float, float]
    processing_factor: float
    no_overlap_ms: float | None
    peak_mb: float | None
    outside_xnnpack: list[str]


def bench(bundles: Sequence[str], rounds: int) -> list[BenchResult]:
    for bundle in bundles:
        load_bundle(bundle)  # refuse a bad one before any waiting
    with ExitStack() as stack:
        workers = [stack.enter_context(process_pool(1)) for _ in bundles]
        advance = stack.enter_context(progress("Timing", (rounds + 1) * len(bundles)))
        turns: list[list[ScoringTimes]] = [[] for _ in bundles]
        for _ in range(rounds + 1):
            for worker, bundle, taken in zip(workers, bundles, turns, strict=True):
                # The first turn only warms up, and shows how many passes fill a turn.
                repeats = math.ceil(TURN_S / max(2 * taken[0].end_to_end_s, 0.002)) if taken else 1
                taken.append(worker.submit(_time_one_turn, bundle, repeats).result())
                advance(1)
        return [
            worker.submit(_summarise_turns, bundle, taken[1:]).result()
            for worker, bundle, taken in zip(workers, bundles, turns, strict=True)
        ]


@cache
def _cached_ensemble(bundle: str) -> Ensemble:
    return load_ensemble([bundle])


def _time_one_turn(bundle: str, repeats: int) -> ScoringTimes:
    ensemble, samples = _cached_ensemble(bundle), noise_segment()
    ensemble.score(samples)  # the others' turns have emptied the cache, which would slow the first pass
    return time_stages(ensemble, samples, repeats)


def _summarise_turns(bundle: str, turns: list[ScoringTimes]) -> BenchResult:
    peak_mb = peak_memory_mb()
    (classifier,) = _cached_ensemble(bundle).members
    network_ms = 1000 * statistics.median(turn.network_s for turn in turns)
    totals_ms = [1000 * turn.end_to_end_s for turn in turns]
    front_end, no_overlap_ms = classifier.bundle.manifest.front_end, None
    if isinstance(front_end, Waveform):
        no_overlap_ms = network_ms / len(front_end.inputs(noise_segment())) * SEGMENT_S / front_end.length_s
    return BenchResult(
        name=classifier.bundle.folder.resolve().name,
        front_end_ms=1000 * statistics.median(turn.front_end_s for turn in turns),
        network_ms=network_ms,
        pooling_ms=1000 * statistics.median(turn.pooling_s for turn in turns),
        end_to_end_ms=statistics.median(totals_ms),
        end_to_end_range_ms=(min(totals_ms), max(totals_ms)),
        processing_factor=1000 * SEGMENT_S / statistics.median(totals_ms),
        no_overlap_ms=no_overlap_ms,
        peak_mb=peak_mb,
        outside_xnnpack=classifier.network.operators_outside_xnnpack(),
    )


def peak_memory_mb() -> float | None:
    """This process's highest resident size, in millions of bytes. Windows has no such count in Python."""
    if sys.platform == "win32":
        return None
    import resource

    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes / 1e6


def processor_name() -> str:
    with suppress(OSError):
        if named := re.findall(r"^(?:model name|Model)\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return f"{named[-1]} ({platform.machine()})"
    return f"{platform.processor()} ({platform.machine()})".strip()


def as_table(results: Sequence[BenchResult]) -> str:
    """Format the results as a table, followed by notes on the baseline and on slow operators."""
    rows = [["Bundle", "Front end", "Network", "Pooling", "End to end", "Range", "Factor", "Peak MB"]]
    rows += [
        [
            one.name,
            *(f"{ms:.2f}" for ms in (one.front_end_ms, one.network_ms, one.pooling_ms, one.end_to_end_ms)),
            "{:.2f}-{:.2f}".format(*one.end_to_end_range_ms),
            f"{one.processing_factor:.0f}" if one.processing_factor >= 10 else f"{one.processing_factor:.1f}",
            f"{one.peak_mb:.0f}" if one.peak_mb else "",
        ]
        for one in results
    ]
    notes = [note for one in results for note in _table_notes(one, results)]
    return "\n".join([*aligned_columns(rows), "", *notes]).rstrip()


def _table_notes(one: BenchResult, results: Sequence[BenchResult]) -> Iterator[str]:
    # The baseline is the slowest waveform bundle, which is the stock BirdNET where that is among them.
    if one.no_overlap_ms and one is max(results, key=lambda result: result.no_overlap_ms or 0):
        yield f"{one.name}: its network alone, with no overlap, takes {one.no_overlap_ms:.2f} ms."
        for other in results:
            if other is not one:
                ratio = one.no_overlap_ms / other.end_to_end_ms
                yield f"  That is {ratio:.1f} times what {other.name} takes end to end."
    if one.outside_xnnpack:
        yield f"{one.name}: outside XNNPACK are {', '.join(sorted(set(one.outside_xnnpack)))}."
