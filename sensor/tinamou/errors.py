"""Faults that a user can mend. The commands print them without a traceback."""

import importlib.util


class TinamouError(Exception):
    """One or two lines that name the file, the place and the remedy."""

    exit_code = 1


class UsageError(TinamouError):
    exit_code = 2


class SettingsError(TinamouError):
    exit_code = 78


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
