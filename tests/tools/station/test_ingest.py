"""Each window once, at its best time, and totals that follow."""

import random

from rigs.simulation import NEW_YEAR_S
from rigs.station import at, effort_s, rows, setup, status, store, stored, total, window
from rigs.station import detections_by_hour as owls
from tinamou_tools.station.database import schema
from tinamou_tools.station.database.connection import read_facts
from tinamou_tools.station.database.set_aside import MOST_SET_ASIDE
from tinamou_tools.station.intake import RefusedMessage

GUESS = {"clock": "unsynced", "boot_s": NEW_YEAR_S - 9 * 86_400}
REPLAY = {"clock": "file"}


def test_any_order_of_copies_guesses_and_repairs_ends_the_same(either):
    for seed in range(2):
        chance, own = random.Random(seed), {"sensor": f"s{seed}"}
        truth = [window(seq, {"owl": 1}, **own) for seq in range(1, 31)]
        guesses = [window(seq, {"owl": 1}, **own, **GUESS) for seq in range(1, 26)]
        chance.shuffle(messages := [*guesses, *guesses, *truth[20:], *truth[20:]])
        while messages:
            store(either, *messages[: (count := chance.randint(1, 15))])
            del messages[:count]
        assert stored(either)[-30:] == truth
    assert owls(either) == {0: 24, 1: 24, 2: 12}
    assert effort_s(either, "owl") == 2 * 30 * 300
    assert {row.stored for row in rows(either, schema.streams)} == {30}


def test_a_guess_stays_out_of_the_totals_until_a_status_dates_its_boot(either):
    store(either, window(1, {"owl": 2}, **GUESS), window(2, {"owl": 5}, boot="b2", **GUESS))
    store(either, window(1, {"owl": 7}, sensor="s2", **GUESS))
    assert rows(either, schema.hours) == []
    assert store(either, status(NEW_YEAR_S + 9000)).redated == 1
    assert [one.clock for one in stored(either)] == ["synced", "unsynced", "unsynced"]
    assert owls(either) == {0: 2}


def test_a_newer_synced_copy_moves_the_totals_and_a_card_does_not_move_them_back(database):
    store(database, window(1, {"owl": 2}))
    store(database, window(1, {"owl": 2}, boot_s=NEW_YEAR_S + 7200))
    store(database, window(1, {"owl": 2}), by_card=True)
    assert (owls(database), effort_s(database, "owl")) == ({2: 2}, 300)
    assert stored(database)[0].start == at(NEW_YEAR_S + 7200)


def test_an_earlier_stream_that_comes_late_does_not_say_where_the_sensor_is_or_that_it_is_deaf(database):
    earlier = window(1, stream="k0", boot="b0", boot_s=NEW_YEAR_S - 9000, missed="microphone")
    store(database, window(1, setup="b"), earlier, now_s=NEW_YEAR_S + 9000)
    assert [(row.setup, row.deaf) for row in rows(database, schema.sensors)] == [("b", False)]


def test_other_content_under_one_identity_is_set_aside_and_what_is_kept_aside_is_bounded(either):
    store(either, window(1, {"owl": 2}), window(1, {"owl": 3}))
    store(either, window(1, {"owl": 4}))
    assert owls(either) == {0: 2}
    store(either, refusals=[RefusedMessage("malformed", "t\0", "why", b"\xff" * 5000)] * MOST_SET_ASIDE)
    with either.reading() as db:
        assert read_facts(db).items() >= {"conflicting": 2, "malformed": MOST_SET_ASIDE}.items()
    assert [row.size for row in rows(either, schema.set_aside)] == [5000] * MOST_SET_ASIDE


def test_overlapping_replays_count_once_across_hours_and_window_lengths(either):
    store(either, *(window(seq, {"owl": 1}, boot_s=NEW_YEAR_S + 1800, **REPLAY) for seq in range(1, 13)))
    again = {"stream": "k2", "boot": "b2", "boot_s": NEW_YEAR_S + 3300, "length_s": 600, **REPLAY}
    store(either, window(1, {"owl": 2}, **again))
    assert (owls(either), effort_s(either, "owl")) == ({0: 7, 1: 5}, 3600)
    store(either, *(window(seq, {"owl": 2}, **again) for seq in range(2, 6)))
    assert (sum(owls(either).values()), effort_s(either, "owl")) == (15, 4500)


def test_a_replay_yields_to_live_sound_and_only_for_the_classes_that_they_share(database):
    store(database, window(1, {"owl": 9, "frog": 4}, stream="k2", boot="b2", labels=(), **REPLAY))
    store(database, window(1, {"owl": 1}))
    assert total(database, schema.detections.c.detections) == 1 + 4
    assert [effort_s(database, label) for label in ("owl", "frog", "")] == [300, 300, 300]


def test_replays_from_two_sites_both_count_unless_they_are_one_recording(database):
    store(
        database,
        window(1, {"owl": 1}, **REPLAY),
        window(1, {"owl": 2}, stream="k2", boot="b2", setup="b", **REPLAY),
    )
    store(database, setup(site="Fig"), setup(id="b", site="Oak"), setup(id="c", site="Fig tree"))
    assert owls(database) == {0: 3}
    store(database, window(1, {"owl": 1}, stream="k3", setup="c", **REPLAY))
    assert {row.setup for row in rows(database, schema.detections)} == {"b", "c"}


def test_recordings_that_share_less_than_a_segment_both_count(database):
    store(database, window(1, **REPLAY), window(2, boot="b2", uptime_s=291, **REPLAY))
    assert effort_s(database, "owl") == 600
