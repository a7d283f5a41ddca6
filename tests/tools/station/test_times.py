"""All windows of a boot follow its best known start."""

from itertools import permutations

import pytest

from rigs.simulation import NEW_YEAR_S
from rigs.station import detections_by_hour, effort_s, status, store, stored, window

YEAR_S = 365 * 86_400


def starts_s(database, sensor="s1"):
    return [one.start.timestamp() - NEW_YEAR_S for one in stored(database) if one.sensor == sensor]


@pytest.mark.parametrize("first_release", [False, True])
def test_a_clock_that_steps_a_year_ahead_and_back_leaves_no_window_there_in_any_order(
    database, first_release
):
    for number, order in enumerate(permutations(range(4))):
        own = {"sensor": f"s{number}"}
        set_s = [None] * 3 if first_release else [0, 590, 612]
        messages = [
            window(1, {"owl": 1}, clock_set_s=set_s[0], **own),
            window(2, {"owl": 1}, clock_set_s=set_s[1], boot_s=NEW_YEAR_S + YEAR_S, **own),
            status(NEW_YEAR_S + YEAR_S + 600, boot_s=NEW_YEAR_S + YEAR_S, **own),
            window(3, {"owl": 1}, clock_set_s=set_s[2], **own),
        ]
        for place in order:
            store(database, messages[place])
        assert starts_s(database, **own) == [0, 300, 600]
    assert detections_by_hour(database) == {0: 3 * 24}


def test_a_step_back_moves_the_earlier_windows_too_so_that_none_overlap(either):
    store(either, window(1, {"owl": 1}, length_s=60), window(2, {"owl": 2}, length_s=60))
    assert store(either, window(3, {"owl": 4}, length_s=60, boot_s=NEW_YEAR_S - 60)).redated == 2
    assert starts_s(either) == [-60, 0, 60]
    assert (detections_by_hour(either), effort_s(either)) == ({-1: 1, 0: 6}, 180)


def test_a_status_corrects_a_boot_and_an_older_belief_that_comes_later_does_not(database):
    wrong = window(1, boot_s=NEW_YEAR_S + YEAR_S, clock_set_s=200)
    store(database, wrong, window(1, stream="k0", boot="b0", boot_s=NEW_YEAR_S - 900))
    store(database, status(NEW_YEAR_S + 400))
    store(database, wrong)
    assert starts_s(database) == [-900, 0]


def test_a_correction_wins_over_a_status_of_the_same_second(database):
    store(database, window(1, clock_set_s=400))
    store(database, status(NEW_YEAR_S + 460, boot_s=NEW_YEAR_S + 60))
    assert starts_s(database) == [0]
