"""The whole path: a virtual microphone, PortAudio, `tinamou run` and a real Mosquitto."""

import csv
import json
import subprocess
import time
from collections import defaultdict
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from rigs.commands import TINAMOU, tinamou
from rigs.mosquitto import Mosquitto, wait_until
from rigs.needs import program
from rigs.pulse import VirtualMicrophone
from tinamou.audio.segments import RATE_HZ, SEGMENT_SAMPLES
from tinamou.model.classifier import load_ensemble
from tinamou.recordings.files import read_segments


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def sensor(folder, microphone, broker):
    (folder / "tinamou.yaml").write_text(
        f"sensor: oak\nmicrophone: {{device: virtual}}\nwindow: 10s\nstate_dir: state\n"
        f"models: europe20\nmqtt:\n  url: {broker.url}\n"
    )
    return running([*TINAMOU, "run", "--config", folder / "tinamou.yaml"], env=microphone.env)


def clear_songs(folder):
    """30 s of three clips, the labelled species that the model finds in them offline, and all their labels.

    This tests the path and not the model, so it takes the model's clearest clips, and of their species those
    that it finds wherever the segments happen to begin.
    """
    ensemble = load_ensemble(["europe20"])

    def margins(samples):
        return {
            c.name: score - c.threshold
            for c, score in zip(ensemble.classes, ensemble.score(samples), strict=True)
        }

    labels = defaultdict(set)
    with (folder / "labels.csv").open() as file:
        for row in csv.DictReader(file):
            labels[row["file"]].add(row["label"])
    best = {}
    for name, species in labels.items():
        samples = np.resize(next(read_segments(folder / name)).samples, SEGMENT_SAMPLES)
        margin, top = max((margin, label) for label, margin in margins(samples).items())
        if top in species and margin > best.get(top, [0])[0]:
            best[top] = margin, name, samples
    chosen = sorted(best.values(), key=lambda one: one[:2])[-3:]
    assert len(chosen) == 3, "the model finds too little offline"
    sound = np.concatenate([samples for _, _, samples in chosen])
    singing = labelled = set().union(*(labels[name] for _, name, _ in chosen))
    for shift in range(0, SEGMENT_SAMPLES, RATE_HZ):
        scored = map(margins, np.roll(sound, shift).reshape(3, -1))
        singing = singing & {label for one in scored for label, margin in one.items() if margin > 0.05}
    return sound, singing, labelled


def test_mosquitto_sub_shows_the_species_that_sing_into_the_microphone(tmp_path, data):
    sound, singing, labelled = clear_songs(data / "nips4b/test")
    assert len(singing) >= 2
    soundfile.write(tmp_path / "songs.wav", np.tile(sound, 6), RATE_HZ)
    shown = tmp_path / "shown"

    def detected():
        windows = map(json.loads, shown.read_text().split("\n")[:-1])
        return {name for window in windows for name, one in window["classes"].items() if one["detections"]}

    with VirtualMicrophone() as microphone, Mosquitto(tmp_path) as broker, shown.open("w") as output:
        subscribe = [program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(broker.staff_port)]
        microphone.play(tmp_path / "songs.wav")
        with (
            running([*subscribe, "-t", "tinamou/oak/scores"], stdout=output),
            sensor(tmp_path, microphone, broker),
        ):
            wait_until(lambda: singing <= detected(), f"{singing} to be shown", timeout_s=150)
    print(f"singing: {sorted(singing)}\nshown: {sorted(detected())}")
    assert len(detected() - labelled) < 10, "a model that shows everything proves nothing"


def test_scores_come_back_after_the_microphone_is_killed_and_frozen(tmp_path):
    soundfile.write(tmp_path / "noise.wav", np.random.default_rng(0).normal(0, 0.01, 8000 * 300), 8000)
    microphone = VirtualMicrophone(channels=2)

    def wait_for_problem():
        seen = len(heard.json("status"))
        wait_until(lambda: any("microphone" in str(one["problems"]) for one in heard.json("status")[seen:]))

    def wait_for_scores(after):
        # A fault takes over 4 s to be reported, so such a window holds no sound from before it.
        since_s = time.clock_gettime(time.CLOCK_BOOTTIME)
        heard.wait_for(
            "scores", where=lambda one: one["classes"] and one["uptime_s"] >= since_s - 4, timeout_s=60
        )
        print(f"scores {time.clock_gettime(time.CLOCK_BOOTTIME) - since_s:.0f} s after {after}")

    with microphone, Mosquitto(tmp_path) as broker, broker.subscribe() as heard:
        microphone.play(tmp_path / "noise.wav")
        with sensor(tmp_path, microphone, broker) as daemon:
            wait_for_scores("the start")
            checks = tinamou("check", "--config", tmp_path / "tinamou.yaml", "--json", env=microphone.env)
            verdicts = {check["name"]: check for check in json.loads(checks.stdout)["checks"]}
            assert "in use by the running daemon" in verdicts["microphone"]["detail"]
            assert verdicts["microphone"]["passed"]
            assert verdicts["broker"]["passed"]

            microphone.kill()
            wait_for_problem()
            microphone.start()
            microphone.play(tmp_path / "noise.wav")
            wait_for_scores("the sound server is back")

            microphone.freeze()
            wait_for_problem()
            microphone.thaw()
            wait_for_scores("the thaw")

            daemon.terminate()
            assert daemon.wait(60) == 0
        heard.wait_for("status", where=lambda status: status["state"] == "offline")
        windows = heard.json("scores")

    assert [window["seq"] for window in windows] == list(range(1, len(windows) + 1))
    assert all(before["end"] == after["start"] for before, after in pairwise(windows))
    assert sum(window["missed_s"].get("microphone", 0) for window in windows) >= 8
    covered_s = sum(window["listened_s"] + sum(window["missed_s"].values()) for window in windows[:-1])
    assert covered_s == pytest.approx(windows[-1]["uptime_s"] - windows[0]["uptime_s"], abs=11)
