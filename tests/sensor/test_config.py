import re
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigs.simulation import write_settings
from tinamou.config import Duration, Settings, TimeZone, load_config, load_settings
from tinamou.errors import SettingsError
from tinamou.link.settings import BrokerUrl
from tinamou.model.bundle import load_bundle

ROOT = Path(__file__).parents[2]


def load(folder, text):
    (folder / "tinamou.yaml").write_text(text, encoding="utf-8")
    return load_settings(folder / "tinamou.yaml")


def test_the_example_loads_also_with_its_options_turned_on(tmp_path):
    example = (ROOT / "deploy" / "tinamou.example.yaml").read_text(encoding="utf-8")
    assert load(tmp_path, example).mqtt is None
    load(tmp_path, re.sub(r"(?m)^# (?=  |\w+:$)", "", example))
    shutil.copytree(load_bundle("europe20").folder, tmp_path / "birdnet")  # it stands in for an import
    loaded = load_config(tmp_path / "tinamou.yaml")
    assert loaded.broker.tls.check_hostname
    assert loaded.watched == ("Oriolus oriolus",)


def test_every_setting_is_documented():
    def keys(struct, above=""):
        for field in msgspec.inspect.type_info(struct).fields:
            kind = getattr(field.type, "types", [field.type])[0]
            if isinstance(kind, msgspec.inspect.StructType):
                yield from keys(kind.cls, f"{field.name}.")
            else:
                yield above + field.name

    manual = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    assert [key for key in keys(Settings) if f"`{key}`" not in manual] == []


def test_an_empty_file_records_offline_under_the_boards_name(tmp_path):
    settings = load(tmp_path, "")
    assert re.fullmatch("sensor-[0-9a-f]{8}", settings.sensor)
    assert (settings.mqtt, settings.window, settings.store_mb, settings.clips.enabled) == (
        None,
        300,
        1000,
        False,
    )


@pytest.mark.parametrize("password", ["0123", "no", "06:30", "1e3", "null"])
def test_values_mean_what_they_look_like(tmp_path, password):
    settings = load(tmp_path, f"Sensor: 007\nstate_dir: here\nmqtt:\n  url: host\n  password: {password}")
    assert settings.mqtt.login(settings.sensor) == ("007", password)
    assert settings.state_dir == tmp_path / "here"


@pytest.mark.parametrize(
    ("text", "seconds"), [("10s", 10), ("5 Min", 300), ("5m", 300), ("1h 30min", 5400), ("0.5 days", 43_200)]
)
def test_a_length_is_read_as_people_type_it(text, seconds):
    assert Duration(text) == seconds


def test_a_zone_is_read_in_any_letter_case():
    assert TimeZone("america/sao paulo").info.key == "America/Sao_Paulo"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("broker.example.org", "mqtts://broker.example.org:8883"),
        ("MQTT://Broker.example.org/", "mqtt://broker.example.org:1883"),
        ("mqtts://me:p%40ss@[::1]:99", "mqtts://[::1]:99"),
    ],
)
def test_a_url_means_tls_unless_it_says_otherwise(text, shown):
    assert str(BrokerUrl(text)) == shown


@given(st.text(max_size=5), st.text(max_size=5))
def test_no_url_shows_its_password(before, after):
    try:
        shown = repr(vars(url := BrokerUrl(f"mqtts://me:{before}hunter2{after}@host"))) + str(url)
    except ValueError as fault:
        shown = str(fault)
    assert "hunter2" not in shown


@given(st.text(max_size=30) | st.from_regex(r"[0-9. a-z/]{0,12}", fullmatch=True))
def test_no_text_crashes_a_length(text):
    with suppress(ValueError):
        assert Duration(text) >= 0


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("sensor: a/b", "line 2: sensor: use up to 63"),
        ("window: 5", "line 3: window: needs a length with a unit.*'5'"),
        ("window: 2s", "window: must be from 10s to 1h"),
        ("site: {timezone: Europe/Pariss}", "such as Europe/Paris"),
        ("site: {timezone: ../../etc/passwd}", "is not a time zone"),
        ("site: {latitude: 3}", "both latitude and longitude"),
        ("site: {latitude: 95, longitude: 3}", "site.latitude: must be <= 90"),
        ("schedule: [sunrise to 09:00]", "schedule: 'sunrise to 09:00' needs the site's timezone"),
        ("models: []", "names no model"),
        ("floor: 0", "floor: must be > 0"),
        ("floor: 10", "floor: must be <= 1"),
        ("models: amazon", "is not a bundle"),
        ("thresholds: {Turdus merula: 70}", "must be <= 1"),
        ("thresholds:\n  Turdus merula: 70\n  Parus major: 0.5", "line 4: thresholds.Turdus merula: must be"),
        ("thresholds: {Turdus merla: 0.7}", "thresholds: no model has a class 'Turdus merla'"),
        ("alerts: {watch: [Parus]}", "alerts.watch: .* Did you mean 'Parus major'"),
        ("mqtt: {username: me}", "'url' is missing"),
        ("mqtt: {url: 'http://me:hunter2@host'}", "mqtt.url: write it as"),
        ("mqtt: {url: 'mqtt://me:hunter2/x@host'}", "mqtt.url: write it as"),
        ("mqtt: {url: host, prefix: 'a/#'}", "mqtt.prefix: use letters"),
        ("mqtt: {url: host, password: hunter2, password_file: x}", "given twice"),
        ("mqtt: {url: host, password: my,hunter2}", "holds a comma in single quotes"),
        ("site: {latitude: -2,99, longitude: -64,90}", "Write a number as 2.5"),
        ("mqtt: {url: host, password: [hunter2]}", "takes one value"),
        ("mqtt: {url: host, password_file: gone}", "gone: No such file"),
        ("mqtt: {url: host, ca_file: gone}", "gone: No such file"),
        ("mqtt: {url: host, ca_file: tinamou.yaml}", "not PEM"),
        ("mqtt: {url: 'mqtt://host', ca_file: ca.pem}", "certificates need TLS"),
        ("mqtt: {url: host, class_topics: on}\nlink: metered", "sends no class topics"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(tmp_path, text, complaint):
    with pytest.raises(SettingsError, match=complaint) as caught:
        load_config(write_settings(tmp_path, text))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("typed", ["\u2018hunter2\u2019", "\u201chunter2\u201d", "\u2018hunter2'"])
def test_curly_quotes_from_a_word_processor_are_refused_and_not_taken_for_the_password(tmp_path, typed):
    (path := tmp_path / "tinamou.yaml").write_text(f"mqtt:\n  url: broker\n  password: {typed}\n", "utf-8")
    with pytest.raises(SettingsError, match=r"line 3: mqtt\.password is in curly quotes") as refusal:
        load_settings(path)
    assert "hunter2" not in str(refusal.value)
