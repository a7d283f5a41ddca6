"""Regions as Raven selection tables and Audacity label tracks."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

from tinamou.analyze.regions import DetectedRegion

RAVEN_COLUMNS = (
    "Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)",
    "Annotation", "Score",
)  # fmt: skip


def without_formula(cell: str) -> str:
    """A cell that no spreadsheet runs as a formula. Raven and Audacity cannot quote tabs or line breaks."""
    cell = " ".join(cell.replace("\t", " ").splitlines())
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


class RavenTable:
    """Writes the header at once, then a selection for each region. Raven refuses numbers that start at 0."""

    def __init__(self, out: TextIO, extra_columns: Sequence[str] = ()) -> None:
        self._out = out
        self._count = 0
        out.write("\t".join([*RAVEN_COLUMNS, *map(without_formula, extra_columns)]) + "\n")

    def add(self, region: DetectedRegion, channel: int = 1, extra: Iterable[str] = ()) -> None:
        self._count += 1
        cells = [
            f"{self._count}\tSpectrogram 1\t{channel}\t{region.start_s:.3f}\t{region.end_s:.3f}",
            f"{region.low_hz:.1f}\t{region.high_hz:.1f}\t{without_formula(region.label)}\t{region.score:.4f}",
            *map(without_formula, extra),
        ]
        self._out.write("\t".join(cells) + "\n")


def write_raven(
    out: TextIO, regions: Iterable[DetectedRegion], channel: int = 1, extra: Mapping[str, str] | None = None
) -> None:
    """One recording's table. `extra` maps further columns to the text that every row gets."""
    extra = extra or {}
    table = RavenTable(out, list(extra))
    for region in regions:
        table.add(region, channel, extra.values())


def write_audacity(out: TextIO, regions: Iterable[DetectedRegion], *, scores: bool = False) -> None:
    """One recording's labels. Audacity skips a fourth column, and to `train` a score there marks a guess."""
    for region in regions:
        score = f"\t{region.score:.4f}" if scores else ""
        out.write(f"{region.start_s:.6f}\t{region.end_s:.6f}\t{without_formula(region.label)}{score}\n")
