"""Secrets leave the card, and their placeholders mean unchanged."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tinamou.boot import settings_text
from tinamou.boot.card import package_settings, remove_secrets, with_secrets
from tinamou.config import load_settings
from tinamou.errors import SettingsError

HEAD = "# Étang, côté nord\nmodels: europe20\n"


def round_trip(folder, data):
    """The card after its first boot. The next boot must find nothing changed."""
    (card := folder / "tinamou.yaml").write_bytes(data)
    first = with_secrets(package_settings(card), folder / "good")
    installed = first.write(folder / "good")
    with card.open("rb") as old:
        remove_secrets(card)
        assert old.read() in (data, bytes(len(data)))
    assert with_secrets(package_settings(card), folder / "good").digest("r") == first.digest("r")
    return card.read_bytes(), load_settings(installed)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "mqtt",
    [
        "mqtt:\r\n  url: host\r\n  Password: hush-hush # the broker's\r\n",
        'MQTT: {password: "hush-hush", url: host}\n',
        "mqtt:\n  password: >-\n    hush-hush\n  url: host\n",
        "mqtt: {url: 'mqtts://me%40x:hush-hush@host'}\n",
    ],
)
def test_a_password_leaves_however_it_was_typed_and_the_rest_stays(tmp_path, mqtt, encoding):
    wifi = "wifi: {name: Hut, password: hush-wifi, country: FR}\n"
    card, installed = round_trip(tmp_path, (HEAD + mqtt + wifi).encode(encoding))
    text = card.decode(encoding)
    assert "hush" not in text
    assert text.startswith(HEAD)
    assert text.count("(unchanged)") == 2
    assert (installed.mqtt.login("s")[1], installed.wifi.password.reveal()) == ("hush-hush", "hush-wifi")


@settings(max_examples=10)
@example("\u201cmeant so\u201d")
@given(st.text(st.characters(exclude_categories=["Cs", "Cc", "Cn"]), min_size=1, max_size=12))
def test_any_password_arrives_as_it_was(password):
    with tempfile.TemporaryDirectory() as folder:
        data = settings_text.to_yaml(
            {"models": "europe20", "mqtt": {"url": "host", "password": password}}
        ).encode()
        assert round_trip(Path(folder), data)[1].mqtt.login("s")[1] == password


def test_secret_files_on_the_card_are_emptied_and_those_elsewhere_are_not(tmp_path):
    (boot := tmp_path / "boot").mkdir()
    (boot / "word.txt").write_text("hush-hush\n")
    (boot / "both.pem").write_text("BEGIN PRIVATE KEY one")
    (tmp_path / "key.pem").write_text("BEGIN PRIVATE KEY two")
    mqtt = "mqtt: {url: host, password_file: word.txt, cert_file: both.pem, key_file: ../key.pem}"
    _, installed = round_trip(boot, (HEAD + mqtt).encode())
    assert (boot / "word.txt").read_text() == (boot / "both.pem").read_text() == "(unchanged)\n"
    assert (tmp_path / "key.pem").read_text().endswith("two")
    assert installed.mqtt.cert_file.read_text().endswith("one")


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "names no model"), (HEAD + "mqtt: {url: host, password: (unchanged)}", "none from before")],
)
def test_an_emptied_file_or_another_sensors_placeholder_is_refused(tmp_path, text, words):
    (tmp_path / "tinamou.yaml").write_text(text, "utf-8")
    with pytest.raises(SettingsError, match=words):
        with_secrets(package_settings(tmp_path / "tinamou.yaml"), tmp_path / "good")
