import re
import sys
import tarfile
import zipfile
from importlib.metadata import requires

from rigs.systemd import CHECKOUT
from tinamou_tools.card import kit
from tinamou_tools.card.kit import REQUIREMENTS, pack_kit


def test_the_kit_pins_what_the_tests_run_with_and_all_that_the_sensor_needs():
    text = REQUIREMENTS.read_text()
    pins = re.findall(r"(?m)^(\S+==\S+) \\\n +--hash=sha256:", text)
    assert len(pins) == text.count("==")
    assert set(pins) <= set((CHECKOUT / "constraints.txt").read_text().split()), "run 'make constraints'"
    needed = [
        one for one in requires("tinamou") if ";" not in one or "'clips'" in one or "!= 'armv7l'" in one
    ]
    assert {re.match(r"[\w-]+", one)[0] for one in needed} <= {pin.partition("==")[0] for pin in pins}


def test_the_same_downloads_give_the_same_kit_with_the_units_and_one_copy_of_a_shared_wheel(
    small_kit, tmp_path
):
    pack_kit(small_kit.parent / "fetched", tmp_path / "again.tar")
    assert (tmp_path / "again.tar").read_bytes() == small_kit.read_bytes()
    with tarfile.open(small_kit) as archive:
        assert [name for name in archive.getnames() if name.endswith(".whl")] == ["common/token.whl"]
        names = zipfile.ZipFile(archive.extractfile("tinamou.zip")).namelist()
    assert {"tinamou/shipped/systemd/tinamou.service", "tinamou/shipped/europe20/model.tflite"} <= set(names)


def test_an_environment_without_pip_uses_the_systems(tmp_path, monkeypatch):
    for program in ("pip3", "mmdebstrap"):
        (tmp_path / program).write_text(f'#!/bin/sh\necho {program} "$@" >>{tmp_path}/commands\n')
        (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "pip", None)
    kit.fetch_packages(tmp_path, "trixie", "arm64")
    assert (tmp_path / "commands").read_text().startswith("pip3 download ")
