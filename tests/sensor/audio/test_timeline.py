from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinamou.audio.segments import RATE_HZ, SEGMENT_SAMPLES, Missed, Segment
from tinamou.audio.timeline import Timeline

BLOCK = RATE_HZ // 2
SOUND = np.random.default_rng(0).normal(0, 0.01, BLOCK).astype(np.float32)


def play(timeline, start_s, length_s, block=SOUND):
    return [item for i in range(1, 2 * length_s + 1) for item in timeline.add_block(block, start_s + i / 2)]


def outline(items):
    return [
        (getattr(item, "reason", "sound"), round(item.start_s, 2), round(item.end_s, 2)) for item in items
    ]


def test_steady_sound_comes_out_sample_for_sample():
    timeline, sound = Timeline(0), np.arange(3 * SEGMENT_SAMPLES, dtype=np.float32)
    lateness_s = np.random.default_rng(0).choice([0, 0.3], 60)
    lateness_s[0] = 0
    arrivals = zip(sound.reshape(-1, BLOCK), np.arange(1, 61) / 2 + lateness_s, strict=True)
    items = [item for block, arrived_s in arrivals for item in timeline.add_block(block, arrived_s)]
    assert np.array_equal(np.concatenate([item.samples for item in items]), sound)


@pytest.mark.parametrize("drift", [-5e-3, -1e-4, 1e-4, 5e-3])
def test_a_drifting_card_loses_no_time_and_every_segment_is_whole_unspliced_and_on_time(drift):
    timeline, ramp, count = Timeline(0), np.arange(BLOCK, dtype=np.float32), 0
    for index in range(1, 2 * 3600):
        arrived_s = index / 2 * (1 + drift)
        for item in timeline.add_block(ramp, arrived_s + 0.2 * (index % 7 == 0)):
            if isinstance(item, Missed):
                assert item.end_s < 0.01
                continue
            count += 1
            assert len(item.samples) == SEGMENT_SAMPLES
            last_sample_s = arrived_s - (BLOCK - 1 - item.samples[-1]) / RATE_HZ
            assert item.end_s == pytest.approx(last_sample_s, abs=0.15)
            assert count % 50 or set(np.diff(item.samples)) == {1, 1 - BLOCK}
    assert count == pytest.approx(360 * (1 + drift), abs=1.1)


def test_an_overflow_ends_the_segment_and_its_time_is_missed():
    timeline = Timeline(0)
    items = play(timeline, 0, 4) + timeline.add_block(SOUND, 6.5, overflowed=True) + play(timeline, 6.5, 10)
    assert outline(items) == [("sound", 0, 4), ("microphone", 4, 6), ("sound", 6, 16)]


def test_a_suspend_is_missed_although_the_card_says_nothing():
    timeline = Timeline(0)
    items = play(timeline, 0, 4) + play(timeline, 3600, 10)
    assert outline(items) == [("sound", 0, 4), ("microphone", 4, 3600), ("sound", 3600, 3610)]


def test_a_short_unreported_loss_is_missed_within_two_segments():
    timeline = Timeline(0)
    items = play(timeline, 0, 4) + play(timeline, 6, 26)
    assert outline(items)[2:] == [("microphone", 20, 22), ("sound", 22, 32)]


@pytest.mark.parametrize("value", [0, 0.25, np.nan])
def test_flat_sound_is_missed(value):
    timeline = Timeline(0)
    items = play(timeline, 0, 20, np.full(BLOCK, value, np.float32))
    assert timeline.flat_segments == 2
    items += play(timeline, 20, 10)
    assert outline(items) == [("microphone", 0, 10), ("microphone", 10, 20), ("sound", 20, 30)]
    assert timeline.flat_segments == 0


def test_a_stop_keeps_the_part_segment_but_not_a_scrap():
    timeline = Timeline(0)
    items = play(timeline, 1, 3) + timeline.miss(4.2, "schedule")
    items += timeline.add_block(SOUND, 9.5) + timeline.miss(9.6, "stopped")
    assert outline(items) == [
        *[("stopped", 0, 1), ("sound", 1, 4)],
        *[("schedule", 4, 4.2), ("schedule", 4.2, 9), ("stopped", 9, 9.6)],
    ]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["sound", "flat", "overflow", "microphone", "schedule"]),
            st.integers(1, 50),
            st.sampled_from([0, 0.1, 0.49, 0.5, 0.51, 0.7, 3, 500]),
            st.sampled_from([0, 1, 1000, BLOCK - 7, BLOCK]),
        ),
        max_size=12,
    )
)
def test_under_any_faults_the_time_line_has_no_gap_no_overlap_and_keeps_up(faults):
    timeline, now_s, items = Timeline(50), 50, []
    for kind, count, period_s, size in faults:
        for _ in range(count):
            now_s += period_s
            if kind in ("microphone", "schedule"):
                items += timeline.miss(now_s, kind)
            else:
                items += timeline.add_block(SOUND[:size] * (kind != "flat"), now_s, kind == "overflow")
            assert now_s - 14.01 <= timeline.end_s <= now_s + 1.11
    items += timeline.miss(now_s + 2, "stopped")
    assert (items[0].start_s, items[-1].end_s) == (50, now_s + 2)
    assert all(before.end_s == after.start_s for before, after in pairwise(items))
    assert all(item.start_s < item.end_s for item in items)
    assert all(1 <= item.length_s <= 10 for item in items if isinstance(item, Segment))
