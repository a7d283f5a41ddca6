"""A synced clock that steps. Each check looks at the newest copy of each window, as a subscriber would."""

import pytest

from rigs.simulation import NEW_YEAR_S, FakeClock, PaperBroker, Simulation, deliver
from tinamou.report.results import SPOOL_FOLDER, copy_results, read_results

YEAR_S = 365 * 86_400


def boot_starts(sent):
    newest = {(window.stream, window.seq): window for window in sent}
    return {window.start.timestamp() - window.uptime_s - NEW_YEAR_S for window in newest.values()}


@pytest.mark.parametrize("steps", [(YEAR_S, -YEAR_S), (-60,)])
def test_a_boots_windows_follow_its_best_known_start(tmp_path, steps):
    with Simulation(tmp_path, "window: 10s") as sensor:
        sensor.hear(5)
        sent = deliver(sensor)
        for step_s in steps:
            sensor.clock.boot_utc_s += step_s
            sensor.hear(2)
            sent += deliver(sensor)
    assert boot_starts(sent) == {sum(steps)}
    claims = [window.clock_set_s for window in sent]
    assert claims == sorted(claims)
    assert len(set(claims)) == len(steps) + 1


def test_a_window_that_is_on_its_way_during_a_step_is_sent_again(tmp_path):
    with Simulation(tmp_path) as sensor:
        broker = PaperBroker(sensor)
        sensor.hear(30)
        broker.send()
        sensor.clock.boot_utc_s -= 60
        sensor.hear(1)
        assert boot_starts(window for parcel in broker.exchange() for window in parcel.windows) == {-60}


@pytest.mark.parametrize(("step_s", "resent"), [(2, 1), (60, 288)])
def test_a_step_costs_a_bounded_number_of_windows(tmp_path, step_s, resent):
    with Simulation(tmp_path, "window: 10s") as sensor:
        sensor.skip_syncing()
        sensor.hear(300)
        deliver(sensor)
        sensor.clock.boot_utc_s += step_s
        sensor.miss(0.1)
        assert [window.seq for window in deliver(sensor)] == list(range(301 - resent, 301))


def test_a_correction_just_before_a_power_cut_travels_in_a_new_window_and_on_the_card(tmp_path):
    (tmp_path / "state" / SPOOL_FOLDER).mkdir(parents=True)
    sensor = Simulation(tmp_path, clock=FakeClock("first", NEW_YEAR_S + YEAR_S))
    sensor.hear(30)
    (wrong,) = deliver(sensor)
    sensor.clock.boot_utc_s = NEW_YEAR_S
    sensor.hear(2)
    deliver(sensor)  # the broker takes the corrected copy, and loses it
    sensor.store.commit()
    sensor.kill()
    with Simulation(tmp_path, clock=FakeClock("second", NEW_YEAR_S + 3600)) as sensor:
        sensor.hear(1)
        (new,) = deliver(sensor)
        assert new.stream in sensor.status().streams
    assert (new.boot, new.uptime_s, new.missed_s, boot_starts([new])) == ("first", 300, {"stopped": 11}, {0})
    assert new.clock_set_s > wrong.clock_set_s
    copy_results(tmp_path / "state" / SPOOL_FOLDER, tmp_path, 10**6)
    assert new in [window for results in read_results(tmp_path) for window in results.windows]
    with Simulation(tmp_path, clock=FakeClock("third", NEW_YEAR_S + 7200)) as sensor:
        assert {window.boot for window in deliver(sensor)} == {"second"}


def test_a_correction_made_in_memory_reaches_the_disk(tmp_path):
    with Simulation(tmp_path) as sensor:
        sensor.hear(30)
        sent = deliver(sensor)
        sensor.store.current.db.execute("PRAGMA query_only = true")
        sensor.clock.boot_utc_s -= 60
        sensor.hear(60)
        assert not sensor.store.unwritable
        assert boot_starts(sent + deliver(sensor)) == {-60}
