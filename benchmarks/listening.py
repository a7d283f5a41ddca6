"""The live daemon's processor time and peak memory, between the virtual microphone and a real Mosquitto.

    python benchmarks/listening.py [--model BUNDLE] [--minutes 6] [--clips] [--against CHECKOUT]

It runs with default settings, and without the unit's environment. The start is left out of the time.
`--against` runs another checkout with its own `europe20` at the same time, so that load falls on both.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import soundfile

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from rigs.commands import TINAMOU
from rigs.mosquitto import Mosquitto
from rigs.pulse import VirtualMicrophone
from tinamou.audio.segments import RATE_HZ, SEGMENT_S
from tinamou.model.bundle import load_bundle

ROOT = Path(__file__).parents[1]
PULSE_THREAD = "threaded-ml"  # the virtual microphone's own, which a sound card does not have


@contextmanager
def running_daemon(folder, checkout, model, sound, clips):
    """Yield the daemon's folder in /proc, and what its broker hears."""
    folder.mkdir()
    with VirtualMicrophone() as microphone, Mosquitto(folder) as broker, broker.subscribe() as heard:
        (folder / "tinamou.yaml").write_text(
            f"microphone: {{device: virtual}}\nstate_dir: state\nclips: {{enabled: {clips}}}\n"
            f"models: {json.dumps(str(model))}\nmqtt:\n  url: {broker.url}\n"
        )
        microphone.play(sound)
        env = microphone.env | {"PYTHONPATH": str(checkout.resolve() / "sensor")}
        daemon = subprocess.Popen([*TINAMOU, "run", "--config", folder / "tinamou.yaml"], env=env)
        try:
            yield Path(f"/proc/{daemon.pid}"), heard
        finally:
            daemon.terminate()
            daemon.wait()
        heard.wait_for("status", where=lambda status: status["state"] == "offline")


def status_field(process, name):
    return int(re.search(rf"^{name}:\s*(\d+)", (process / "status").read_text(), re.MULTILINE)[1])


def thread_usage(process):
    """For each thread, in the order of starting: its processor time in ms, and how often it has slept."""
    usage = {}
    for thread in sorted((process / "task").iterdir(), key=lambda path: int(path.name)):
        spent_ms = int((thread / "schedstat").read_text().split()[0]) / 1e6
        sleeps = status_field(thread, "voluntary_ctxt_switches")
        usage[thread.name, (thread / "comm").read_text().strip()] = np.array([spent_ms, sleeps])
    return usage


def measure(folder, daemons, length_s, clips=False):
    """Run each pair of a checkout and a model at once. Print the figures.

    Return each one's ms for 10 s, with and without PulseAudio's thread.
    """
    with soundfile.SoundFile(folder / "noise.wav", "w", RATE_HZ, 1) as file:
        random = np.random.default_rng(0)
        for _ in range(round(length_s) + 120):
            file.write(random.normal(0, 0.003, RATE_HZ))
    with ExitStack() as stack:
        running = [
            stack.enter_context(running_daemon(folder / str(index), *daemon, folder / "noise.wav", clips))
            for index, daemon in enumerate(daemons)
        ]
        for _, heard in running:
            heard.wait_for("status", where=lambda status: status.get("listening"))
        before = [thread_usage(process) for process, _ in running]
        time.sleep(length_s)
        after = [thread_usage(process) for process, _ in running]
        peaks_kib = [status_field(process, "VmHWM") for process, _ in running]
    totals_ms = []
    for (checkout, model), (_, heard), first, last, peak_kib in zip(
        daemons, running, before, after, peaks_kib, strict=True
    ):
        assert first.keys() == last.keys(), "the microphone was opened again, so its time is not all counted"
        threads = {thread: (last[thread] - first[thread]) * SEGMENT_S / length_s for thread in last}
        total_ms, wake_ups = sum(threads.values())
        listened_s = sum(window["listened_s"] for window in heard.json("scores"))
        print(
            f"{checkout} with {Path(model).name}: {total_ms:.1f} ms and {wake_ups:.0f} wake-ups for 10 s, "
            f"{total_ms / 10 / SEGMENT_S:.2f}% of a core, peak RSS {peak_kib * 1024 / 1e6:.0f} MB, "
            f"{listened_s:.0f} s listened to"
        )
        for (number, name), (spent_ms, wake_ups) in threads.items():
            print(f"  thread {number} ({name}): {spent_ms:.1f} ms, {wake_ups:.0f} wake-ups")
        pulse_ms = sum(usage[0] for (_, name), usage in threads.items() if name == PULSE_THREAD)
        totals_ms.append((total_ms, total_ms - pulse_ms))
    return totals_ms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="europe20", help="a bundle's folder, or a shipped name")
    parser.add_argument("--minutes", type=float, default=6)
    parser.add_argument("--clips", action="store_true", help="turn evidence clips on")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="such as a worktree of a release")
    arguments = parser.parse_args()
    daemons = [(ROOT, load_bundle(arguments.model).folder.resolve())]
    if arguments.against:
        if not (arguments.against / "sensor/tinamou").is_dir():
            parser.error(f"{arguments.against} is not a checkout of Tinamou")
        daemons.append((arguments.against, "europe20"))
    with tempfile.TemporaryDirectory() as folder:
        spent_ms = measure(Path(folder), daemons, 60 * arguments.minutes, arguments.clips)
    if arguments.against:
        whole, without_pulse = np.divide(*spent_ms)
        print(f"The ratio is {whole:.2f}, or {without_pulse:.2f} without PulseAudio's thread.")


if __name__ == "__main__":
    main()
