"""How a custom classifier's sound was prepared in training. It must be prepared in the same way to be scored.

BirdNET-Analyzer saves the settings in a table beside the classifier, and not in the classifier itself.
"""

from pathlib import Path

from tinamou.audio.segments import RATE_HZ, SEGMENT_S
from tinamou.errors import UsageError
from tinamou.model.frontends import Waveform
from tinamou_tools.bundles.birdnet.model_files import find_beside
from tinamou_tools.tables.sheets import column_key, find_sheet, read_text

TOP_HZ = 15_000  # BirdNET listens up to here


def trained_front_end(model: Path, usual: Waveform) -> Waveform:
    """The front end that gives the model its sound at the speed that it was trained on."""
    path = find_beside(model, f"{model.stem}.birdnet.train-params.csv", f"{model.stem}_Params.csv")
    if path is None:
        return usual
    settings = _read_settings(path)
    low_hz = _number(path, settings, "Bandpass filter minimum", 0)
    high_hz = _number(path, settings, "Bandpass filter maximum", TOP_HZ)
    if low_hz > 0 or high_hz < TOP_HZ:
        raise UsageError(
            f"{path}: the classifier was trained with a bandpass filter from {low_hz:g} to {high_hz:g} Hz, "
            "which a bundle does not apply, so its scores would be wrong. Train it again without the filter."
        )

    speed = _number(path, settings, "Audio speed", 1)
    slowest, fastest = TOP_HZ / (RATE_HZ / 2), SEGMENT_S / usual.length_s
    if not slowest <= speed <= fastest:
        cause = (
            f"it needs {usual.length_s * speed:g} s of sound at once, and a segment has {SEGMENT_S:g} s"
            if speed > fastest
            else f"it listens above {RATE_HZ // 2000} kHz, and sound is analysed only up to there"
        )
        raise UsageError(
            f"{path}: the classifier was trained at an audio speed of {speed:g}, so {cause}. "
            f"Train it again at a speed from {slowest:g} to {fastest:.2f}."
        )
    rate_hz = round(usual.rate_hz / speed)
    return Waveform(length_s=min(usual.shape[0] / rate_hz, SEGMENT_S), rate_hz=rate_hz)


def _read_settings(path: Path) -> dict[str, str]:
    """Up to version 2.4.0 the table has a column for each setting. Later versions write a row for each."""
    titles = {"parameter", "hiddenunits", "audiospeed"}
    sheet = find_sheet(path, read_text(path), lambda keys: not keys.isdisjoint(titles))
    if sheet is None or not sheet.rows or len(sheet.titles) < 2:
        raise UsageError(
            f"{path} does not hold training settings. Restore the file that BirdNET-Analyzer saved."
        )
    if sheet.column(["parameter"]) == 0:
        return {column_key(cells[0]): cells[1] for _, cells in sheet.rows}
    return dict(zip(map(column_key, sheet.titles), sheet.rows[0][1], strict=False))


def _number(path: Path, settings: dict[str, str], title: str, default: float) -> float:
    text = settings.get(column_key(title))
    try:
        return float(text.replace(",", ".")) if text else default
    except ValueError:
        raise UsageError(f"{path}: '{title}' is '{text}', which is not a number. Correct it.") from None
