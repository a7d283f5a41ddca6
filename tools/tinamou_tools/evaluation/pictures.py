"""The report's pictures, as data URIs. Names stay in the page's text, where any script or `$` is safe."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tinamou.audio.segments import SEGMENT_S, Floats
from tinamou.recordings.files import read_excerpt
from tinamou_tools.evaluation.metrics import ClassSummary
from tinamou_tools.evaluation.ranking import Ranking
from tinamou_tools.labels.model import Event, LabelledRecording

BLUE, ORANGE, GREY = "#1f6390", "#d95f02", "#8a8f94"
_MOST_POINTS = 20_000


def precision_recall(ranking: Ranking, summary: ClassSummary, segments: int) -> str:
    figure, axes = _new_figure(2.3, 2.1, "Recall", "Precision")
    recall, precision = ranking.recall_and_precision()
    axes.step(np.r_[0, recall], np.r_[precision[0], precision], where="pre", color=BLUE, linewidth=1.4)
    axes.axhline(summary.positives / segments, color=GREY, linewidth=0.8, linestyle="--")
    if summary.precision is not None and summary.recall is not None:
        axes.plot(summary.recall, summary.precision, "o", color=ORANGE, clip_on=False)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    return _data_uri(figure, "png")


def float_against_int8(float_scores: Floats, scores: Floats) -> str:
    figure, axes = _new_figure(3.4, 3.2, "Score of the float original", "Score of the bundle")
    # Of very many points, those furthest from the diagonal are the ones to see.
    shown = np.argsort(np.abs(float_scores - scores), axis=None)[-_MOST_POINTS:]
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    axes.plot(float_scores.ravel()[shown], scores.ravel()[shown], ".", color=BLUE, markersize=3, alpha=0.4)
    return _data_uri(figure, "png")


def f1_by_epoch(folds: Sequence[Floats]) -> str:
    """Each fold is (epochs, 3): the epoch's number, and its F1 on training and on held-out recordings."""
    figure, axes = _new_figure(5.2, 2.6, "Epoch", "F1")
    for fold in folds:
        lines = axes.plot(fold[:, 0], fold[:, 1], GREY, fold[:, 0], fold[:, 2], BLUE, linewidth=0.9)
    axes.legend(lines, ["training", "validation"], fontsize=8, frameon=False, loc="lower right")
    axes.set(ylim=(0, 1.02))
    return _data_uri(figure, "png")


def spectrogram(recording: LabelledRecording, start_s: float, marked: Sequence[Event], top_hz: float) -> str:
    """One segment, with each frequency's steady noise taken away, so that faint calls show."""
    samples, rate_hz = read_excerpt(recording.path, recording.channel, start_s, SEGMENT_S)
    top_hz = min(top_hz, rate_hz / 2)
    size = round(160 * rate_hz / top_hz)  # 160 rows in the picture
    samples = np.pad(samples, (0, max(0, size - len(samples))))
    frames = np.lib.stride_tricks.sliding_window_view(samples, size)[:: max(1, len(samples) // 900)]
    level_db = 20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(size))[:, :161]) + 1e-6)
    level_db -= np.median(level_db, axis=0)

    figure, axes = _new_figure(5.2, 2.1, "Time in the recording (s)", "kHz")
    box = (start_s, start_s + len(samples) / rate_hz, 0, top_hz / 1000)
    loudest_db = max(18, np.percentile(level_db, 99.9))
    axes.imshow(level_db.T, cmap="Greys", vmin=1, vmax=loudest_db, origin="lower", aspect="auto", extent=box)
    for event in marked:
        low, high = (event.low_hz or 0) / 1000, min(event.high_hz or top_hz, top_hz) / 1000
        length_s = event.end_s - event.start_s
        axes.add_patch(Rectangle((event.start_s, low), length_s, high - low, fill=False, color=ORANGE))
    axes.set(xlim=box[:2], ylim=box[2:])
    axes.ticklabel_format(useOffset=False)
    return _data_uri(figure, "jpeg")


def _new_figure(width: float, height: float, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), dpi=140)
    axes = figure.add_axes((0.52 / width, 0.42 / height, 1 - 0.66 / width, 1 - 0.52 / height))
    axes.set_xlabel(x_label, fontsize=8)
    axes.set_ylabel(y_label, fontsize=8)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _data_uri(figure: Figure, kind: str) -> str:
    image = io.BytesIO()
    figure.savefig(image, format=kind)
    return f"data:image/{kind};base64,{base64.b64encode(image.getvalue()).decode()}"
