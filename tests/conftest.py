import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from rigs.needs import missing

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# A shell starts background jobs deaf to Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# No test may download from BirdNET's makers, even by mistake. This address is refused before any connection.
os.environ["TINAMOU_BIRDNET_URL"] = "none://tests-do-not-download"


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings and labels."""
    if not os.environ.get("TINAMOU_DATA"):
        pytest.skip("TINAMOU_DATA does not name the folder of real recordings")
    folder = Path(os.environ["TINAMOU_DATA"]).resolve()
    if not folder.is_dir():
        missing(f"the folder {folder}")
    return folder
