from itertools import pairwise

import pytest

from rigs.simulation import NEW_YEAR_S
from rigs.station import rows, status, store, window
from tinamou.report.messages import HeldRange
from tinamou_tools.station.database import schema
from tinamou_tools.station.database.gaps import (
    MOST_RANGES,
    MOST_STALLED_REQUESTS,
    ResendScheduler,
    ask_again,
    count_missing,
)
from tinamou_tools.station.database.sensor_state import StreamState


def asked(database, asker=None, now_s=0):
    with database.writing() as db:
        return {
            sensor: request.ranges for sensor, request in (asker or ResendScheduler()).requests(db, now_s)
        }


def short(database):
    (row,) = rows(database, schema.streams)
    with database.reading() as db:
        return count_missing(db, StreamState(**row._mapping))


def test_gaps_are_found_at_the_start_between_and_at_the_end_but_not_in_a_backlog(either):
    store(either, *map(window, (3, 4, 6, 10)))
    assert asked(either) == {"s1": ((1, 2), (5, 5), (7, 9))}
    store(either, status(NEW_YEAR_S + 1, (2, 50), backlog=30))
    assert (asked(either), short(either)) == ({"s1": ((2, 2), (5, 5), (7, 9), (11, 20))}, (45, 1))
    store(either, *map(window, range(2, 51)))
    assert (asked(either), short(either)) == ({}, (0, 1))


def test_a_stream_that_the_sensor_has_lost_is_given_up_until_it_is_back(database):
    store(database, window(3), status(NEW_YEAR_S + 1, streams={}))
    assert (asked(database), short(database)) == ({}, (0, 2))
    store(database, status(NEW_YEAR_S + 2, (1, 3)))
    assert asked(database) == {"s1": ((1, 2),)}


def test_a_renamed_sensor_is_asked_for_its_old_windows(database):
    held = {"k1": HeldRange(first=1, last=2, sensor="s1")}
    store(database, window(1), status(NEW_YEAR_S, sensor="s2", streams=held))
    assert asked(database)["s2"] == ((2, 2),)


def test_a_request_fits_the_sensors_limit(database):
    store(database, *map(window, range(2, 2 * MOST_RANGES + 100, 2)))
    assert asked(database)["s1"] == tuple((seq, seq) for seq in range(1, 2 * MOST_RANGES, 2))


def test_an_absent_sensor_is_asked_once_and_one_that_does_not_answer_ever_more_seldom(database):
    store(database, window(2))
    asker = ResendScheduler()
    assert [now_s for now_s in (0, 10, 86_400) if asked(database, asker, now_s)] == [0]
    times_s = []
    for now_s in range(100_000, 120_000, 300):
        asker.note_sensors_heard(["s1"], now_s - 5)
        times_s += [now_s] * bool(asked(database, asker, now_s))
    assert (times_s[:2], times_s[-1] - times_s[-2]) == ([100_000, 100_300], 3600)
    store(database, window(4))
    assert asked(database, asker, 120_000) == {"s1": ((1, 1), (3, 3))}


@pytest.mark.parametrize("every_s", [600, 3600, 6 * 3600])
def test_a_metered_sensor_is_asked_while_it_is_connected_at_least_every_other_hour(database, every_s):
    store(database, window(2))
    asker, times_s = ResendScheduler(), []
    for now_s in range(0, 40 * every_s, every_s):
        asker.note([window(2)], now_s)
        times_s += [now_s] * bool(asked(database, asker, now_s + 0.2))
        asker.note([status(NEW_YEAR_S, state="sleeping")], now_s + 2)
        asked(database, asker, now_s + 6)
        asked(database, asker, now_s + every_s - 1)
    assert max(after - before for before, after in pairwise([*times_s, now_s])) <= max(every_s, 7200)


def test_a_sensor_that_left_before_it_could_be_asked_is_asked_for_its_next_connection(database):
    store(database, window(2))
    asker = ResendScheduler()
    assert asked(database, asker, 0)
    asker.note([window(2), status(NEW_YEAR_S, state="offline")], 100)
    assert [now_s for now_s in (101, 104, 200) if asked(database, asker, now_s)] == [104]


def test_many_streams_are_all_asked_for_and_take_turns_once_that_is_futile(database):
    store(database, *(window(2, stream=f"k{number}") for number in range(60)))
    asker, rounds = ResendScheduler(), []
    for now_s in range(0, 24 * 21_600, 21_600):
        asker.note_sensors_heard(["s1"], now_s)
        with database.writing() as db:
            rounds.append({request.stream for _, request in asker.requests(db, now_s)})
    assert [len(streams) for streams in (rounds[0], rounds[1], rounds[-1])] == [60, 60, MOST_STALLED_REQUESTS]
    assert set().union(*rounds[-12:]) == rounds[0]


@pytest.mark.parametrize("seq", [1, 2, 3])
def test_a_damaged_window_is_asked_for_again(either, seq):
    store(either, *map(window, (1, 2, 3)))
    with either.writing() as db:
        ask_again(db, "s1", "k1", seq)
    assert (asked(either), short(either)) == ({"s1": ((seq, seq),)}, (1, 0))
    store(either, window(seq))
    assert (asked(either), short(either)) == ({}, (0, 0))
