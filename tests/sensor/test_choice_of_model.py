"""No model runs unless it is named, and a model is not used outside its region without a word."""

import json
import os

import pytest

from rigs.commands import tinamou
from rigs.simulation import Simulation, write_settings
from rigs.whistles import many_class_bundle, recording
from tinamou.config import load_config
from tinamou.errors import SettingsError
from tinamou.report.messages import MAX_CLASSES, encode

QUEENSLAND = "site: {latitude: -27.4712345, longitude: 153.0251, timezone: Australia/Brisbane}"
COMMAND = "tinamou-tools import-birdnet --latitude -27.4712345 --longitude 153.0251 --output birdnet"


@pytest.fixture
def no_model(tmp_path):
    (tmp_path / "tinamou.yaml").write_text(f"state_dir: state\n{QUEENSLAND}\n")
    return tmp_path / "tinamou.yaml"


@pytest.mark.parametrize("command", [["run"], ["run", "--input", "."], ["check"]])
def test_without_a_model_the_terminal_gets_the_command_for_this_site(no_model, command):
    done = tinamou(*command, cwd=no_model.parent)
    assert done.returncode == 78
    assert COMMAND in done.stdout + done.stderr
    assert not (no_model.parent / "state").exists()


def test_the_coordinates_stay_out_of_what_is_copied_into_a_status(no_model):
    journal = tinamou("run", "--config", no_model, env=os.environ | {"NOTIFY_SOCKET": "unused"}).stderr
    (settings, *_) = json.loads(tinamou("check", "--json", "--config", no_model).stdout)["checks"]
    for text in journal, settings["detail"]:
        assert "import-birdnet --latitude L --longitude L" in text
        assert "27.47" not in text


def test_status_needs_no_model(no_model):
    assert "not running" in tinamou("status", "--config", no_model).stdout


def test_a_replay_refuses_a_site_outside_the_region_unless_it_is_allowed(tmp_path):
    config, sound = write_settings(tmp_path, QUEENSLAND), recording(tmp_path / "20270112_090000.wav", 2)
    refused = tinamou("run", "--config", config, "--input", sound)
    assert refused.returncode == 78
    assert "Western Europe, and this site lies outside" in refused.stderr
    assert "--any-region" in refused.stderr
    assert not (tmp_path / "state").exists()
    assert tinamou("run", "--config", config, "--any-region", "--input", sound).returncode == 0


def test_a_live_sensor_outside_the_region_listens_and_reports_a_problem(tmp_path):
    with Simulation(tmp_path, QUEENSLAND) as sensor:
        sensor.hear(30)
        status = sensor.status()
        assert sensor.windows()[0].listened_s == 300
    assert status.listening
    assert "lies outside" in dict(zip(status.problem_codes, status.problems, strict=True))["region"]
    assert b"27.47" not in encode(status)


def test_more_classes_than_a_sensor_can_report_are_a_settings_error(tmp_path):
    many_class_bundle(tmp_path / "many", MAX_CLASSES - 19)
    with pytest.raises(SettingsError, match=f"models: they have {MAX_CLASSES + 1} classes.*import-birdnet"):
        load_config(write_settings(tmp_path, "models: [many, europe20]"))
