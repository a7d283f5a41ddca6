import pytest

from rigs.needs import missing
from tinamou_tools.station.database.connection import Database


@pytest.fixture(scope="session")
def postgres():
    try:
        from rigs.postgres import Postgres
    except ImportError:
        missing("the postgres extra")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def address(request, tmp_path):
    """Of a database that does not hold a station yet."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/station.sqlite"
    return request.getfixturevalue("postgres").empty_database()


@pytest.fixture
def either(address):
    with Database(address, writable=True) as opened:
        yield opened


@pytest.fixture
def database(tmp_path):
    """For what cannot differ between the two."""
    with Database(str(tmp_path / "station.sqlite"), writable=True) as opened:
        yield opened
