from pathlib import Path
from typing import Annotated, Literal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinamou import yamlfile
from tinamou.errors import SettingsError


class Minutes:
    def __init__(self, text):
        if not text.endswith("min"):
            raise ValueError("write it as 5min.")
        self.count = int(text[:-3])


class Link(msgspec.Struct, frozen=True, kw_only=True):
    url: str
    password: str | None = None
    port: Annotated[int, msgspec.Meta(ge=1)] = 1883


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    name: str = "sensor"
    gain: float = 1
    clips: bool = False
    mode: Literal["always", "never"] = "always"
    models: tuple[str, ...] = ()
    folder: Path | None = None
    window: Minutes | None = None
    link: Link | None = None
    limits: dict[str, Annotated[float, msgspec.Meta(le=100)]] = {}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("yaml") / "settings.yaml"


@pytest.fixture(scope="module")
def load(path):
    def load(text, encoding="utf-8"):
        path.write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return yamlfile.load(path, Settings)

    return load


@pytest.mark.parametrize(
    "text", ["007", "0123", "no", "06:30", "1e3", "null", "~", "2027-01-12", "a#b", "Mamirauá"]
)
def test_text_means_what_it_looks_like(load, text):
    assert load(f"name: {text}").name == text


def test_the_schema_converts_text(load, path):
    settings = load(
        "GAIN: \N{MINUS SIGN}2.5\nClips: Yes\nmode: NEVER\nmodels: one\nfolder: state\nwindow: 5min"
    )
    assert (settings.gain, settings.clips, settings.mode, settings.models) == (-2.5, True, "never", ("one",))
    assert (settings.folder, settings.window.count) == (path.parent / "state", 5)
    assert load("link: {url: x, port: 0080}\nlimits: {Parus major: 1}") == Settings(
        link=Link(url="x", port=80), limits={"Parus major": 1}
    )


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n", "name:\nlink:\n"])
def test_nothing_means_the_defaults(load, text):
    assert load(text) == Settings()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_notepad_reads_the_same(load, encoding):
    assert load("name: Mamirauá  \r\n\r\nmodels:\r\n  - a\r\n", encoding) == Settings(
        name="Mamirauá", models=("a",)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\ngian: 2", "line 2: unknown key 'gian'. Did you mean 'gain: '"),
        ("name: a\n\nName: b", "line 3: 'Name' is already set on line 1"),
        ("link:\n  url: x\n  port: 0", "line 3: link.port: must be >= 1"),
        ("name: a\nlink:\n  port: 1", "line 3: link: 'url' is missing"),
        ("gain: 2,5", "line 1: gain: '2,5' is not a number such as 2.5"),
        ("gain: inf", "is not a number"),
        ("link: {url: x, port: 1.5}", "is not a whole number"),
        ("link: {url: x, port: " + "9" * 400 + "}", "is not a whole number"),
        ("clips: maybe", "not one of true, yes"),
        ("window: soon", "line 1: window: write it as 5min"),
        ("name: [a, b]", "takes one value"),
        ("link: x", "needs 'key: value' lines"),
        ("name:a", "with a space after the colon"),
        ("link:\n\turl: x", "line 2: .*indent with spaces"),
        ("name: 'open\ngain: 1\n", "line 1: "),
        ("name: a\n---\nname: b", "line 2: "),
        ("name: &a x", "single quotes"),
        ("folder: ~nobody-by-this-name/state", "line 1: folder: "),
        (r'name: "\U99999999"', "single quotes"),
        (r'name: "C:\Users"', "line 1: .*single quotes"),
        (r'folder: "a\0b"', "line 1: .*single quotes"),
        ('gain: 1\nname: "\\ud800"', "line 2: .*single quotes"),
        (r'models: [a, "\x00"]', "line 1: .*single quotes"),
        (r'limits: {"\udfff": 1}', "line 1: .*single quotes"),
        ("limits:\n  a: 200\n  b: 1\n  c: 2", "line 2: limits.a: must be <= 100"),
        ("[a]: b", "plain text"),
        ("models: " + "[" * 100_000, "nested more than"),
        ("#" * 2_000_001, "larger than 2 MB"),
        (b"name: Mamirau\xe1", "not UTF-8"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_mistake_is_named_with_its_line(load, text, message):
    with pytest.raises(SettingsError, match=r"settings\.yaml.*" + message):
        load(text)


@pytest.mark.parametrize(
    "line",
    [
        "password:hunter2",
        "password=hunter2: x",
        "password hunter2: x",
        "password: !hunter2",
        "password: !hunter2!x",
        "password: *hunter2",
        "password: @hunter2",
        "password: {hunter2}",
        "password: hunter2: x",
        'password: "hunter2',
    ],
)
@pytest.mark.parametrize("form", ["link:\n  url: x\n  {}\n", "link: {{url: x, {}}}\n"])
def test_an_error_never_shows_a_secret(load, line, form):
    with pytest.raises(SettingsError) as refusal:
        load(form.format(line))
    assert "hunter2" not in str(refusal.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SettingsError, match=r"absent\.yaml: No such file"):
        yamlfile.load(tmp_path / "absent.yaml", Settings)


TEXT = st.characters(codec="utf-8", exclude_characters="\0")


@given(
    st.text(TEXT),
    st.floats(allow_nan=False, allow_infinity=False),
    st.lists(st.text(TEXT), max_size=3),
    st.booleans(),
)
def test_what_is_dumped_loads_back(path, name, gain, models, clips):
    settings = Settings(name=name, gain=gain, models=tuple(models), clips=clips, link=Link(url=name))
    yamlfile.dump(settings, path)
    assert yamlfile.load(path, Settings) == settings


PIECES = [*Settings.__struct_fields__, "url", ": ", "  ", "- ", ", ", *"\n\t[]{}'\"#1x!&*\\~?%"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join).map(str.encode) | st.binary(max_size=30))
def test_any_file_loads_or_gets_a_short_error(load, content):
    try:
        outcome = load(content)
    except SettingsError as fault:
        outcome = str(fault)
    assert isinstance(outcome, Settings) or ("settings.yaml" in outcome and len(outcome.splitlines()) <= 2)
