import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigs.simulation import NEW_YEAR_S
from rigs.station import setup, status, window
from tinamou.report.batch import encode_batch
from tinamou.report.messages import encode
from tinamou.report.setups import pack_setup
from tinamou_tools.station.intake import MAX_MESSAGE_BYTES, IncomingMessages

PART = {"id": "r", "from_s": 0, "at_s": 0, "length_s": 300}


def changed(message, **fields):
    return json.dumps(json.loads(encode(message)) | fields).encode()


def owl(v=1, **scores):
    return changed(
        window(1), v=v, classes={"owl": {"mean": 0.1, "max": 0.8, "detections": 1, "bins": [30]} | scores}
    )


def taken(topic, payload):
    (delivery := IncomingMessages()).add_message("a/b", f"a/b/{topic}", payload)
    return delivery.items, [refusal.kind for refusal in delivery.refusals]


def test_messages_are_read_and_unknown_fields_and_topics_are_passed_over():
    assert taken("s1/scores", changed(window(1), later=1)) == ([window(1)], [])
    assert taken("s1/batch", encode_batch([window(1), window(2)])) == ([window(1), window(2)], [])
    assert taken("s1/setup/a", encode(setup())) == ([setup()], [])
    assert taken("s1/packed-setup/a", pack_setup(setup())) == ([setup()], [])
    assert [taken("s1/scores", payload)[1] for payload in (owl(), changed(window(1), recordings=[PART]))] == [
        [],
        [],
    ]
    for topic, payload in ("s1/class/owl", b"{}"), ("s1/later", b"?"), ("s1/status", b""), ("s1", b"?"):
        assert taken(topic, payload) == ([], [])


def test_a_status_with_only_some_figures_of_health_is_read():
    (read,), refusals = taken("s1/status", changed(status(NEW_YEAR_S), health={"temperature_c": 40}))
    assert (read.health.temperature_c, read.health.backlog, refusals) == (40, 0, [])


def test_a_long_stretch_with_nothing_heard_may_be_one_message():
    for long in window(1, length_s=86_400), window(1, length_s=9 * 86_400, missed="a later reason"):
        assert taken("s1/scores", encode(long)) == ([long], [])


@pytest.mark.parametrize(
    ("topic", "payload", "kind"),
    [
        ("s1/scores", b"", "malformed"),
        ("s1/scores", b'{"later":' + b"[" * 100_000, "malformed"),
        ("s1/scores", changed(window(1), v=3), "malformed"),
        ("s1/scores", changed(window(1), uptime_s=10**30), "malformed"),
        ("s1/scores", changed(window(1), listened_s=1e300), "malformed"),
        ("s1/scores", changed(window(1), missed_s={"stopped": 10**400}), "malformed"),
        ("s1/scores", changed(window(1), end="9999-12-31T23:59:59-20:00"), "malformed"),
        ("s1/scores", changed(window(2), end="2027-01-01T00:00:00Z"), "malformed"),
        ("s1/scores", changed(window(1), stream="k1\n"), "malformed"),
        ("s1/scores", encode(window(1, labels=["a\0b"])), "malformed"),
        ("s1/scores", encode(window(1, labels=["a" * 5000])), "malformed"),
        ("s1/scores", owl(detections=999_999), "malformed"),
        ("s1/scores", owl(detections=31), "malformed"),
        ("s1/scores", owl(detections=999_999, bins=[0, 999_999]), "malformed"),
        ("s1/scores", owl(v=2, detections=2, bins=[], segments=[[0, 0.8]]), "malformed"),
        ("s1/scores", owl(segments=[[3000, 0.8]]), "malformed"),
        ("s1/scores", owl(mean=0.9), "malformed"),
        ("s1/scores", changed(window(1), listened_s=3000), "malformed"),
        ("s1/scores", changed(window(1), interference={"wind": 999_999}), "malformed"),
        ("s1/scores", changed(window(1), clock_set_s=10**30), "malformed"),
        ("s1/scores", changed(window(1), recordings=[PART | {"length_s": 1e9}]), "malformed"),
        ("s1/packed-setup/a", pack_setup(setup())[:-3], "malformed"),
        ("s1/packed-setup/b", pack_setup(setup()), "misattributed"),
        ("s1/status", changed(status(NEW_YEAR_S), next_s=10**30), "malformed"),
        ("s1/batch", encode_batch([window(1)])[:-5], "malformed"),
        ("s1/scores", b" " * MAX_MESSAGE_BYTES + encode(window(1)), "oversized"),
        ("s2/scores", encode(window(1)), "misattributed"),
        ("s2/status", encode(status(NEW_YEAR_S)), "misattributed"),
        ("s1/setup/b", encode(setup()), "misattributed"),
        ("s1/batch", encode_batch([window(1), window(2, sensor="s2")]), "misattributed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_set_aside_whole(topic, payload, kind):
    assert taken(topic, payload) == ([], [kind])


@given(st.data())
def test_a_damaged_message_is_either_read_or_set_aside(data):
    samples = {
        "scores": encode(window(1)),
        "status": encode(status(NEW_YEAR_S, (1, 2))),
        "setup/a": encode(setup()),
    }
    kind, payload = data.draw(st.sampled_from([*samples.items(), ("batch", encode_batch([window(1)]))]))
    place = data.draw(st.integers(0, len(payload) - 1))
    items, refusals = taken(
        f"s1/{kind}", payload[:place] + data.draw(st.binary(max_size=3)) + payload[place + 1 :]
    )
    assert len(items) + len(refusals) == 1
