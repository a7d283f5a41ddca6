import re

import numpy as np
import pytest

from rigs.commands import tinamou
from rigs.whistles import dense_network, recording, whistle_bundle
from tinamou.errors import UsageError
from tinamou.model.bundle import BundleError, file_sha256, load_bundle, shipped_names
from tinamou.model.classifier import load_ensemble


@pytest.fixture
def folder(tmp_path):
    return whistle_bundle(tmp_path / "whistles").folder


def edit(folder, pattern, replacement):
    text, count = re.subn(pattern, replacement, (folder / "model.yaml").read_text(), count=1)
    assert count
    (folder / "model.yaml").write_text(text)


def test_a_written_bundle_reads_back(tmp_path):
    bundle = whistle_bundle(tmp_path / "b", ["007", "no: 'é' #1"], threshold=0.125)
    assert [(one.name, one.threshold) for one in bundle.manifest.classes] == [
        ("007", 0.125),
        ("no: 'é' #1", 0.125),
    ]
    assert sorted(path.name for path in bundle.folder.iterdir()) == ["model.tflite", "model.yaml"]


def test_every_shipped_model_passes_its_self_test():
    assert "europe20" in shipped_names()
    for name in shipped_names():
        assert load_ensemble([name]).classes


def test_an_unknown_model_lists_the_shipped_ones():
    with pytest.raises(BundleError, match=r"europe2 is not a bundle.*europe20"):
        load_bundle("europe2")


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        ("format: 1", "format: 3", "format 3.*Upgrade"),
        ("format: 1", "format: 3\nnew_field: 1", "format 3.*Upgrade|unknown key"),
        ("sha256: .*\n", "", "'sha256' is missing"),
        ("name: high", "name: low", "'low' is listed twice"),
        ("output: 1", "output: 2", "output past"),
        ("threshold: 0.5", "threshold: 50", r"line \d+: classes\[0\].threshold"),
        ("slope: 1", "slope: nan", "not a number"),
        ("bands: 16", "bands: 32", "do not belong together"),
        ("high_hz: 10000", "high_hz: 5000", "fails its self-test"),
        ("high_hz: 10000", "high_hz: 400", "above low_hz"),
        ("kind: mel", "kind: cqt", "cqt"),
        ("name: whistles", "name: !!python/object/apply:os.getcwd []", "single quotes"),
        ("(?s)classes:.*", "", "'classes' is missing"),
    ],
)
def test_a_damaged_manifest_is_refused_with_its_cause(folder, pattern, replacement, cause):
    edit(folder, pattern, replacement)
    with pytest.raises(BundleError, match=cause) as refusal:
        load_ensemble([folder])
    assert str(folder) in str(refusal.value)


@pytest.mark.parametrize("keep", [None, 0, 1000])
def test_a_missing_or_cut_network_is_refused(folder, keep):
    network = folder / "model.tflite"
    content = network.read_bytes()
    network.unlink()
    if keep is not None:
        network.write_bytes(content[:keep])
    with pytest.raises(BundleError, match="missing or damaged"):
        load_ensemble([folder])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"not a model", "not a usable TFLite"),
        (dense_network(np.zeros((2, 256)), np.full(2, 9), 32), "self-test"),
    ],
    ids=["junk", "another"],
)
def test_another_network_is_refused_even_with_its_hash(folder, content, cause):
    (folder / "model.tflite").write_bytes(content)
    edit(folder, "sha256: .*", f"sha256: {file_sha256(folder / 'model.tflite')}")
    with pytest.raises(BundleError, match=cause):
        load_ensemble([folder])


def test_a_user_may_change_a_threshold_and_drop_a_class(folder):
    edit(folder, "- .name: low.*\n", "")
    edit(folder, "threshold: 0.5", "threshold: 0.9")
    assert [(one.name, one.threshold) for one in load_ensemble([folder]).classes] == [("high", 0.9)]


def test_a_bundle_never_replaces_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="not a bundle"):
        whistle_bundle(tmp_path)


def test_a_damaged_bundle_is_one_line_and_exit_78(folder, tmp_path):
    edit(folder, "high_hz: 10000", "high_hz: 5000")
    done = tinamou("analyze", recording(tmp_path / "a.wav", 1), "--model", folder)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (78, "", 1)
