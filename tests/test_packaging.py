"""What users install works outside the checkout, and in both TFLite runtimes."""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
import pytest

from rigs import score_sounds
from rigs.commands import tinamou
from rigs.needs import missing, program
from rigs.old_runtime import run_in_tflite_runtime
from rigs.whistles import HIGH_HZ, LOW_HZ, recording
from tinamou.model.bundle import shipped_names

REPOSITORY = Path(__file__).parent.parent


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, *requirement):
    """A new environment's `tinamou` command, which has only what the requirement brings."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "bin/python",
        "install",
        "--no-compile",
        *requirement,
    )
    return folder / "bin/tinamou"


def analyze_with(command, folder):
    path = recording(folder / "a.flac", 3, (1, 2, LOW_HZ))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return path, run(command, "analyze", path, "--all", "--model", "europe20", cwd=folder, env=environment)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """With no options, `build` makes the sdist, and then the wheel from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, REPOSITORY, cwd=folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_shipped_models_and_no_checkpoint(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    networks = {f"tinamou/shipped/{name}/model.tflite" for name in shipped_names()}
    assert {name for name in names if name.endswith(".tflite")} == networks
    assert not [
        name for name in names if ".float" in name or name.endswith((".keras", ".h5", ".wav", ".flac"))
    ]


def test_the_wheel_installs_with_its_own_dependencies_and_analyzes(wheel, tmp_path):
    command = install(tmp_path / "venv", wheel)
    path, table = analyze_with(command, tmp_path)
    assert table == tinamou("analyze", path, "--all", "--model", "europe20").stdout
    assert "import-birdnet" in run(command.with_name("tinamou-tools"), "--help", cwd=tmp_path)


def test_a_git_url_installs_and_analyzes_with_git_set_as_on_windows(tmp_path, monkeypatch):
    program("git")
    if not (REPOSITORY / ".git").exists():
        missing("a Git checkout")
    (settings := tmp_path / "gitconfig").write_text("[core]\nsymlinks = false\nautocrlf = true\n")
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(settings))
    command = install(tmp_path / "venv", "--no-deps", f"git+{REPOSITORY.as_uri()}")
    # The wheel's test proves the dependencies, so here they are borrowed. An editable install is not: its
    # own .pth file is read only in a site folder.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = run(command.with_name("python"), "-Ic", "import tinamou; print(tinamou.__file__)")
    assert Path(where.strip()).is_relative_to(site)
    assert b"\r" not in (site / "tinamou/shipped/deploy/first-boot.sh").read_bytes()
    assert len(analyze_with(command, tmp_path)[1].splitlines()) == 1 + 20


def test_the_shipped_model_scores_alike_in_tflite_runtime_with_numpy_1(tmp_path):
    sounds = [recording(tmp_path / "a.wav", 14, (1, 1.2, LOW_HZ), (11, 12, HIGH_HZ), rate_hz=44_100)]
    if folder := os.environ.get("TINAMOU_DATA"):
        sounds += sorted(Path(folder).absolute().glob("nips4b/train/*.flac"))[::10]
    old = json.loads(run_in_tflite_runtime(score_sounds.__file__, "europe20", *sounds))
    new = score_sounds.report("europe20", sounds)
    assert (old["runtimes"], old["numpy"][:2], new["runtimes"]) == (
        ["tflite_runtime"],
        "1.",
        ["ai_edge_litert"],
    )
    apart = np.abs(np.array(old["scores"]) - new["scores"])
    print(f"{apart.size} scores differ by at most {apart.max():.4f}, and by {apart.mean():.6f} on average")
    assert apart.max() < 0.05  # one step of an int8 logit moves a score by up to about 0.03
    assert apart.mean() < 0.002
