"""The link's table of transitions, with no broker and no thread."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinamou.link.states import LinkObservation, LinkStateMachine


def actions(link, now_s, count, **seen):
    return [link.next_action(LinkObservation(now_s, **seen)) for _ in range(count)]


def online_link(connect_every_s=None):
    link = LinkStateMachine(connect_every_s)
    assert actions(link, 0, 4) == ["connect", "start", "online", "exchange"]
    return link


def test_the_status_goes_every_five_minutes_and_soon_after_a_change():
    link = online_link()
    assert actions(link, 4, 1, problems_changed=True) == ["exchange"]
    assert actions(link, 5, 2, problems_changed=True) == ["online", "exchange"]
    assert actions(link, 304, 1) + actions(link, 305, 1) == ["exchange", "online"]


@pytest.mark.parametrize(("keeps_requests", "quiet_s"), [(True, 2), (False, 8)])
def test_a_metered_link_leaves_when_it_is_quiet_and_returns_on_time(keeps_requests, quiet_s):
    link, seen = online_link(3600), {"idle": True, "keeps_requests": keeps_requests}
    assert actions(link, quiet_s - 0.1, 1, **seen) == ["exchange"]
    assert actions(link, quiet_s, 3, **seen) == ["sleeping", "close", "wait"]
    assert actions(link, 3599 + quiet_s, 1) == ["wait"]
    assert actions(link, 3600 + quiet_s, 3) == ["connect", "start", "exchange"]


@pytest.mark.parametrize(("connect_every_s", "cap_s"), [(None, 60), (3600, 1800)])
def test_a_broker_that_hangs_up_on_every_connection_is_tried_ever_less_often(connect_every_s, cap_s):
    link, tried_s = LinkStateMachine(connect_every_s), []
    for now_s in range(10 * cap_s):
        while (action := link.next_action(LinkObservation(now_s, failed=link.state == "online"))) != "wait":
            tried_s += [now_s] * (action == "connect")
    waits_s = [after - before for before, after in pairwise(tried_s)]
    assert waits_s[0] == 1
    assert cap_s / 2 <= min(waits_s[-5:]) <= max(waits_s) <= cap_s


@pytest.mark.parametrize(("answered", "ending"), [(True, "close"), (False, "drop")])
def test_a_stop_leaves_it_to_the_last_will_if_the_status_gets_no_answer(answered, ending):
    link, seen = online_link(), {"stopping": True, "status_pending": not answered}
    assert actions(link, 1, 2, **seen) == ["exchange", "exchange"]
    assert actions(link, 6, 1, **seen) + actions(link, 11, 1, **seen) == ["offline", ending]
    assert link.state == "stopped"


@given(
    st.sampled_from([None, 60]), st.lists(st.tuples(st.integers(0, 100), *[st.booleans()] * 8), max_size=60)
)
def test_whatever_happens_a_connection_is_used_only_while_it_is_open(connect_every_s, steps):
    link, now_s, is_open = LinkStateMachine(connect_every_s), 0, False
    for step_s, *flags in steps:
        action = link.next_action(LinkObservation(now_s := now_s + step_s, *flags))
        assert is_open == (action not in ("connect", "wait", None))
        is_open = action == "connect" or (is_open and action not in ("close", "drop"))
        if link.state == "stopped":
            assert not is_open
            break
