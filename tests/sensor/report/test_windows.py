import numpy as np
import pytest

from tinamou.audio.segments import Missed
from tinamou.report.alerts import WatchList
from tinamou.report.messages import BIN_EDGES, Setup, SetupClass, encode
from tinamou.report.setups import with_id
from tinamou.report.window_message import correct_times, summarise_window
from tinamou.report.windows import ScoredSegment, TimeOrigin, WindowBuilder, pack_scores

ORIGIN = TimeOrigin("b1", 1_798_761_600 + 120, "synced")  # booted at 00:02:00


def make_setup(threshold=0.5):
    kinds = {"owl": "target", "frog": "target", "rain": "interference", "wind": "interference"}
    classes = [SetupClass(name=name, slug=name, threshold=threshold, kind=kinds[name]) for name in kinds]
    fields = {
        "site": None,
        "timezone": None,
        "versions": {},
        "models": (),
        "microphone": None,
        "segment_s": 10,
    }
    return with_id(
        Setup(
            sensor="s1", id="", deployment="d", window_s=300, bin_edges=BIN_EDGES, classes=classes, **fields
        )
    )


SETUP = make_setup()


def heard(start_s, scores=(0, 0, 0, 0), length_s=10, level_dbfs=-50, saturated=False, wind=False):
    return ScoredSegment(
        start_s, length_s, level_dbfs, saturated, wind, pack_scores(np.array(scores, np.float64))
    )


def windows_of(entries, origin=ORIGIN):
    aggregator = WindowBuilder()
    drafts = [draft for entry in entries for draft in aggregator.add(entry, SETUP, origin)]
    return [summarise_window(draft, "k", seq) for seq, draft in enumerate(drafts + aggregator.close(), 1)]


def times(windows):
    return [f"{window.start:%d %H:%M:%S}-{window.end:%d %H:%M:%S}" for window in windows]


def test_windows_end_on_multiples_of_their_length_in_utc():
    windows = windows_of([heard(25 + 10 * n) for n in range(50)])
    assert times(windows) == ["01 00:02:25-01 00:05:00", "01 00:05:00-01 00:10:00", "01 00:10:00-01 00:10:45"]
    assert [window.listened_s for window in windows] == [160, 300, 40]
    assert [window.uptime_s for window in windows] == [25, 180, 480]


def test_a_window_closes_with_the_segment_that_reaches_its_end():
    aggregator = WindowBuilder()
    assert not aggregator.add(heard(160), SETUP, ORIGIN)
    assert len(aggregator.add(heard(170), SETUP, ORIGIN)) == 1


def test_scores_are_summed_up_with_lower_edges_and_thresholds_included():
    (window,) = windows_of([heard(10 * n, (s, 0.01, 0, 0)) for n, s in enumerate([0, 0.05, 0.49999, 0.5, 1])])
    owl, frog = window.classes.values()
    assert (owl.mean, owl.max, owl.detections, owl.bins) == (0.41, 1, 2, (1, 1, 0, 0, 1, 1, 0, 1))
    assert (frog.mean, frog.max, frog.detections, frog.bins) == (0.01, 0.01, 0, (5,))
    assert b'"listened_s":50,' in encode(window)


def test_interference_is_counted_by_segment_and_never_as_a_species():
    (window,) = windows_of(
        [
            heard(0, (0, 0, 0.9, 0.9), wind=True),
            heard(10, (0, 0, 0.9, 0), saturated=True),
            heard(20, wind=True),
        ]
    )
    assert window.interference == {"rain": 2, "saturation": 1, "wind": 2}
    assert list(window.classes) == ["owl", "frog"]


def test_the_level_is_the_mean_of_energy():
    (window,) = windows_of([heard(0, level_dbfs=-20), heard(10, level_dbfs=-80)])
    assert window.level_dbfs == -23


def test_not_listening_never_looks_like_nothing_heard():
    (window,) = windows_of([Missed(0, 100, "microphone"), Missed(100, 180, "schedule")])
    assert (window.listened_s, window.classes, window.level_dbfs) == (0, {}, None)
    assert window.missed_s == {"microphone": 100, "schedule": 80}


def test_days_of_downtime_are_one_message():
    windows = windows_of([heard(0), Missed(10, 3 * 86_400, "stopped"), heard(3 * 86_400)])
    assert times(windows) == ["01 00:02:00-01 00:05:00", "01 00:05:00-04 00:00:00", "04 00:00:00-04 00:02:10"]
    assert sum(window.missed_s["stopped"] for window in windows) == 3 * 86_400 - 10


def test_a_new_setup_cuts_the_window_short_unless_nothing_was_heard_yet():
    aggregator, other = WindowBuilder(), make_setup(threshold=0.7)
    aggregator.add(Missed(0, 3, "microphone"), other, ORIGIN)
    assert not aggregator.add(heard(3), SETUP, ORIGIN)
    (first,), (second,) = aggregator.add(heard(13), other, ORIGIN), aggregator.close()
    assert (first.setup, first.start_s, first.end_s) == (SETUP, 0, 13)
    assert (second.setup, second.start_s, second.end_s) == (other, 13, 23)


def test_a_repair_moves_only_the_time():
    (window,) = windows_of([heard(30)], TimeOrigin("b1", 1000, "unsynced"))
    assert correct_times(window, ORIGIN) == windows_of([heard(30)])[0]


@pytest.mark.parametrize(
    ("known", "new", "better"),
    [("unsynced", "synced", True), ("synced", "synced", True), ("synced", "unsynced", False)],
)
def test_a_guess_never_replaces_a_sync(known, new, better):
    assert TimeOrigin("b1", 500, new).improves_on(TimeOrigin("b1", 900, known)) == better


def test_a_watched_class_alerts_once_per_cool_down_whatever_the_clock_does():
    watch, alerts = WatchList(["owl"], cooldown_s=60), []
    for n in range(13):
        origin = TimeOrigin("b1", 100_000 * n, "synced")
        alerts += watch.alerts(heard(10 * n, (0.8 * bool(n), 0.9, 0, 0)), SETUP, origin)
    assert [(alert.label, alert.score, alert.uptime_s) for alert in alerts] == [
        ("owl", 0.8, 10),
        ("owl", 0.8, 70),
    ]
