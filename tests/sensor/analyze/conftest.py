import pytest

from rigs.whistles import whistle_bundle
from tinamou.analyze import run


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def model(tmp_path):
    return whistle_bundle(tmp_path / "whistles").folder


@pytest.fixture
def analyze(model):
    """In this process, with one job and the whistle model unless told otherwise."""
    return lambda *paths, **options: run.analyze(
        paths, run.AnalyzeOptions(**{"models": [str(model)], "jobs": 1} | options)
    )
