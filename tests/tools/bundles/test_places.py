"""Species and regions from coordinates, with BirdNET's real range model."""

import csv
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigs.birdnet import LABELS, RANGE_MODEL, birdnet_model
from rigs.commands import tinamou, tools
from rigs.whistles import dense_network
from tinamou import config
from tinamou.errors import UsageError
from tinamou.model.network import Network
from tinamou_tools.bundles.birdnet.classes import all_classes
from tinamou_tools.bundles.birdnet.importing import import_birdnet
from tinamou_tools.bundles.birdnet.local_species import local_classes
from tinamou_tools.bundles.birdnet.places import NamedLocation, read_sites, region_around

JURA, AMAZON = NamedLocation(46.55, 6.08), NamedLocation(-12.6, -69.2)


@pytest.fixture
def appended(tmp_path):
    """A quick custom classifier that has a few of BirdNET's classes and one of its own."""
    labels = ["Engine_Engine", "Tinamus major_Great Tinamou", "Turdus merula_Amsel", "pond_pump"]
    (tmp_path / "Mine_Labels.txt").write_text("\n".join(labels))
    (tmp_path / "Mine.tflite").write_bytes(dense_network(np.zeros((4, 144_000)), np.full(4, -5)))
    for name in LABELS, RANGE_MODEL:
        (tmp_path / name).symlink_to(birdnet_model().with_name(name))
    return tmp_path / "Mine.tflite"


def names(bundle, kind="target"):
    return {entry.name for entry in bundle.manifest.classes if entry.kind == kind}


def outside(region, site):
    return config.SiteSettings(latitude=site.latitude, longitude=site.longitude).lies_outside(region)


def test_coordinates_give_every_species_of_any_week_and_the_interference(tmp_path):
    (extra := tmp_path / "extra.txt").write_text("Boreal Owl\nTurdus merula")
    bundle = import_birdnet(birdnet_model(), tmp_path / "jura", sites=[JURA], species=extra, unchanged=True)

    range_model = Network(birdnet_model().with_name(RANGE_MODEL), (3,))
    weekly = [range_model(np.array([46.55, 6.08, week], np.float32))[0] for week in range(1, 49)]
    labels = np.array(birdnet_model().with_name(LABELS).read_text().splitlines())
    expected = {label.partition("_")[0] for label in labels[np.max(weekly, axis=0) >= 0.03]}
    assert expected | {"Aegolius funereus", "Scolopax rusticola"} <= names(bundle)
    assert 200 < len(names(bundle)) < 300
    assert {"Engine", "Human vocal", "Dog"} <= names(bundle, "interference")
    assert all(labels[entry.output].startswith(entry.name) for entry in bundle.manifest.classes)


def test_labels_in_another_language_choose_the_same_species():
    """Translations give some birds the same common name."""
    lines = birdnet_model().with_name(LABELS).read_text().splitlines()
    labels = [line.partition("_")[0] + "_Vogel" for line in lines]
    local = local_classes(
        all_classes(labels), [JURA], birdnet_model().with_name(RANGE_MODEL), keep_unknown=True
    )
    assert {"Turdus merula", "Tinamus major"} & {entry.name for entry in local} == {"Turdus merula"}
    assert len(local) < 300


def test_a_jura_forest_has_the_birds_of_a_mountain_forest(data, tmp_path):
    done = tools(
        "import-birdnet", birdnet_model(), "--latitude", 46.55, "--longitude", 6.08, "--output", tmp_path
    )
    assert f"tinamou analyze RECORDINGS --model {tmp_path}" in done.stdout
    morning = sorted((data / "jura").glob("*_0[67]*.ogg"))
    rows = csv.DictReader(tinamou("analyze", *morning, "--model", tmp_path).stdout.splitlines())
    heard = Counter(row["label"] for row in rows)
    assert {"Lophophanes cristatus", "Scolopax rusticola"} <= set(heard), heard
    assert "Oriolus oriolus" not in heard


def test_sites_in_one_square_give_the_same_bundle_to_the_byte(tmp_path):
    files = []
    for number, site in enumerate([NamedLocation(-41.09, 174.98), NamedLocation(-41.96, 174.02)]):
        folder = import_birdnet(
            birdnet_model(), tmp_path / f"{number}/out", sites=[site], unchanged=True
        ).folder
        files.append({path.name: path.read_bytes() for path in folder.iterdir()})
    assert files[0] == files[1]


def test_negative_coordinates_parse_and_a_custom_class_is_kept(appended, tmp_path):
    done = tools(
        "import-birdnet", appended, "--latitude", -12.6, "--longitude", -69.2, "--output", tmp_path / "out"
    )
    assert "2 species and 1 kind(s) of interference, for 14 S to 11 S, 71 W to 68 W" in done.stdout
    assert "12.6 S, 69.2 W" in done.stderr
    assert "kept only if --classes lists them: Turdus merula." in done.stderr
    assert "Warning" not in done.stderr


def test_a_fleet_has_the_species_of_all_its_sites_and_a_warning_if_they_are_far_apart(
    appended, tmp_path, capsys
):
    (fleet := tmp_path / "fleet.csv").write_text("sensor,lat,lon\na,46.55,6.08\nb,-12.6,-69.2\nspare,,\n")
    bundle = import_birdnet(appended, tmp_path / "out", sites=read_sites(None, None, fleet))
    assert names(bundle) == {"Turdus merula", "Tinamus major", "pond_pump"}
    assert [outside(bundle.manifest.region, site) for site in (JURA, AMAZON, NamedLocation(-17, 145))] == [
        False,
        False,
        True,
    ]
    said = capsys.readouterr().err
    assert "no coordinates in row 4" in said
    assert re.search("Warning: those sites are 9,.00 km apart", said)


@pytest.mark.parametrize(
    ("site", "words"),
    [
        (JURA, "210 km from Zurich .*Eurasian Blackbird"),
        (NamedLocation(6.08, 46.55), "from Mogadishu .*\n.*not swapped"),
        (NamedLocation(30, -40), "may be on open sea"),
    ],
)
def test_the_place_is_described_so_that_a_mistake_shows(appended, tmp_path, capsys, site, words):
    import_birdnet(appended, tmp_path / "out", sites=[site])
    assert re.search(words, capsys.readouterr().err)


@pytest.mark.parametrize(
    "place", [("-12.6", "-69.2"), ("12,6 S", "69,2w"), ("12°36'S", "\u221269.2"), ("-12.6,", " -69.2")]
)
def test_coordinates_may_be_typed_in_many_ways(place):
    assert read_sites(*place, None) == [AMAZON]


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        (("145.6", "-17"), "swapped"),
        (("46", None), "both"),
        (("0", "0"), "GPS"),
        (("nan", "6"), "not degrees"),
    ],
)
def test_impossible_coordinates_are_refused(place, cause):
    with pytest.raises(UsageError, match=cause):
        read_sites(*place, None)


def test_a_region_takes_the_short_way_across_the_date_line():
    region = region_around({NamedLocation(-16.8, 179.9).square, NamedLocation(-16.7, -179.9).square})
    assert (region.west, region.east, region.name) == (178, -178, "18 S to 15 S, 178 E to 178 W")
    assert outside(region, NamedLocation(-16.8, 0))


@given(st.lists(st.builds(NamedLocation, st.floats(-90, 90), st.floats(-180, 180)), min_size=1, max_size=5))
def test_a_region_holds_its_sites_and_is_never_small(sites):
    region = region_around({site.square for site in sites})
    assert not any(outside(region, site) for site in sites)
    assert region.north - region.south >= 2
    assert not 0 < (region.east - region.west) % 360 < 3
    assert max(map(abs, (region.west, region.east))) <= 180
