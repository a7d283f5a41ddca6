"""The promise, under simulation: every second is accounted for, and no score is lost."""

import gc
import os
import sys
import tempfile
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from rigs.simulation import FakeClock, PaperBroker, Simulation, timeless
from tinamou.audio.inbox import QUEUED_SEGMENTS, Inbox
from tinamou.audio.segments import MicrophoneFormat, Missed, Segment
from tinamou.report.messages import encode
from tinamou.report.windows import TimeOrigin

FAULTS = st.one_of(
    st.tuples(st.just("hear"), st.integers(1, 40)),
    st.tuples(st.just("part segment"), st.floats(1, 9.9)),
    st.tuples(st.sampled_from(["microphone", "overload", "schedule"]), st.floats(0.01, 900)),
    st.tuples(st.sampled_from(["step", "sync"]), st.floats(-1e6, 1e6)),
    st.tuples(st.sampled_from(["stop", "kill", "power cut"]), st.floats(0, 5000)),
    st.tuples(st.just("other microphone"), st.integers(1, 2)),
    st.tuples(st.just("deliver"), st.just(0)),
)


def restart(sensor, fault, pause_s, text):
    clock = sensor.clock
    sensor.stop() if fault == "stop" else sensor.kill()
    if fault == "power cut":
        clock = FakeClock(f"{clock.boot}x"[-32:], clock.boot_utc_s, synced=False)
    clock.at_s += pause_s
    return Simulation(sensor.config.parent, text, clock=clock)


@settings(max_examples=30, phases=[Phase.generate])
@given(st.sampled_from(["10s", "45s", "5min"]), st.lists(FAULTS, min_size=5, max_size=25))
def test_listened_and_missed_time_cover_each_boot_under_random_faults(window, faults):
    with tempfile.TemporaryDirectory() as folder:
        sensor = Simulation(Path(folder), text := f"window: {window}", clock=FakeClock("b", synced=False))
        spans, sent, heard_s, kills = {}, [], 0, 0
        for fault, amount in [*faults, ("hear", 1), ("stop", 0), ("deliver", 0)]:
            sensor.skip_syncing()
            span, began_s = spans.setdefault(sensor.clock.boot, [sensor.end_s, 0, None]), sensor.end_s
            if fault == "hear":
                sensor.hear(amount)
            elif fault == "part segment":
                sensor.hear(1, amount)
            elif fault == "other microphone":
                sensor.hear(1, microphone=MicrophoneFormat("USB", 48_000, amount, 1))
            elif fault in ("step", "sync"):
                sensor.clock.boot_utc_s += amount
                sensor.clock.synced = fault == "sync"
            elif fault == "deliver":
                sent += [window for parcel in PaperBroker(sensor).exchange() for window in parcel.windows]
            elif fault in ("stop", "kill", "power cut"):
                span[1:] = sensor.end_s, fault
                kills += fault != "stop"
                sensor = restart(sensor, fault, amount, text)
            else:
                sensor.miss(amount, fault)
            if fault in ("hear", "part segment", "other microphone"):
                heard_s += sensor.end_s - began_s
        windows = sensor.windows()
        sensor.stop()

    known = {(window.stream, window.seq): window for window in windows}
    assert len(known) == len(windows)
    assert all(seq == 1 or (stream, seq - 1) in known for stream, seq in known)
    assert {(window.stream, window.seq) for window in sent} == set(known)
    assert all(timeless(encode(one)) == timeless(encode(known[one.stream, one.seq])) for one in sent)
    rounding_s = 1 + 0.2 * len(windows)
    assert -rounding_s <= heard_s - sum(window.listened_s for window in windows) <= 60 * kills + rounding_s
    for boot, group in groupby(windows, lambda window: window.boot):
        run, (first_s, last_s, ending) = list(group), spans[boot]
        efforts = [window.listened_s + sum(window.missed_s.values()) for window in run]
        lengths = [(window.end - window.start).total_seconds() for window in run]
        assert all(earlier.end == later.start for earlier, later in pairwise(run))
        assert all(abs(effort - length) <= 10.5 for effort, length in zip(efforts, lengths, strict=True))
        assert run[0].uptime_s <= first_s + 1
        lost_s = last_s - run[0].uptime_s - sum(efforts)
        assert -rounding_s <= lost_s <= rounding_s + (60 if ending == "power cut" else 0)


def test_over_more_than_a_year_memory_stays_flat_and_the_disk_under_its_cap(tmp_path):
    blocks, delivered = [], 0
    with Simulation(tmp_path, "window: 1h\nstore_mb: 5") as sensor:
        sensor.skip_syncing()
        broker = PaperBroker(sensor)
        for day in range(420):
            for _ in range(12):
                sensor.hear(1)
                sensor.miss(7190 / 2, "schedule")
                sensor.miss(7190 / 2)
            sensor.reporter.report_changes()
            if day % 60 >= 20:  # twenty days offline in every sixty
                delivered += sum(len(parcel.windows) for parcel in broker.exchange())
            assert sum(map(os.path.getsize, sensor.state.iterdir())) <= 5_000_000
            if day in (59, 419):
                gc.collect()
                blocks.append(sys.getallocatedblocks())
        status = sensor.status()
    assert delivered == 420 * 24
    assert set(status.health.given_up) == {"delivered_segments", "delivered_windows"}
    assert blocks[1] - blocks[0] < 2000  # one object per window would be 8,640


def test_a_worker_that_falls_behind_has_a_bounded_queue_and_each_dropped_second_is_reported(tmp_path):
    inbox, samples = Inbox(), np.random.default_rng(0).normal(0, 0.01, 480_000).astype(np.float32)
    for number in range(300):
        inbox.put(Segment(10 * number, samples))
    items = list(inbox.drain())
    assert len(items) == QUEUED_SEGMENTS + 1
    with Simulation(tmp_path) as sensor:
        for item in items:
            sensor.pipeline.worker.process(item, TimeOrigin(sensor.clock.boot, 0, "synced"))
        assert [(w.listened_s, w.missed_s) for w in sensor.windows()] == [
            (60, {"overload": 240}),
            (0, {"overload": 2700}),
        ]
        assert "fell behind" in sensor.problems()


def test_flat_sound_and_scores_that_are_not_numbers_count_as_missed(tmp_path):
    with Simulation(tmp_path, "window: 20s") as sensor:
        sensor.ensemble.scores = iter([[np.nan] * 20])
        sensor.hear(1)
        flat = sensor.pipeline.worker.process(
            Segment(10, np.zeros(480_000, np.float32)), TimeOrigin(sensor.clock.boot, 0, "synced")
        )
        (window,) = sensor.windows()
    assert flat == Missed(10, 20, "microphone")
    assert (window.listened_s, window.missed_s, window.classes) == (0, {"microphone": 20}, {})


def test_the_setup_reports_the_microphones_real_format(tmp_path):
    with Simulation(tmp_path) as sensor:
        sensor.miss(10)
        sensor.hear(29, microphone=MicrophoneFormat("USB Audio", 44_100, 2, 1))
        (window,) = sensor.windows()
        microphone = sensor.store.setup(window.setup).microphone
    assert (microphone.name, microphone.rate_hz, microphone.channels) == ("USB Audio", 44_100, 2)
