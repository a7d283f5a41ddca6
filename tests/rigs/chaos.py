"""A replaying sensor process that is killed at random, as is its broker."""

import os
import random
import subprocess
import time
from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta

from rigs.commands import TINAMOU
from rigs.mosquitto import wait_until
from rigs.simulation import timeless, write_settings
from rigs.whistles import HIGH_HZ, LOW_HZ, recording, whistle_bundle
from tinamou.store.schema import connect_read_only

LENGTH_S = 95  # not a whole number of segments or windows


class Replayer:
    """A folder of back-to-back recordings that grows on request, and the command that replays it."""

    def __init__(self, folder, url, env=None):
        whistle_bundle(folder / "whistles")
        self.config = write_settings(folder, "models: whistles\nwindow: 30s", url)
        self.state, self.audio, self.env, self.recordings = folder / "state", folder / "audio", env, 0
        self.audio.mkdir()
        self._sounds = [
            recording(folder / f"{n}.wav", LENGTH_S, (13 * n, 13 * n + 9, LOW_HZ), (80, 82, HIGH_HZ), seed=n)
            for n in range(3)
        ]
        self.log = folder / "log"
        self.add(8)

    def add(self, count):
        for number in range(self.recordings, self.recordings + count):
            start = datetime(2027, 1, 1) + timedelta(seconds=number * LENGTH_S)
            os.link(self._sounds[number % 3], self.audio / f"{start:%Y%m%d_%H%M%S}Z.wav")
        self.recordings += count

    def start(self):
        with self.log.open("a") as log:
            command = [*TINAMOU, "run", "--config", self.config, "--input", self.audio]
            return subprocess.Popen(command, stderr=log, env=self.env)

    def start_scoring(self):
        """Returns once the daemon is at work on the recordings."""
        (self.state / "status.json").unlink(missing_ok=True)
        process = self.start()
        wait_until(lambda: (self.state / "status.json").exists() or process.poll() is not None, "the daemon")
        return process

    def finish(self):
        assert self.start().wait() == 0, self.log.read_text()[-2000:]


def check_windows(heard, replayer):
    """Every second once, numbered without a gap, and the same whenever repeated. Returns the windows."""
    windows = {}
    for message in heard.json("scores"):
        first = windows.setdefault((message["stream"], message["seq"]), message)
        assert timeless(first) == timeless(message)
    assert all(seq == 1 or (stream, seq - 1) in windows for stream, seq in windows)
    ordered = sorted(windows.values(), key=lambda window: window["start"])
    assert sum(window["listened_s"] for window in ordered) == replayer.recordings * LENGTH_S
    assert sum(sum(window["classes"]["low"]["bins"]) for window in ordered) == replayer.recordings * 10
    return ordered


def final_status(heard, replayer):
    """Run to the end. The status that comes after the last window."""
    heard.subscribed.wait(60)
    before = len(heard.raw("status"))
    replayer.finish()

    def goodbye():
        return [s for s in heard.json("status")[before:] if s["state"] == "offline" and "streams" in s][-1:]

    return wait_until(goodbye, "the last status")[0]


def last_seqs(replayer):
    """Of every stream in the store. One status lists only 20 of them."""
    with closing(connect_read_only(replayer.state / "store.sqlite")) as db:
        return dict(db.execute("SELECT stream, last FROM streams"))


def storm(folder, broker, kills, seed=0, advance=lambda amount: None):
    """Kill the sensor `kills` times, with broker outages among them. Returns what happened, in counts."""
    chance, counts = random.Random(seed), Counter()
    replayer, startup_s = Replayer(folder, broker.url), 0
    with broker.subscribe() as heard:
        while counts["sensor kills"] < kills:
            began_s = time.monotonic()
            if startup_s and chance.random() < 0.15:  # while it opens the store and mends the last kill
                process = replayer.start()
                time.sleep(startup_s * chance.uniform(0.8, 1))
            else:
                process = replayer.start_scoring()
                startup_s = time.monotonic() - began_s
                time.sleep(chance.uniform(0, 0.2))
                if broker.process and chance.random() < 0.35:
                    broker.kill()
                    counts["broker kills"] += 1
                time.sleep(chance.uniform(0, 0.1))
            process.kill()
            killed = process.wait() == -9
            counts["sensor kills"] += killed
            advance(killed)
            if not broker.process and chance.random() < 0.6:
                broker.start()
                heard.subscribed.wait(60)
            replayer.add(3)
        if not broker.process:
            broker.start()
        final_status(heard, replayer)
        held = last_seqs(replayer)

        # A broker that dies takes acknowledged messages with it. A station asks for those again.
        lacking = {(stream, seq) for stream, last in held.items() for seq in range(1, last + 1)}
        lacking -= {(message["stream"], message["seq"]) for message in heard.json("scores")}
        for stream in {stream for stream, _ in lacking}:
            ranges = [[seq, seq] for own, seq in sorted(lacking) if own == stream]
            heard.publish("tinamou/s1/resend", {"v": 1, "stream": stream, "ranges": ranges})
        if lacking:
            final_status(heard, replayer)
        windows = check_windows(heard, replayer)
        assert len(windows) == sum(held.values())
        repeats = len(heard.raw("scores")) - len(windows)
    return {
        **counts,
        "windows": len(windows),
        "repeats": repeats,
        "lost by the broker and resent": len(lacking),
    }
