"""Errors that a user can fix. The commands print them without a traceback."""

import importlib.util
from pathlib import Path


class TinamouError(Exception):
    """One or two lines that name the file, the place and the remedy.

    `terminal_text` is for the person who typed the command. Unlike `str`, it may hold coordinates.
    """

    exit_code = 1
    terminal_text: str | None = None

    def for_terminal(self) -> str:
        return self.terminal_text or str(self)


class UsageError(TinamouError):
    exit_code = 2


class SettingsError(TinamouError):
    exit_code = 78


def missing_model_setting(path: Path, latitude: float | None, longitude: float | None) -> SettingsError:
    last_step = "Then add the line 'models: [birdnet]', with the path from the settings file to that folder."
    fault = SettingsError(f"{path} names no model. {how_to_make_a_model()}\n{last_step}")
    fault.terminal_text = f"{path} names no model. {how_to_make_a_model(latitude, longitude)}\n{last_step}"
    return fault


def missing_model_option() -> UsageError:
    """For a command that was given no `--model`."""
    return UsageError(f"No model is named. {how_to_make_a_model()}\nThen add: --model birdnet")


def how_to_make_a_model(latitude: float | None = None, longitude: float | None = None) -> str:
    place = "--latitude L --longitude L"
    if latitude is not None and longitude is not None:
        place = f"--latitude {latitude} --longitude {longitude}"
    return (
        "A model knows only the species of its own region. This command makes one for your place:\n"
        f"  tinamou-tools import-birdnet {place} --output birdnet"
    )


def require_extra(extra: str, *modules: str) -> None:
    """Stop with the install line unless the extra's top-level modules are installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise missing_extra(extra, module)


def missing_extra(extra: str, module: str) -> TinamouError:
    return TinamouError(
        f"This needs the '{extra}' extra ({module} is not installed). "
        f'In Tinamou\'s folder, run: pip install ".[{extra}]". With a wheel, put [{extra}] after its name.'
    )
