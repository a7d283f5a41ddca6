import bz2
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigs.simulation import FakeClock, Simulation
from tinamou.report.batch import BatchError, decode_batch, encode_batch
from tinamou.report.messages import encode


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    """Two boots, two setups, and every kind of window."""
    folder = tmp_path_factory.mktemp("batch")
    with Simulation(folder, clock=FakeClock("b1", 5000, synced=False)) as sensor:
        sensor.hear(70)
        sensor.miss(700.3)
        sensor.hear(1, length_s=3.14)
    with Simulation(folder, "window: 1min", clock=FakeClock("b2")) as sensor:
        sensor.miss(12.5, "overload")
        sensor.hear(60)
        return sensor.windows()


@given(st.data())
def test_any_choice_of_windows_decodes_to_exactly_their_messages(windows, data):
    chosen = data.draw(st.lists(st.sampled_from(windows), max_size=20) | st.just(windows))
    assert list(map(encode, decode_batch(encode_batch(chosen)))) == list(map(encode, chosen))


def test_a_batch_is_far_smaller_than_its_json(windows):
    assert len(encode_batch(windows)) < sum(len(encode(window)) for window in windows) / 8


@given(st.data())
def test_a_damaged_batch_gives_valid_windows_or_a_batch_error(windows, data):
    body = bytearray(bz2.decompress(encode_batch(windows[:4])[1:]))
    for _ in range(data.draw(st.integers(1, 3))):
        body[data.draw(st.integers(0, len(body) - 1))] = data.draw(st.integers(0, 255))
    with suppress(BatchError):
        for window in decode_batch(b"\1" + bz2.compress(body)):
            assert msgspec.json.decode(encode(window), type=type(window)) == window


def test_an_unknown_version_a_stump_and_a_bomb_are_refused(windows):
    good = encode_batch(windows)
    complaints = {
        b"": "version",
        b"\3" + good[1:]: "version",
        good[:-9]: "cut short",
        b"\1" + bz2.compress(bytes(5_000_000)): "more than",
        encode_batch(windows[:1] * 1001): "more than 1000 windows",
    }
    for payload, complaint in complaints.items():
        with pytest.raises(BatchError, match=complaint):
            decode_batch(payload)
