"""The steps that `deploy/install.sh` and the units call. A refusal is the last line on standard error.

After a refused update, a newer installer calls an older release's steps, so their names must not change.
"""

import importlib
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from tinamou.boot import board, card
from tinamou.clips.speech import SpeechDetector
from tinamou.config import load_config, load_settings
from tinamou.errors import SettingsError, TinamouError
from tinamou.model.bundle import shipped_names
from tinamou.model.classifier import load_ensemble
from tinamou.report import results
from tinamou.report.results import SPOOL_FOLDER
from tinamou.status_reporter import BOOT_NOTES_FOLDER
from tinamou.system.files import write_atomically

BOOT, HOME, CONFIG = Path("/boot/firmware"), Path("/opt/tinamou"), Path("/etc/tinamou/tinamou.yaml")
TYPED, GOOD, COPY = BOOT / card.SETTINGS_FILE, HOME / "good", HOME / "typed.yaml"
RELEASE = Path(sys.prefix).resolve()


def prove(config: str | None = None) -> None:
    """Load all that the daemon needs, and run inference: each bundle checks its own self-test."""
    for module in ("tinamou.cli", "tinamou.boot.attend", "tinamou.daemon", "systemd.journal", "sounddevice"):
        importlib.import_module(module)
    if config is None:
        for name in shipped_names():
            load_ensemble([name])
    elif load_config(Path(config)).settings.clips.enabled:
        SpeechDetector()


def stage() -> None:
    """Print the folder of this release with the card's settings, after making it."""
    if COPY.exists() and not (TYPED.exists() and TYPED.read_bytes().strip(b"\0")):
        write_atomically(TYPED, COPY.read_bytes())  # a power cut tore it
    intake, folder = _from_card()
    if folder != GOOD.resolve():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(0o750)
        shutil.chown(folder, group="tinamou")
        intake.write(folder)
        (folder / "release").symlink_to(RELEASE)
    print(folder)


def settle() -> None:
    """Apply what runs to the board. If it is what the card asks for, the card's secrets can go."""
    notes = board.configure(load_settings(CONFIG), BOOT)
    with suppress(SettingsError):
        if _from_card()[1] == GOOD.resolve():
            if not COPY.exists() or COPY.read_bytes() != TYPED.read_bytes():
                write_atomically(COPY, TYPED.read_bytes(), 0o600)
            card.remove_secrets(TYPED)
    if (BOOT / f"{card.SETTINGS_FILE}.txt").exists():
        notes.append(f"{TYPED.name}.txt is not read. Save it as {TYPED.name}, or delete it.")
    _note("board", notes)


def attend() -> None:
    from tinamou.boot import attend

    try:
        settle()
    except OSError as fault:
        _note("board", [f"{fault.filename}: {fault.strerror}. The card may be failing."])
    attend.attend(CONFIG, BOOT)


def carry() -> None:
    settings = load_settings(CONFIG)
    try:
        results.copy_results(settings.state_dir / SPOOL_FOLDER, BOOT, settings.results_mb * 10**6)
        _note("results", [])
    except TinamouError as fault:
        _note("results", [str(fault)])
    except OSError as fault:
        _note("results", [f"Results cannot be written to the boot partition ({fault.strerror}), and wait."])


def _from_card() -> tuple[card.SettingsPackage, Path]:
    intake = card.with_secrets(card.package_settings(TYPED), GOOD)
    return intake, HOME / "installations" / intake.digest(RELEASE.name)


def _note(name: str, lines: list[str]) -> None:
    write_atomically(BOOT_NOTES_FOLDER / f"{name}.txt", "\n".join(lines).encode())


def _for_people(fault: Exception) -> str:
    """With paths as a laptop shows them. It goes into `status`, so it must quote no coordinate."""
    text = re.sub(rf"({BOOT}|{HOME}/installations/\w+)/", "", " ".join(str(fault).split()))
    return re.sub(r"(latitude|longitude): '.*'(?= is not)", r"\1: it", text)


if __name__ == "__main__":
    os.umask(0o022)
    steps = {step.__name__: step for step in (prove, stage, settle, attend, carry)}
    try:
        steps[sys.argv[1]](*sys.argv[2:])
    except (TinamouError, OSError) as fault:
        sys.exit(_for_people(fault))
