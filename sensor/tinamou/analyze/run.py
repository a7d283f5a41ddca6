"""Find the recordings, score those not yet scored, then write them all out in order."""

import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import Literal

from tinamou.analyze import workers
from tinamou.analyze.formats import TableWriter, write_not_listened
from tinamou.analyze.output import OutputFiles, not_listened_path, track_paths
from tinamou.analyze.results import ResumeCache, open_resume_cache, result_key, resume_path
from tinamou.analyze.scoring import AnalyzedRecording, ScoringJob, fingerprint, score_recording
from tinamou.analyze.summary import AnalysisSummary, describe_model
from tinamou.errors import TinamouError
from tinamou.model.classifier import Ensemble, load_ensemble
from tinamou.progress import progress
from tinamou.recordings.files import RecordingError, find_recordings
from tinamou.recordings.start_time import TimeSource
from tinamou.recordings.true_time import describe_gaps


@dataclass(frozen=True, kw_only=True)
class AnalyzeOptions:
    models: Sequence[str]
    format: Literal["csv", "raven", "audacity"] = "csv"
    everything: bool = False
    output: Path | None = None
    channel: int = 1
    zone: tzinfo | None = None
    threshold: float | None = None
    time_from: TimeSource | None = None
    jobs: int | None = None
    scheduler: str | None = None


def analyze(paths: Sequence[Path], options: AnalyzeOptions) -> AnalysisSummary:
    recordings = find_recordings(paths)
    output, outputs = options.output, OutputFiles()
    tracks = track_paths(paths, recordings, output) if options.format == "audacity" else {}
    gap_list = not_listened_path(output, is_folder=bool(tracks))
    for table in filter(None, [*(tracks.values() or [output]), gap_list]):
        outputs.check(table)

    ensemble = load_ensemble(options.models)
    for member in ensemble.members:
        print(describe_model(member.bundle.manifest), file=sys.stderr)
    job = job_for(ensemble, options)
    keys = {path: result_key(job, path) for path in recordings}
    with open_resume_cache(resume_path(output, is_folder=bool(tracks))) as results:
        todo = [path for path in recordings if keys[path] not in results]
        if done := len(recordings) - len(todo):
            print(f"Resuming: {done} of {len(recordings)} recordings are already scored.", file=sys.stderr)
        with (
            progress("Scoring", len(todo)) as advance,
            closing(_score(ensemble, job, todo, options, advance)) as outcomes,
        ):
            for path, outcome in outcomes:
                if isinstance(outcome, AnalyzedRecording):
                    results[keys[path]] = outcome
                else:
                    print(f"Skipped: {outcome}", file=sys.stderr)

        scored = [path for path in recordings if keys[path] in results]
        if not scored:
            raise TinamouError("No recording could be scored.")  # which leaves an older table as it is
        write = getattr(TableWriter(ensemble, job), options.format)
        tables = [(tracks[path], [path]) for path in scored] if tracks else [(output, scored)]
        for destination, members in tables:
            with outputs.open(destination) as out:
                write(out, ((path, results[keys[path]]) for path in members))

        summary = AnalysisSummary(ensemble.classes, job.threshold, skipped=len(recordings) - len(scored))
        for path in scored:
            summary.add(one := results[keys[path]])
            for line in [*one.warnings, *describe_gaps(path, one.gaps)]:
                print(line, file=sys.stderr)
        if gap_list:
            _list_gaps(outputs, gap_list, summary, results, keys)
    return summary


def _list_gaps(
    outputs: OutputFiles, to: Path, summary: AnalysisSummary, results: ResumeCache, keys: dict[Path, bytes]
) -> None:
    if summary.skipped or summary.with_gaps:
        with outputs.open(to) as out:
            write_not_listened(out, ((path, results.get(key)) for path, key in keys.items()))
        print(f"{to} lists what was not listened to.", file=sys.stderr)
    else:
        outputs.check(to)
        to.unlink(missing_ok=True)  # an earlier run's list would now be wrong


def job_for(ensemble: Ensemble, options: AnalyzeOptions) -> ScoringJob:
    # Workers have their own working folder, and their own copy of the shipped models.
    models = tuple(str(Path(name).absolute()) if Path(name).is_dir() else name for name in options.models)
    regions = options.format != "csv" and not options.everything
    return ScoringJob(
        models=models,
        fingerprint=fingerprint(ensemble),
        channel=options.channel,
        zone=options.zone,
        find_regions=regions,
        everything=options.everything,
        threshold=options.threshold,
        time_from=options.time_from,
    )


def _score(
    ensemble: Ensemble,
    job: ScoringJob,
    paths: list[Path],
    options: AnalyzeOptions,
    advance: Callable[[float], None],
) -> Generator[tuple[Path, workers.RecordingOrError], None, None]:
    """In the order in which they finish: on a cluster, on several cores, or in this process."""
    count = min(options.jobs or workers.core_count(), len(paths), workers.MAX_JOBS)
    if count > 1 or (options.scheduler and paths):
        with (
            workers.dask_cluster(options.scheduler)
            if options.scheduler
            else workers.process_pool(count) as executor
        ):
            yield from workers.score_with(executor, job, paths, advance)
        return
    for path in paths:
        try:
            yield path, score_recording(ensemble, job, path, advance)
        except RecordingError as fault:
            advance(1)
            yield path, fault
