"""Who gains and loses access when `broker` runs again."""

import signal
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from rigs.broker_setup import PLAN, REFUSED, Account, card, running, sensor_port
from rigs.commands import tools
from rigs.mosquitto import free_port
from tinamou.errors import TinamouError
from tinamou_tools import fleet as fleet_module
from tinamou_tools.fleet import read_fleet
from tinamou_tools.station.access.broker import write_broker_folder

OWN_PASSWORD = "chosen-by-the-operator"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def write(tmp_path, out):
    """Runs `broker` on some rows, or on a file, and gives its report."""
    plan = replace(PLAN, port=free_port(), staff_port=free_port())

    def write(rows, **changes):
        if isinstance(path := rows, str):
            (path := tmp_path / "fleet.csv").write_text(f"sensor,site,ended,password\n{rows}\n")
        return "\n".join(write_broker_folder(read_fleet(path), replace(plan, **changes), out).report)

    return write


def test_a_stolen_sensor_and_its_replacement_in_one_edit_shut_the_thief_out(write, out):
    assert write("s1,Fig\ns2,Oak") == "Gained access: s1, s2."
    stolen, other = card(out, "s1").password, card(out, "s2").password
    report = write(rows := "s1,Fig,stolen\ns1,Fig\ns2,Oak")
    replacement = card(out, "s1").password
    assert "New password: s1." in report
    assert write(rows) == "No sensor gained or lost access."
    with running(out):
        assert not Account(out, "s1", stolen).admitted
        assert Account(out, "s1", replacement).admitted
        assert Account(out, "s2", other).admitted
    assert "New password: s1." in write("s1,Fig,stolen\ns1,Fig,stolen\ns1,Fig\ns2,Oak")


def test_a_theft_counts_when_the_cards_own_csv_is_the_one_that_is_edited(write, out):
    write("s1,Fig")
    stolen, path = card(out, "s1").password, out / "cards/fleet.csv"
    path.write_text(path.read_text("utf-8").replace("s1,Fig,", "s1,Fig,stolen") + "s1,Fig\n", "utf-8")
    assert "New password: s1." in write(path)
    assert stolen not in path.read_text("utf-8")


def test_a_new_date_on_a_stolen_row_is_said_to_revoke_nothing(write, out):
    write("s1,Fig")
    assert "was edited" not in write("s1,Fig,stolen 2025-03-14\ns1,Fig")
    replacement = card(out, "s1").password
    assert "was edited, which revokes nothing: s1." in write(rows := "s1,Fig,stolen 2025-06-01\ns1,Fig")
    assert card(out, "s1").password == replacement
    assert write(rows) == "No sensor gained or lost access."


def test_a_move_keeps_the_password_and_says_so(write, out):
    write("s1,Fig\ns2,Oak")
    before = card(out, "s1").password
    report = write("s1,Fig,2025-03-14\ns1,Elm\ns2,Oak,yes\ns3,Oak")
    assert card(out, "s1").password == before
    for words in "Moved, and kept its password: s1.", "Lost access: s2.", "Gained access: s3.":
        assert words in report


def test_a_revoked_password_stays_dead_whatever_later_runs_are_given(write, out):
    write(rows := f"s1,Fig,,{OWN_PASSWORD}\ns2,Oak")
    assert "Lost access: s1." in write(rows, revoke=["S1"])
    assert "Revoked until it is given --new-password: s1." in write(rows)
    assert card(out, "s1").password is None
    assert "Gained access: s1." in write(rows, renew=["s1"])
    renewed = card(out, "s1").password
    assert "holds a revoked password, which is not used, for: s1." in write(rows)
    write(f"s1,Fig\ns2,Oak,,{OWN_PASSWORD}")
    with running(out):
        assert not Account(out, "s1", OWN_PASSWORD).admitted
        assert not Account(out, "s2", OWN_PASSWORD).admitted
        assert Account(out, "s1", renewed).admitted


@pytest.mark.parametrize("change", ["revoke", "renew"])
def test_a_reload_puts_out_a_thief_who_is_connected_and_nobody_else(write, out, change):
    write(rows := "s1,Fig\ns2,Oak")
    stolen = card(out, "s1").password
    with running(out) as mosquitto:
        thief, other = Account(out, "s1"), Account(out, "s2")
        assert thief.publish("tinamou/s1/scores") != REFUSED
        assert "until you restart Mosquitto" in write(rows, **{change: ["s1"]})
        mosquitto.send_signal(signal.SIGHUP)
        thief.wait_to_be_put_out()
        assert not Account(out, "s1", stolen).admitted
        assert other.publish("tinamou/s2/scores") != REFUSED


def test_the_last_sensor_of_a_fleet_can_be_shut_out_too(write, out):
    write("s1,Fig")
    stolen = card(out, "s1").password
    assert "Lost access: s1." in write("s1,Fig,stolen")
    with running(out):
        assert not Account(out, "s1", stolen).admitted


def test_a_future_date_keeps_the_login_until_that_day(write, out, monkeypatch):
    then = datetime.now(UTC) + timedelta(days=30)
    write("s1,Fig\ns2,Oak")
    passwords = card(out, "s1").password, card(out, "s2").password
    rows = f"s1,Fig,{then.date()}\ns2,Oak,{then.date()}\ns2,Elm,{then.date() + timedelta(days=9)}"
    assert f"Due to lose access: s1 on {then.date()}, s2 on" in write(rows)
    write(rows)
    assert (card(out, "s1").password, card(out, "s2").password) == passwords

    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return then.astimezone(zone)

    monkeypatch.setattr(fleet_module, "datetime", Later)
    assert "Lost access: s1." in write(rows)
    assert (card(out, "s2").site, card(out, "s2").password) == ("Elm", passwords[1])


def test_a_mistyped_name_or_a_damaged_record_changes_nothing(write, out):
    write(rows := "s1,Fig")
    before = (out / "mosquitto/sensors.passwords").read_text()
    with pytest.raises(TinamouError, match=r"no row for .*s11"):
        write(rows, revoke=["s11"])
    with pytest.raises(TinamouError, match="unless you meant 's1'"):
        write(rows, renew=["s11"])
    with pytest.raises(TinamouError, match="only --new-password"):
        write(rows, revoke=["s1"], renew=["s1"])
    (out / "private/revoked.json").write_text("{")
    with pytest.raises(TinamouError, match=r"revoked\.json is damaged"):
        write(rows)
    assert (out / "mosquitto/sensors.passwords").read_text() == before


def test_the_command_revokes_renews_and_names_both(write, out, tmp_path):
    write("s1,Fig\ns2,Oak")
    options = f"--host localhost --listen 127.0.0.1 --port {sensor_port(out)} --user {PLAN.user}"
    changes = "--revoke s1 --new-password s2"
    done = tools(*f"broker --fleet fleet.csv --output out {options} {changes}".split(), cwd=tmp_path)
    assert "Lost access: s1.\nNew password: s2." in done.stdout, done.stderr
