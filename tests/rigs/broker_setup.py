"""A real Mosquitto that runs a set-up which `broker` wrote, and clients that log in to it."""

import getpass
import queue
import re
import subprocess
from contextlib import contextmanager

import paho.mqtt.client as mqtt

from rigs.mosquitto import wait_until
from rigs.needs import program
from tinamou_tools.fleet import read_fleet
from tinamou_tools.station.access.broker import BrokerOptions

PLAN = BrokerOptions(["localhost"], listen="127.0.0.1", user=getpass.getuser())
REFUSED = 135


@contextmanager
def running(out):
    with (log := out.parent / "log").open("w") as file:
        process = subprocess.Popen(
            [program("mosquitto"), "-c", out / "mosquitto/mosquitto.conf"], stderr=file
        )
    try:
        wait_until(lambda: " running" in log.read_text() or process.poll() is not None, "Mosquitto")
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.terminate()
        process.wait()


def card(out, name):
    return read_fleet(out / "cards/fleet.csv").current(name)


def sensor_port(out):
    return int(re.search(r"listener (\d+)", (out / "mosquitto/mosquitto.conf").read_text())[1])


def collector_url(out):
    return (out / "private/collect.env").read_text().split()[0].removeprefix("TINAMOU_BROKER=")


class Account:
    """A client that waits for the broker's verdict on each step."""

    def __init__(self, out, name, password=None, client_id="", url=None):
        if name == "staff":
            url, password = collector_url(out), (out / "private/staff.password").read_text().strip()
        self.heard, self._verdicts = [], queue.SimpleQueue()
        self._client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, client_id, protocol=mqtt.MQTTv5)
        client.on_connect = lambda *details: self._verdicts.put(details[3].value)
        client.on_publish = lambda *details: self._verdicts.put(details[3].value)
        client.on_subscribe = lambda *_: self._verdicts.put(None)
        client.on_message = lambda *details: self.heard.append(details[2].topic)
        client.tls_set(str(out / "ca.crt"))
        client.username_pw_set(name, password or (name and card(out, name).password))
        client.connect("localhost", int(url.rpartition(":")[2]) if url else sensor_port(out))
        self.admitted = self._verdict() == 0

    def _verdict(self):
        wait_until(lambda: self._client.loop(0.05) or not self._verdicts.empty(), "the broker's answer")
        return self._verdicts.get_nowait()

    def wait_to_be_put_out(self):
        wait_until(lambda: self._client.loop(0.05) or not self._client.is_connected(), "the hang-up")

    def publish(self, topic, payload=b"{}"):
        self._client.publish(topic, payload, qos=1)
        return self._verdict()

    def subscribe(self, *topics):
        self._client.subscribe([(topic, 1) for topic in topics])
        self._verdict()
