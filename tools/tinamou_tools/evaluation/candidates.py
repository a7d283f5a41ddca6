"""Computer-aided labelling: a table of candidates beside each recording, for a person to review."""

import io
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tinamou.analyze.regions import DetectedRegion, find_regions, merge_regions
from tinamou.analyze.tables import write_audacity, write_raven
from tinamou.audio.levels import is_flat
from tinamou.audio.segments import Gap
from tinamou.errors import UsageError
from tinamou.model.classifier import Ensemble
from tinamou.progress import progress
from tinamou.recordings.decoder import read_header
from tinamou.recordings.files import RecordingError, duration_s, find_recordings, read_segments
from tinamou.recordings.true_time import describe_gaps
from tinamou_tools.labels.table import CANDIDATES_IN_NAME, UNREVIEWED_MARK, WHOLE_RECORDING

log = logging.getLogger(__name__)

# Candidates need only this share of a class's threshold, since a missed call costs more than a false one.
THRESHOLD_SHARE = 0.5

RAVEN_STEPS = (
    "In Raven, set each Review to yes or no. Set it to yes for '(whole recording)' once no call is missing.\n"
    "Without that column, as in Raven Lite, start each Annotation with 'yes:' or 'no:'."
)
AUDACITY_STEPS = (
    "In Audacity, delete the '?' of each true label, and replace that of each false one with 'no:'.\n"
    "Delete the '?' of '(whole recording)' once no call is missing."
)


@dataclass
class SuggestOutcome:
    tables: int = 0
    candidates: int = 0
    kept: list[Path] = field(default_factory=list)  # tables that were there already
    faults: list[RecordingError] = field(default_factory=list)


def suggest(
    ensemble: Ensemble,
    paths: Sequence[Path],
    out: Path | None,
    audacity: bool,
    threshold: float | None,
    channel: int,
) -> SuggestOutcome:
    """Under `out`, the tables lie in folders like those of the recordings. No file is ever overwritten."""
    if audacity and channel != 1:
        raise UsageError("An Audacity label track cannot name a channel. Use --format raven with --channel.")
    tables = _table_paths(paths, out, ".txt" if audacity else ".selections.txt")
    done = SuggestOutcome()
    with progress("Finding candidates", len(tables)) as advance:
        for table, recording in tables.items():
            try:
                if table.exists():
                    done.kept.append(table)
                else:
                    regions = find_candidates(ensemble, recording, threshold, channel)
                    _write_table(table, regions, audacity, channel)
                    done.tables += 1
                    done.candidates += len(regions) - 1
            except RecordingError as fault:
                done.faults.append(fault)
            advance(1)
    return done


def find_candidates(
    ensemble: Ensemble, path: Path, threshold: float | None, channel: int
) -> list[DetectedRegion]:
    """Return a region that covers the whole recording, followed by the candidates."""
    regions, flat = [], []
    for segment in read_segments(path, channel):
        if is_flat(segment.samples):
            flat.append(Gap(segment.start_s, segment.end_s, "flat"))
            continue
        for member in ensemble.members:
            least = [
                THRESHOLD_SHARE * c.threshold if threshold is None else threshold for c in member.classes
            ]
            regions += merge_regions(
                find_regions(member, member.steps(segment.samples), segment.start_s, least)
            )
    for line in describe_gaps(path, flat):
        log.warning("%s", line)
    length_s, top_hz = duration_s(path), read_header(path).rate_hz / 2
    candidates = [DetectedRegion(0, length_s, WHOLE_RECORDING, 0, 0, top_hz)]
    for region in merge_regions(regions):
        end_s = min(region.end_s, length_s)
        low_hz, high_hz = min(region.low_hz, top_hz), min(region.high_hz, top_hz)
        if end_s - region.start_s > 0.002:  # shorter ones would be written with no length
            candidates.append(replace(region, end_s=end_s, low_hz=low_hz, high_hz=high_hz))
    return candidates


def _table_paths(paths: Sequence[Path], out: Path | None, suffix: str) -> dict[Path, Path]:
    tables: dict[Path, Path] = {}
    for path in paths:
        root = path if path.is_dir() else path.parent
        for recording in find_recordings([path]):
            folder = recording.parent
            if out:
                folder = out / (root.resolve().name if len(paths) > 1 else "") / folder.relative_to(root)
            table = folder / f"{recording.stem}{CANDIDATES_IN_NAME}{suffix}"
            if (other := tables.setdefault(table, recording)) != recording:
                raise UsageError(f"{other} and {recording} would share the table {table}. Rename one.")
    return tables


def _write_table(table: Path, regions: list[DetectedRegion], audacity: bool, channel: int) -> None:
    text = io.StringIO()
    if audacity:
        write_audacity(
            text, (replace(region, label=f"{UNREVIEWED_MARK} {region.label}") for region in regions)
        )
    else:
        write_raven(text, regions, channel, {"Review": "todo"})
    table.parent.mkdir(parents=True, exist_ok=True)
    with table.open("x", encoding="utf-8") as file:
        file.write(text.getvalue())
