"""From the real store to the boot folder and back."""

import zlib

import pytest

from rigs.simulation import NEW_YEAR_S, FakeClock, Simulation
from tinamou.errors import TinamouError
from tinamou.report.results import (
    SPOOL_FOLDER,
    copy_results,
    mark_collected,
    read_results,
    result_files,
    uncollected_files,
)


@pytest.fixture
def spool(tmp_path):
    (tmp_path / "state" / SPOOL_FOLDER).mkdir(parents=True)
    return tmp_path / "state" / SPOOL_FOLDER


def run_boots(folder, count, segments=40):
    """Each ends in a power cut. Returns the windows that the last one started with."""
    for day in range(count):
        sensor = Simulation(folder, clock=FakeClock(f"b{day}", NEW_YEAR_S + day * 86_400))
        windows = sensor.windows()
        sensor.hear(segments)
        sensor.kill()
    return windows


def on_card(boot):
    return in_order(window for results in read_results(boot) for window in results.windows)


def in_order(windows):
    return sorted(windows, key=lambda window: (window.boot, window.start))


def test_each_boot_exports_what_the_one_before_left_with_its_setups(tmp_path, spool):
    windows = run_boots(tmp_path, 4)
    copy_results(spool, tmp_path, 10**6)
    assert len(windows) == 6
    assert on_card(tmp_path) == windows
    for results in read_results(tmp_path):
        assert {setup.id for setup in results.setups} == {window.setup for window in results.windows}
    assert not list(spool.iterdir())


def test_a_long_boot_exports_daily_and_a_late_sync_reaches_the_card(tmp_path, spool):
    with Simulation(tmp_path, "window: 1h", clock=FakeClock(synced=False)) as sensor:
        for hour in range(50):
            if hour == 30:
                sensor.clock.synced, sensor.clock.boot_utc_s = True, NEW_YEAR_S + 7200
            sensor.hear(1, length_s=3600)
    copy_results(spool, tmp_path, 10**6)
    first, second, third = read_results(tmp_path)
    assert [len(results.windows) for results in (first, second, third)] == [1, 24, 24]
    assert {window.clock for window in second.windows} == {"unsynced"}
    assert {(window.boot, window.clock) for window in third.windows} == {("b0000001", "synced")}


def test_a_backlog_goes_out_a_file_at_a_time_once_the_spool_exists(tmp_path):
    with Simulation(tmp_path, "window: 10s") as sensor:
        sensor.skip_syncing()
        sensor.hear(650)
    (spool := tmp_path / "state" / SPOOL_FOLDER).mkdir()
    with Simulation(tmp_path, "window: 10s", clock=FakeClock("b2")) as sensor:
        sensor.hear(1)
        assert len(list(spool.iterdir())) == 1
        sensor.hear(2)
        copy_results(spool, tmp_path, 10**6)
        assert on_card(tmp_path) == sensor.windows()


def test_the_quota_costs_only_collected_files_and_the_rest_waits(tmp_path, spool):
    windows = run_boots(tmp_path, 5)
    with pytest.raises(TinamouError, match="no room"):
        copy_results(spool, tmp_path, 2 * 4096)
    collected = on_card(tmp_path)
    assert len(uncollected_files(tmp_path)) == 2
    mark_collected(tmp_path, result_files(tmp_path))
    assert not uncollected_files(tmp_path)
    copy_results(spool, tmp_path, 2 * 4096)
    assert in_order(collected + on_card(tmp_path)) == windows


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:300] + bytes([data[300] ^ 1]) + data[301:],
        lambda data: data[:7] + b"\2" + data[8:],
        lambda data: data[:8] + zlib.compress(bytes(20_000_000), 1),
    ],
)
def test_a_damaged_file_is_named_and_costs_no_other(tmp_path, spool, damage):
    run_boots(tmp_path, 3, segments=7)
    copy_results(spool, tmp_path, 10**6)
    path = result_files(tmp_path)[0]
    path.write_bytes(damage(path.read_bytes()))
    path.with_name(f"._{path.name}").write_bytes(b"from macOS")
    bad, good = read_results(tmp_path)
    assert (bad.path, bad.windows, good.fault, len(good.windows)) == (path, (), None, 1)
    assert "cannot be read" in bad.fault


def test_root_follows_no_link_out_of_the_daemons_folder(tmp_path, spool):
    (tmp_path / "secret").write_text("x")
    (spool / "a.scores").symlink_to(tmp_path / "secret")
    with pytest.raises(OSError, match="symbolic"):
        copy_results(spool, tmp_path, 10**6)
    assert not result_files(tmp_path)
