"""What one day costs: bytes written to disk, and bytes on a metered link with TLS and four connections.

Usage: TINAMOU_DATA=... python benchmarks/budgets.py

Linux only. It measures europe20, and BirdNET with 1,200 classes: the Jura's, filled up with Peru's. Each of
the day's 8,640 segments is drawn from the clips of `jura` in its hour. So that none repeats, each clip is
scored in five rotations, and each logit of a drawn segment gets noise with a deviation of 0.5.
"""

import os
import select
import socket
import struct
import sys
import tempfile
import threading
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rigs.birdnet import birdnet_model
from rigs.mosquitto import Certificates, Mosquitto, wait_until
from rigs.simulation import PaperBroker, Simulation
from tinamou.model.classifier import load_ensemble
from tinamou.recordings.files import find_recordings, read_segments
from tinamou.recordings.start_time import time_in_name
from tinamou.report.batch import decode_batch
from tinamou.report.messages import encode
from tinamou_tools.bundles.birdnet.importing import import_birdnet
from tinamou_tools.bundles.birdnet.places import NamedLocation

JURA = NamedLocation(46.55, 6.08)
HEADER_BYTES = 52  # IPv4, and TCP with timestamps


class Meter:
    """A relay before the broker. It counts both directions, in packets of a real network's size."""

    def __init__(self, port):
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        self.url, self.costs = f"mqtts://localhost:{self._listener.getsockname()[1]}", []
        threading.Thread(target=self._relay, daemon=True).start()

    def _relay(self):
        while True:
            with (
                self._listener.accept()[0] as near,
                socket.create_connection(("127.0.0.1", self._port)) as far,
            ):
                size, other = 0, {near: far, far: near}
                while data := (end := select.select([near, far], [], [])[0][0]).recv(65_536):
                    size += len(data)
                    other[end].sendall(data)
                info = near.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 144)
                packets = sum(struct.unpack_from("II", info, 136)) + 4  # and the opening and closing ones
            self.costs.append((size, packets * HEADER_BYTES))


def birdnet_1200(folder):
    jura, peru = (
        import_birdnet(birdnet_model(), folder / name, sites=[site], species=None).manifest.classes
        for name, site in (("jura", JURA), ("peru", NamedLocation(-12.6, -69.2)))
    )
    known = {entry.name for entry in jura}
    more = [entry.name for entry in peru if entry.name not in known][: 1200 - len(known)]
    (species := folder / "species.txt").write_text("\n".join(more))
    return import_birdnet(birdnet_model(), folder / "birdnet", sites=[JURA], species=species).folder


def day_of_scores(model):
    """(8640, classes)"""
    ensemble, chance = load_ensemble([model]), np.random.default_rng(0)
    by_hour = defaultdict(list)
    for path in find_recordings([Path(os.environ["TINAMOU_DATA"]) / "jura"]):
        samples = next(read_segments(path)).samples
        turned = (np.roll(samples, 19_000 * turn) for turn in range(5))
        by_hour[time_in_name(path.stem).hour] += map(ensemble.score, turned)
    scores = np.concatenate([chance.choice(by_hour[hour], 360) for hour in range(24)]).astype(np.float64)
    odds = scores / np.maximum(1 - scores, 1e-9) * np.exp(chance.normal(0, 0.5, scores.shape))
    return odds / (1 + odds)


def disk_mb(folder, model, scores):
    """Delivered window by window. The kernel counts whole pages, but not the file system's own journal."""
    before = psutil.Process().io_counters().write_bytes
    with Simulation(folder, f"models: {model}") as sensor:
        sensor.ensemble.scores, broker = iter(scores), PaperBroker(sensor)
        for _ in scores:
            sensor.hear(1)
            sensor.reporter.report_changes()
            broker.exchange()
        sizes = [len(encode(window)) for window in sensor.windows()]
        print(
            f"  A window's JSON: {min(sizes)} bytes at least, {np.median(sizes):.0f} as the median, ", end=""
        )
        print(f"{max(sizes)} at most. The setup's: {len(encode(sensor.pipeline.worker.setup))}.")
    return (psutil.Process().io_counters().write_bytes - before) / 1e6


def wire_kb(folder, model, scores):
    """The sensor's first day, so its setup is counted."""
    tls = Certificates(folder / "tls")
    with Mosquitto(folder, tls=tls, users={"s1": "secret"}) as broker, broker.subscribe() as heard:
        meter, login = Meter(broker.port), f"ca_file: {tls.ca}, password: secret"
        with Simulation(folder, f"link: metered\nmodels: {model}", meter.url, login) as sensor:
            sensor.ensemble.scores = iter(scores)
            sensor.skip_syncing()
            for visit in range(5):  # the first, at the start, has nothing to send
                wait_until(lambda visit=visit: len(meter.costs) > visit and not sensor.publisher.connected)
                if visit < 4:
                    sensor.hear(6 * 360)
                    sensor.clock.at_s += 6 * 3600 + 60
            batches = [message.payload for message in heard.raw("batch")]
            assert [window for batch in batches for window in decode_batch(batch)] == sensor.windows()
            setups = [message.payload for message in heard.raw("packed-setup") + heard.raw("setup")]
    tls_kb, headers_kb = np.sum(meter.costs[1:], axis=0) / 1e3
    batches_kb, setups_kb = (sum(map(len, payloads)) / 1e3 for payloads in (batches, setups))
    print(f"  On the wire: {tls_kb + headers_kb:.1f} kB with TCP/IP headers, and {tls_kb:.1f} without.")
    print(f"  Of that, batches take {batches_kb:.1f} kB, and {len(setups)} setup(s) {setups_kb:.1f} kB.")


with tempfile.TemporaryDirectory() as name:
    for model in "europe20", birdnet_1200(Path(name)):
        scores, folder = day_of_scores(model), Path(name, f"{Path(model).name}-sensor")
        listed = (scores >= 0.1).sum(axis=1).mean()
        print(f"{Path(model).name}: {scores.shape[1]} classes, of which {listed:.2f} reach 0.1 in a segment")
        wire_kb(folder / "wire", model, scores)
        print(f"  Written to disk: {disk_mb(folder / 'disk', model, scores):.1f} MB", flush=True)
