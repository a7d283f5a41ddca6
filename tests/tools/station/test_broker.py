"""The generated set-up, under a real Mosquitto."""

import re
import shlex
import subprocess
from dataclasses import replace

import pytest

from rigs.broker_setup import PLAN, REFUSED, Account, card, collector_url, running
from rigs.commands import TOOLS, tools
from rigs.mosquitto import free_port, wait_until
from rigs.needs import program
from rigs.simulation import Simulation
from rigs.station import collecting, stored, window
from tinamou.errors import TinamouError
from tinamou.report.messages import encode
from tinamou_tools.fleet import read_fleet
from tinamou_tools.station.access.broker import write_broker_folder


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("broker")
    (folder / "fleet.csv").write_text("sensor,site,ended\ns1,Fig,\ns2,Oak,\ns3,Elm,yes\n")
    options = f"--host localhost --listen 127.0.0.1 --port {free_port()} --staff-port {free_port()}"
    options += f" --user {PLAN.user}"
    done = tools("broker", "--fleet", "fleet.csv", "--output", "set up", *options.split(), cwd=folder)
    assert done.returncode == 0, done.stderr
    (folder / "said.txt").write_text(done.stdout)
    return folder / "set up"


def test_a_sensor_can_neither_publish_as_another_nor_read_anothers_topics(out):
    with running(out):
        staff, second = Account(out, "staff"), Account(out, "s2", client_id="tinamou/s2")
        first = Account(out, "s1", client_id="tinamou/s2")
        for account in first, second, staff:
            account.subscribe("#", "tinamou/s2/#", "$SYS/#")
        for topic in (
            "tinamou/s2/scores",
            "tinamou/s2/resend",
            "tinamou/s10/scores",
            "tinamou-decoded/s1/scores",
        ):
            assert first.publish(topic) == REFUSED
        assert second.publish("tinamou/s2/scores") == second.publish("tinamou/s2/resend") == 0
        assert first.publish("tinamou/s1/resend") == 0
        for account in staff, first, second:  # its answer comes after all that it may read
            assert account.publish("tinamou/s3/resend") == REFUSED
        assert (set(first.heard), set(second.heard)) == ({"tinamou/s1/resend"}, {"tinamou/s2/resend"})
        assert set(staff.heard) == {"tinamou/s2/scores", "tinamou/s2/resend", "tinamou/s1/resend"}


def test_nobody_gets_in_without_their_own_password_on_their_own_port(out):
    with running(out):
        assert not Account(out, None).admitted
        assert not Account(out, None, url=collector_url(out)).admitted
        assert not Account(out, "s1", card(out, "s2").password).admitted
        assert not Account(out, "s1", url=collector_url(out)).admitted


def test_a_real_sensor_reaches_the_collector_and_the_queue_outlasts_a_restart(out, database, tmp_path):
    own, options = card(out, "s1"), {"ca_file": out / "ca.crt"}
    with running(out):
        with collecting(database, collector_url(out), **options):
            pass
        assert Account(out, "s2").publish("tinamou/s2/scores", encode(window(1, sensor="s2"))) == 0
    login = f"username: {own.username}, password: {own.password}, ca_file: '{own.ca_file}'"
    with running(out), Simulation(tmp_path, url=own.url, mqtt=login) as sensor:
        sensor.hear(30)
        wait_until(lambda: sensor.status().health.backlog == 0, "the broker to take the window")
        with collecting(database, collector_url(out), **options):
            wait_until(lambda: {one.sensor for one in stored(database)} == {"s1", "s2"}, "both windows")


def test_the_collect_command_that_it_prints_works_as_printed(out):
    words = shlex.split(re.search("tinamou-tools (collect .*)", (out.parent / "said.txt").read_text())[1])
    with running(out), subprocess.Popen([*TOOLS, *words], cwd=out.parent, stderr=subprocess.PIPE) as collect:
        first = collect.stderr.readline()
        collect.terminate()
    assert b"Collecting" in first


@pytest.mark.parametrize("clock_s", [0, 1_700_000_000, 4_000_000_000])
def test_any_clock_accepts_the_certificate(out, clock_s):
    checks = (
        f"verify -x509_strict -purpose sslserver -verify_hostname localhost -attime {clock_s} -CAfile ca.crt"
    )
    done = subprocess.run(
        [program("openssl"), *checks.split(), "mosquitto/broker.crt"], cwd=out, capture_output=True
    )
    assert done.returncode == 0, done.stderr


def test_home_assistant_can_delete_a_device_as_staff_and_still_writes_no_scores(tmp_path):
    (tmp_path / "fleet.csv").write_text("sensor\ns1\n")
    plan = replace(PLAN, port=free_port(), staff_port=free_port(), home_assistant=True)
    write_broker_folder(read_fleet(tmp_path / "fleet.csv"), plan, out := tmp_path / "out")
    with running(out):
        staff = Account(out, "staff")
        assert staff.publish("homeassistant/sensor/tinamou_s1/owl/config", b"") != REFUSED
        assert staff.publish("tinamou/s1/scores") == REFUSED


def test_no_secret_is_open_to_other_users(out):
    open_to_all = {path.name for path in out.rglob("*") if path.stat().st_mode & 0o077}
    assert open_to_all == {"ca.crt", "mosquitto", "mosquitto.conf", "conf.d"}


def test_written_again_it_keeps_cards_valid_and_shuts_out_what_has_ended(tmp_path):
    def write(text, plan=PLAN, out=tmp_path / "out"):
        (tmp_path / "fleet.csv").write_text(f"sensor,ended,password\n{text}")
        write_broker_folder(read_fleet(tmp_path / "fleet.csv"), plan, out)
        return card(out, "s1").password, (out / "cards/ca.crt").read_text(), collector_url(out)

    assert write("s1\ns2") == write("s1\ns2,stolen\ns3")
    with pytest.raises(TinamouError, match=r"no row for .*s3"):
        write("s1\ns4")
    accounts = (tmp_path / "out/mosquitto/sensors.passwords").read_text().split()
    assert [line.partition(":")[0] for line in accounts] == ["s1", "s3"]
    with pytest.raises(TinamouError, match="row 3: the password is another sensor's"):
        write("s1,,the-same-password\ns3,,the-same-password")
    with pytest.raises(TinamouError, match="bare name"):
        write("s1", replace(PLAN, hosts=["mqtts://localhost"]))
    with pytest.raises(TinamouError, match="holds other files"):
        write("s1", out=tmp_path)
