"""Windows and setups for a whole region's species, and the segments that every window lists."""

import bz2

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tinamou.audio.segments import Missed
from tinamou.model.bundle import ModelClass
from tinamou.report.alerts import WatchList
from tinamou.report.batch import decode_batch, encode_batch
from tinamou.report.messages import BIN_EDGES, MAX_CLASSES, MAX_MESSAGE_BYTES, Setup, encode
from tinamou.report.setups import pack_setup, setup_classes, to_sparse_setup_if_large, unpack_setup, with_id
from tinamou.report.window_message import summarise_window
from tinamou.report.windows import ScoredSegment, TimeOrigin, WindowBuilder, pack_scores

ORIGIN = TimeOrigin("b1", 1_798_761_600, "synced")


def name(column):
    """As long as an average species' name, and in another order than the columns."""
    return f"Genusname specie{column * 7919 % 10_000:04}"


def make_setup(count, window_s=300, thresholds=None):
    classes = [
        ModelClass(name=name(n), output=n, threshold=0.25, common_name=f"Rufous-necked Bird {n}")
        for n in range(count)
    ]
    classes.append(ModelClass(name="Engine", output=count, kind="interference"))
    setup = Setup(
        sensor="s1",
        id="",
        deployment="d",
        site=None,
        timezone=None,
        versions={},
        models=(),
        microphone=None,
        segment_s=10,
        window_s=window_s,
        bin_edges=BIN_EDGES,
        classes=setup_classes(classes, thresholds or {}),
        floor=0.1,
    )
    return with_id(to_sparse_setup_if_large(setup))


def windows_of(setup, rows):
    """Each row is a segment's scores, or a dict of the few that are not 0.02, or None for missed time."""
    aggregator, drafts = WindowBuilder(), []
    for number, row in enumerate(rows):
        entry = Missed(10 * number, 10 * number + 10, "microphone")
        if row is not None:
            if isinstance(row, dict):
                row = [row.get(column, 0.02) for column in range(len(setup.classes))]
            entry = ScoredSegment(10 * number, 10, -50, False, False, pack_scores(np.array(row))).kept_for(
                setup
            )
        drafts += aggregator.add(entry, setup, ORIGIN)
    return [summarise_window(draft, "k", seq) for seq, draft in enumerate(drafts + aggregator.close(), 1)]


def test_up_to_50_classes_a_window_lists_them_all_as_version_1():
    (window,) = windows_of(make_setup(50), [{0: 0.5}, {}])
    assert encode(window).startswith(b'{"v":1,')
    assert list(window.classes) == [name(n) for n in range(50)]
    assert msgspec.to_builtins(window.classes[name(1)]) == {
        "mean": 0.02,
        "max": 0.02,
        "detections": 0,
        "bins": (2,),
    }
    assert window.classes[name(0)].segments == ((0, 0.5),)
    assert encode_batch([window])[0] == 1


def test_over_50_classes_a_window_holds_only_those_that_reach_the_floor():
    (window,) = windows_of(make_setup(51), [{3: 0.1, 4: 0.0999}, None, {3: 0.98765, 51: 0.9}])
    assert (window.v, window.floor, window.listened_s, window.interference) == (2, 0.1, 20, {"Engine": 1})
    assert msgspec.to_builtins(window.classes) == {
        name(3): {"mean": 0.54, "max": 0.99, "detections": 1, "segments": ((0, 0.1), (20, 0.987))}
    }
    assert encode_batch([window])[0] == 2


def test_a_quiet_window_of_1200_classes_is_small_and_is_not_a_deaf_one():
    quiet, deaf = windows_of(make_setup(1200), [{}] * 30 + [None] * 30)
    assert len(encode(quiet)) < 1000
    assert (quiet.classes, quiet.listened_s, deaf.classes, deaf.listened_s) == ({}, 300, {}, 0)


def test_a_threshold_below_the_floor_loses_no_detection_and_no_alert():
    setup = make_setup(60, thresholds={name(5): 0.05})
    (window,) = windows_of(setup, [{5: 0.06}])
    assert (window.classes[name(5)].detections, window.classes[name(5)].segments) == (1, ((0, 0.06),))
    scores = pack_scores(np.array([0.06] * 61))
    segment = ScoredSegment(0, 10, -50, False, False, scores).kept_for(setup)
    assert [alert.label for alert in WatchList([name(5), name(6)], 60).alerts(segment, setup, ORIGIN)] == [
        name(5)
    ]


@given(st.sampled_from([8, 60]), st.integers(0, 2**32 - 1), st.integers(100, 1000))
def test_any_higher_threshold_can_be_applied_to_the_windows_later(count, seed, thousandths):
    scores = np.random.default_rng(seed).random((45, count + 1)) ** 6
    windows = decode_batch(encode_batch(windows_of(make_setup(count), scores)))
    found = {
        (window.uptime_s + start_s, label)
        for window in windows
        for label, cell in window.classes.items()
        for start_s, score in cell.segments
        if score >= thousandths / 1000
    }
    expected = np.argwhere(scores[:, :count] >= thousandths / 1000).tolist()
    assert found == {(10 * row, name(column)) for row, column in expected}


@given(st.data())
def test_dense_sparse_and_replayed_windows_share_a_batch(data):
    scores = np.random.default_rng(0).random((100, 61)) ** 40
    windows = windows_of(make_setup(60), [*scores, *[None] * 50, *[{}] * 30])
    windows += windows_of(make_setup(3), scores[:, :4])
    aggregator = WindowBuilder()
    aggregator.add(
        ScoredSegment(0.25, 3, -50, False, False, bytes(8), source=("a1", 7)), make_setup(3), ORIGIN
    )
    windows += [summarise_window(draft, "k", 9) for draft in aggregator.close()]
    chosen = data.draw(st.lists(st.sampled_from(windows), max_size=12) | st.just(windows))
    assert list(map(encode, decode_batch(encode_batch(chosen)))) == list(map(encode, chosen))


@pytest.mark.parametrize(("count", "share"), [(1200, 1), (1200, 0.05), (50, 1)])
def test_a_window_ends_early_rather_than_outgrow_a_message(count, share):
    loud = np.random.default_rng(0).random((360 if count == 50 else 40, count + 1)) < share
    windows = windows_of(make_setup(count, window_s=3600), loud * 0.9876)
    assert len(windows) > 1
    assert max(len(encode(window)) for window in windows) <= MAX_MESSAGE_BYTES
    assert [window.start for window in windows[1:]] == [window.end for window in windows[:-1]]
    assert sum(cell.detections for one in windows for cell in one.classes.values()) == loud[:, :count].sum()


@pytest.mark.parametrize(("count", "common_names"), [(1200, True), (MAX_CLASSES - 1, False)])
def test_a_large_setup_fits_a_message_and_packs(count, common_names):
    setup = make_setup(count)
    assert len(encode(setup)) <= MAX_MESSAGE_BYTES
    assert (setup.v, bool(setup.classes[0].common_name)) == (2, common_names)
    assert unpack_setup(pack_setup(setup)) == setup


@pytest.mark.parametrize(
    "payload",
    [b"", b"junk", pack_setup(make_setup(3))[:-4], bz2.compress(b"{}"), bz2.compress(b" " * 2_000_000)],
    ids=["empty", "junk", "cut", "no setup", "huge"],
)
def test_a_damaged_packed_setup_is_refused(payload):
    with pytest.raises(ValueError, match="packed setup is damaged"):
        unpack_setup(payload)


def test_a_replayed_window_says_which_parts_of_which_recordings_it_holds():
    setup, aggregator = make_setup(1), WindowBuilder()
    heard = ScoredSegment(0, 10, -50, False, False, bytes(4))
    for entry in (
        replace(heard, source=("a", 20)),
        replace(heard, start_s=10, source=("a", 30)),
        Missed(20, 30, "microphone"),
        replace(heard, start_s=30, length_s=2.5, source=("a", 50)),
        replace(heard, start_s=32.5, source=("b", 0)),
    ):
        aggregator.add(entry, setup, ORIGIN)
    parts = summarise_window(aggregator.close()[0], "k", 1).recordings
    assert list(map(msgspec.structs.astuple, parts)) == [
        ("a", 20, 0, 20),
        ("a", 50, 30, 2.5),
        ("b", 0, 32.5, 10),
    ]
