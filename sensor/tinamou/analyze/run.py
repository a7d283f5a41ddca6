"""Find the recordings, score those not yet scored, then write them all out in order."""

import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import Literal

from tinamou.analyze import workers
from tinamou.analyze.formats import Tables
from tinamou.analyze.output import Outputs, track_paths
from tinamou.analyze.results import open_results, result_key, resume_path
from tinamou.analyze.scoring import Job, Scored, fingerprint, score_recording, thresholds
from tinamou.audio.recordings import RecordingError, find_recordings
from tinamou.errors import TinamouError
from tinamou.model.classifier import Ensemble, load_ensemble
from tinamou.progress import progress


@dataclass(frozen=True, kw_only=True)
class Options:
    models: Sequence[str]
    format: Literal["csv", "raven", "audacity"] = "csv"
    everything: bool = False
    output: Path | None = None
    channel: int = 1
    zone: tzinfo | None = None
    jobs: int | None = None
    scheduler: str | None = None


@dataclass
class Summary:
    scored: int
    skipped: int
    listened_s: float = 0
    detections: int = 0


def analyze(paths: Sequence[Path], options: Options) -> Summary:
    recordings = find_recordings(paths)
    output, outputs = options.output, Outputs()
    tracks = track_paths(paths, recordings, output) if options.format == "audacity" else {}
    for table in tracks.values() or filter(None, [output]):
        outputs.check(table)

    ensemble = load_ensemble(options.models)
    job = job_for(ensemble, options)
    keys = {path: result_key(job, path) for path in recordings}
    with open_results(resume_path(output, is_folder=bool(tracks))) as results:
        todo = [path for path in recordings if keys[path] not in results]
        if done := len(recordings) - len(todo):
            print(f"Resuming: {done} of {len(recordings)} recordings are already scored.", file=sys.stderr)
        with (
            progress("Scoring", len(todo)) as advance,
            closing(_score(ensemble, job, todo, options, advance)) as outcomes,
        ):
            for path, outcome in outcomes:
                if isinstance(outcome, Scored):
                    results[keys[path]] = outcome
                else:
                    print(f"Skipped: {outcome}", file=sys.stderr)

        scored = [path for path in recordings if keys[path] in results]
        if not scored:
            raise TinamouError("No recording could be scored.")  # which leaves an older table as it is
        write = getattr(Tables(ensemble, options.channel, options.everything), options.format)
        tables = [(tracks[path], [path]) for path in scored] if tracks else [(output, scored)]
        for destination, members in tables:
            with outputs.open(destination) as out:
                write(out, ((path, results[keys[path]]) for path in members))

        summary, least = Summary(len(scored), len(recordings) - len(scored)), thresholds(ensemble.classes)
        for one in (results[keys[path]] for path in scored):
            summary.listened_s += one.duration_s
            summary.detections += int((one.matrix(ensemble.classes) >= least).sum())
    return summary


def job_for(ensemble: Ensemble, options: Options) -> Job:
    # Workers have their own working folder, and their own copy of the shipped models.
    models = tuple(str(Path(name).absolute()) if Path(name).is_dir() else name for name in options.models)
    regions = options.format != "csv" and not options.everything
    return Job(models, fingerprint(ensemble), options.channel, options.zone, regions)


def _score(
    ensemble: Ensemble, job: Job, paths: list[Path], options: Options, advance: Callable[[float], None]
) -> Generator[tuple[Path, workers.Outcome], None, None]:
    """In the order in which they finish: on a cluster, on several cores, or in this process."""
    count = min(options.jobs or workers.core_count(), len(paths), workers.MAX_JOBS)
    if count > 1 or (options.scheduler and paths):
        with (
            workers.cluster(options.scheduler) if options.scheduler else workers.processes(count) as executor
        ):
            yield from workers.score_with(executor, job, paths, advance)
        return
    for path in paths:
        try:
            yield path, score_recording(ensemble, job, path, advance)
        except RecordingError as fault:
            advance(1)
            yield path, fault
