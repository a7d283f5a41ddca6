"""A real sensor, Mosquitto and collector, each killed at random, and a broker's queue that overflows."""

import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack

from rigs.chaos import LENGTH_S, Replayer
from rigs.commands import TOOLS
from rigs.mosquitto import Mosquitto, wait_until
from rigs.station import in_key_order, rows, stored, total
from tinamou.store.schema import connect_read_only
from tinamou.store.store import Store
from tinamou_tools.station.database import schema
from tinamou_tools.station.database.connection import Database

QUEUE = 10


def storm(folder, address, rounds, seed=0):
    """Each round kills all three, in a random order at random moments. Checks the end, and returns counts."""
    chance, counts, log = random.Random(seed), Counter(), folder / "collector.log"
    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(folder, f"max_queued_messages {QUEUE}"))
        database = stack.enter_context(Database(address, writable=True))
        replayer, errors = Replayer(folder, broker.url), stack.enter_context(log.open("w"))
        heard = stack.enter_context(broker.subscribe("tinamou/+/resend"))

        def started(process):
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        def start_collector():
            before = log.read_text().count("Collecting")
            command = [*TOOLS, "collect", "--broker", broker.url, "--database", address]
            process = started(subprocess.Popen(command, stderr=errors))
            wait_until(lambda: log.read_text().count("Collecting") > before, "the collector")
            return process

        for _ in range(rounds):
            replayer.add(12)
            victims = {"collector": start_collector(), "broker": broker}
            victims["sensor"] = started(replayer.start_scoring())
            for name in chance.sample(sorted(victims), 3):
                time.sleep(chance.uniform(0, 0.4))
                victims[name].kill()
                counts[f"{name} kills"] += name == "broker" or victims[name].wait() == -signal.SIGKILL
            broker.start()

        # The collector's session is there and it is not, so the broker acknowledges what it cannot keep.
        (collector := start_collector()).kill()
        collector.wait()
        replayer.add(8)
        replayer.finish()
        assert "messages are being dropped for client station/" in broker.log

        start_collector()
        sensors = Store(connect_read_only(replayer.state / "store.sqlite"), board="", cap_bytes=0)
        made = []
        while more := sensors.windows(len(made), 1000):
            made += [window for _, window in more]
        sensors.db.close()
        sensor = None

        def complete():
            nonlocal sensor
            if done := len(rows(database, schema.windows)) >= len(made):
                return done
            if sensor is None or sensor.poll() is not None:  # a replay leaves when it has nothing to send
                wait_until(lambda: heard.raw("resend"), "a request")
                sensor = started(replayer.start())
            return False

        wait_until(complete, "the gaps to be filled")
        assert stored(database) == in_key_order(made)
        wait_until(lambda: not rows(database, schema.stale_hours), "the totals")
        assert total(database, schema.hours.c.listened_s) == replayer.recordings * LENGTH_S
        assert rows(database, schema.set_aside) == []
        asked = {
            (request["stream"], seq)
            for request in heard.json("resend")
            for first, last in request["ranges"]
            for seq in range(first, last + 1)
        }
    return {**counts, "windows": len(made), "windows asked for again": len(asked)}
