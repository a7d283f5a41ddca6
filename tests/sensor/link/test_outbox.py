from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from rigs.simulation import MQTT, PaperBroker, Simulation, seqs
from tinamou.link.alert_queue import ALERT_LIFE_S, MAX_ALERTS
from tinamou.link.outbox import MAX_IN_FLIGHT
from tinamou.link.outgoing import status_message
from tinamou.link.resends import MAX_RANGES, WINDOWS_PER_S, ResendQueue, parse_request
from tinamou.report.batch import decode_batch
from tinamou.report.messages import Alert


@pytest.fixture
def sensor(tmp_path):
    with Simulation(tmp_path, "window: 10s") as sensor:
        sensor.skip_syncing()
        sensor.hear(50)
        yield sensor


ALL = list(range(1, 51))


def kinds(messages):
    return [message.topic.split("/")[2] for message in messages]


def add_alert(broker, label="owl"):
    time = datetime(2027, 1, 1, tzinfo=UTC)
    alert = Alert(
        sensor="s1", label=label, score=1, threshold=0.5, time=time, clock="synced", boot="b", uptime_s=0
    )
    broker.outbox.alerts.add(alert, broker.clock.at_s)


def test_a_backlog_goes_in_bounded_flights_behind_its_setup_and_alerts_overtake_it(sensor):
    broker = PaperBroker(sensor)
    first = broker.send()
    assert kinds(first) == ["setup"] + ["scores"] * (MAX_IN_FLIGHT - 1)
    add_alert(broker)
    broker.outbox.enqueue(status_message(MQTT, sensor.status()))
    assert kinds(broker.send()) == ["alert", "status"]
    assert sensor.store.backlog() == 50
    assert seqs(first + broker.exchange()) == ALL
    assert sensor.store.undelivered() == 0


def test_what_was_in_flight_at_a_break_goes_again_behind_its_setup(sensor):
    broker = PaperBroker(sensor)
    broker.send()
    broker.answer()
    add_alert(broker)
    broker.send()
    broker.outbox.disconnected(sensor.clock.at_s, lost=True)
    broker.outbox.connected(20, None)
    again = broker.exchange()
    assert kinds(again)[:3] == ["alert", "setup", "scores"]
    assert seqs(again) == ALL[MAX_IN_FLIGHT - 1 :]


def test_alerts_are_bounded_and_dropped_after_an_hour(sensor):
    broker = PaperBroker(sensor)
    add_alert(broker, "stale")
    sensor.clock.at_s += ALERT_LIFE_S
    assert "alert" not in kinds(broker.exchange())
    for number in range(MAX_ALERTS + 10):
        add_alert(broker, str(number))
    assert len(broker.exchange()) == MAX_ALERTS


def test_a_refused_topic_costs_one_message_per_retry_and_then_drains_in_order(sensor):
    broker = PaperBroker(sensor)
    broker.refuse = lambda message: 135 * bool(message.windows)
    assert len(seqs(broker.exchange())) <= MAX_IN_FLIGHT
    retried = []
    for _ in range(3600):
        sensor.clock.at_s += 1
        retried += seqs(broker.exchange())
    assert set(retried) == {1}
    assert 55 <= len(retried) <= 70
    broker.refuse = lambda message: 0
    sensor.clock.at_s += 60
    assert seqs(broker.exchange()) == ALL
    assert not broker.outbox.refusals.problems()


def test_one_refused_window_is_kept_and_blocks_no_other(sensor):
    broker = PaperBroker(sensor)
    broker.refuse = lambda message: 153 * (seqs([message]) == [3])
    assert seqs(broker.exchange()) == ALL
    assert sensor.store.backlog() == 1
    assert "refuses tinamou/s1/scores" in broker.outbox.refusals.problems()[0]
    broker.refuse = lambda message: 0
    sensor.clock.at_s += 1
    assert seqs(broker.exchange()) == [3]
    assert not broker.outbox.refusals.problems()


def test_windows_under_a_refused_old_name_do_not_hold_up_the_new_one(sensor, tmp_path):
    sensor.stop()
    with Simulation(tmp_path, "sensor: s2\nwindow: 10s", clock=sensor.clock) as renamed:
        renamed.hear(3)
        broker = PaperBroker(renamed)
        broker.refuse = lambda message: 135 * ("/s1/" in message.topic)
        assert seqs(message for message in broker.exchange() if "/s2/" in message.topic) == [1, 2, 3]
        assert renamed.store.backlog() == 50


def test_a_refused_setup_blocks_no_window_and_is_remembered_across_a_restart(sensor, tmp_path):
    broker = PaperBroker(sensor)
    broker.refuse = lambda message: 135 * bool(message.setup)
    assert seqs(broker.exchange()) == ALL
    sensor.stop()
    with Simulation(tmp_path, clock=sensor.clock) as again:
        assert [message.setup for message in PaperBroker(again).exchange()] == [
            sensor.pipeline.worker.setup.id
        ]


def test_batches_shrink_to_the_brokers_limit(sensor):
    batches = PaperBroker(sensor, metered=True, stated_bytes=700).exchange()
    assert len(batches) > 2
    assert all(message.packet_bytes <= 700 for message in batches)
    assert [window for message in batches for window in decode_batch(message.payload)] == sensor.windows()


def test_a_resend_gives_what_is_held_once_and_leaves_waiting_windows_to_the_backlog(sensor):
    broker, stream = PaperBroker(sensor), sensor.windows()[0].stream
    broker.exchange()
    sensor.hear(2)
    broker.outbox.resends.add([(stream, 3, 4), (stream, 4, 5), (stream, 9, 2), (stream, 49, 2**53)])
    broker.outbox.resends.add([("unknown", 1, 9)])
    sent = [message for message in broker.exchange() if message.windows]
    assert seqs(sent) == [51, 52, 3, 4, 5, 49, 50]
    assert broker.outbox.idle


def test_endless_requests_are_met_at_a_bounded_rate_and_up_to_a_daily_allowance():
    resends, sent = ResendQueue(windows_per_day=1000), []
    for tick in range(2000):
        resends.add([("k", 1, 2**53)])
        while due := resends.next_range(100 + tick / 100, 20):
            resends.advance(due[3], due[1] + due[3] - 1, 100 + tick / 100)
            sent += [tick] * due[3]
    assert len(sent) == 1000
    assert sum(tick < 300 for tick in sent) <= 4 * WINDOWS_PER_S + 20
    assert resends.next_range(100 + 86_400, 20)


def test_the_list_of_requests_is_bounded():
    resends = ResendQueue(windows_per_day=10**6)
    for first in range(1, 100_000, 2000):
        resends.add([("k", seq, seq) for seq in range(first, first + 2000, 2)])
    met = 0
    while due := resends.next_range(0, 1):
        resends.advance(0, due[2], 0)
        met += 1
    assert met == MAX_RANGES


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"\xff",
        b'{"v": 2, "stream": "k", "ranges": [[1, 2]]}',
        b'{"v": 1, "stream": "k\' OR 1", "ranges": [[1, 2]]}',
        b'{"v": 1, "stream": "\xff", "ranges": [[1, 2]]}',
        b'{"v": 1, "stream": "k", "ranges": [[1, 1e99]]}',
        b'{"v": 1, "stream": "k", "ranges": [[-1, 99999999999999999999]]}',
        b'{"x": ' + b"[" * 60_000,
    ],
    ids=lambda payload: repr(payload[:50]),
)
def test_a_malformed_request_is_ignored(payload):
    assert parse_request(payload) is None


@given(st.lists(st.tuples(st.integers(1, 2**53), st.integers(1, 2**53)), max_size=5))
def test_a_request_may_carry_unknown_fields(ranges):
    payload = f'{{"v": 1, "why": "gap", "stream": "k3", "ranges": {[list(pair) for pair in ranges]}}}'
    assert parse_request(payload.encode()).ranges == tuple(ranges)


@pytest.mark.parametrize(
    ("setting_kb", "stated_bytes", "limit_bytes"),
    [(None, None, 131_072), (None, 900_000, 900_000), (500, None, 500_000), (8, 9000, 8000), (8, 7000, 7000)],
)
def test_the_size_limit_is_the_lower_of_the_stated_one_and_the_setting(setting_kb, stated_bytes, limit_bytes):
    assert replace(MQTT, max_message_kb=setting_kb).max_packet_bytes(stated_bytes) == limit_bytes


def test_a_refused_alert_waits_for_its_retry_and_is_then_sent_once(sensor):
    broker = PaperBroker(sensor)
    broker.refuse = lambda message: 135 * bool(message.alert)
    add_alert(broker)
    assert kinds(broker.exchange()).count("alert") == 1
    assert broker.outbox.idle
    broker.refuse = lambda message: 0
    sensor.clock.at_s += 1
    assert kinds(broker.exchange()) == ["alert"]
    assert not broker.outbox.alerts.waiting(sensor.clock.at_s)
