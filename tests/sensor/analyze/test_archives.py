"""Many recordings: jobs, resuming and clusters."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile

from rigs.commands import TINAMOU, tinamou
from rigs.whistles import HIGH_HZ, LOW_HZ, recording, whistle_bundle
from tinamou.analyze import run, workers
from tinamou.analyze.resume import RESUME_SUFFIX, result_key
from tinamou.analyze.scoring import AnalyzeOptions, model_fingerprint, score_in_worker
from tinamou.errors import TinamouError
from tinamou.model.classifier import load_ensemble

OUT, CARD = Path("out.csv"), Path("card")


@pytest.fixture
def card():
    """The first is the longest, so that jobs finish out of order."""
    return [
        recording(CARD / f"{index}.wav", length_s, (1, 2, hz), rate_hz=16_000, seed=index)
        for index, (length_s, hz) in enumerate([(120, LOW_HZ), (4, HIGH_HZ), (12, LOW_HZ), (3, HIGH_HZ)])
    ]


@pytest.fixture
def scored(monkeypatch):
    """The names scored in this process. Scoring stops, as at Ctrl+C, when it first reaches 2.wav."""
    names, score_recording = [], run.score_recording

    def watched(ensemble, job, path, advance):
        names.append(path.name)
        if names == ["0.wav", "1.wav", "2.wav"]:
            raise KeyboardInterrupt
        return score_recording(ensemble, job, path, advance)

    monkeypatch.setattr(run, "score_recording", watched)
    return names


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


@contextmanager
def held_run(model):
    """A run that has scored and kept 0.wav to 3.wav, and is stuck opening a pipe named 9.wav."""
    os.mkfifo(CARD / "9.wav")
    command = [*TINAMOU, "analyze", CARD, "--all", "--model", model, "--output", OUT, "--jobs", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            options = AnalyzeOptions(models=[str(model)], all_scores=True)
            fingerprint = model_fingerprint(load_ensemble([model]))
            keys = [result_key(options, fingerprint, CARD / f"{index}.wav") for index in range(4)]
            kept = Path(f"{OUT}{RESUME_SUFFIX}-wal")  # the run's lock keeps readers out of the database
            wait_for(lambda: kept.exists() and all(key in kept.read_bytes() for key in keys))
            yield process
        finally:
            process.kill()
            (CARD / "9.wav").unlink()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_several_jobs_write_what_one_job_does(analyze, card):
    analyze(CARD, output=Path("one"), format="raven")
    analyze(CARD, output=Path("two"), format="raven", jobs=2)
    assert Path("two").read_text() == Path("one").read_text()
    assert len(Path("one").read_text().splitlines()) == 5


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_leaves_no_process_and_resumes(analyze, card, model, stop):
    with held_run(model) as process:
        children = psutil.Process(process.pid).children()
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert len(children) >= 2
    wait_for(lambda: all(map(has_ended, children)))
    assert not OUT.exists()

    recording(CARD / "4.wav", 3)
    done = tinamou("analyze", CARD, "--all", "--model", model, "--output", OUT)
    assert (done.returncode, done.stderr.splitlines()[1]) == (
        0,
        "Resuming: 4 of 5 recordings are already scored.",
    )
    assert sorted(Path().iterdir()) == [CARD, OUT]
    analyze(CARD, output=Path("fresh.csv"), all_scores=True)
    assert OUT.read_text() == Path("fresh.csv").read_text()


def test_a_second_run_on_the_same_output_is_refused_and_a_dead_worker_is_reported(analyze, card, model):
    with held_run(model) as process:
        with pytest.raises(TinamouError, match="Another run is using"):
            analyze(CARD, output=OUT)
        for child in psutil.Process(process.pid).children():
            if "--multiprocessing-fork" in child.cmdline():
                child.kill()
                break
        assert re.search("Error: A worker failed.*\n.*same command again", process.communicate()[1])
    assert (process.returncode, OUT.exists()) == (1, False)


@pytest.mark.parametrize("options", [{"output": OUT}, {"output": Path("labels"), "format": "audacity"}])
def test_finished_recordings_are_not_scored_again(analyze, card, scored, options):
    with pytest.raises(KeyboardInterrupt):
        analyze(CARD, **options)
    assert analyze(CARD, **options).scored == 4
    assert scored[3:] == ["2.wav", "3.wav"]


def test_a_changed_file_is_scored_again_even_with_its_size_and_date(analyze, card, scored):
    with pytest.raises(KeyboardInterrupt):
        analyze(CARD, output=OUT)
    other = recording(Path("other.wav"), 4, (1, 2, LOW_HZ), rate_hz=16_000)
    shutil.copystat(card[1], other)
    shutil.copy2(other, card[1])
    analyze(CARD, output=OUT)
    assert scored[3:] == ["1.wav", "2.wav", "3.wav"]
    assert "1.wav,0.000,4.000,,low" in OUT.read_text()


@pytest.mark.parametrize("change", ["network", "threshold", "zone", "format", "channel", "option", "all"])
def test_results_of_another_model_or_option_are_never_used(analyze, card, model, scored, change):
    soundfile.write(card[0], np.zeros((100, 2)), 8000)
    with pytest.raises(KeyboardInterrupt):
        analyze(CARD, output=OUT)
    whistle_bundle(model, **{"network": {"bias": -2}, "threshold": {"threshold": 0.6}}.get(change, {}))
    options = {"zone": {"zone": UTC}, "format": {"format": "raven"}, "channel": {"channel": 2}}
    options |= {"option": {"threshold": 0.9}, "all": {"all_scores": True}}
    analyze(CARD, output=OUT, **options.get(change, {}))
    assert scored[3:] == ["0.wav", "1.wav", "2.wav", "3.wav"]


def test_a_worker_with_another_model_refuses_to_score(card, model):
    with pytest.raises(TinamouError, match="another version"):
        score_in_worker(AnalyzeOptions(models=[str(model)]), "another fingerprint", card[1])


def test_a_dask_cluster_writes_what_one_job_does(analyze, card, model, tmp_path, monkeypatch):
    from distributed import LocalCluster

    (CARD / "5.wav").write_text("not audio")
    analyze(CARD, output=Path("one.csv"), all_scores=True)
    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir(tmp_path)  # workers do not share the command's working folder
        cluster = LocalCluster(n_workers=2, threads_per_worker=2, processes=True, **settings)
    with cluster:
        relative = os.path.relpath(model)
        done = tinamou(
            "analyze", CARD, "--all", "--model", relative, "--scheduler", cluster.scheduler_address
        )
        assert cluster.scheduler.n_tasks == 5
    assert done.stdout == Path("one.csv").read_text()
    assert (done.returncode, "5.wav" in done.stderr, len(done.stderr.partition("\n\n")[0].splitlines())) == (
        1,
        True,
        3,
    )


def test_a_scheduler_that_does_not_answer_is_named(analyze, card, monkeypatch):
    monkeypatch.setattr(workers, "CLUSTER_WAIT_S", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(TinamouError, match=f"No Dask scheduler answers at {address}"):
            analyze(CARD, output=OUT, scheduler=address)
    assert list(Path().iterdir()) == [CARD]


def test_a_dashboards_address_is_not_taken_for_the_schedulers(analyze, card):
    with pytest.raises(TinamouError, match="not an address such as tcp://"):
        analyze(CARD, scheduler="http://127.0.0.1:8787/status")
