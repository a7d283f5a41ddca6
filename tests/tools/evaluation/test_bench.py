import json

import pytest

from rigs.birdnet import birdnet_model
from rigs.commands import tools
from rigs.whistles import whistle_bundle
from tinamou.model.bundle import BundleError
from tinamou_tools.bundles.birdnet.importing import import_birdnet
from tinamou_tools.evaluation.bench import BenchResult, as_table, bench


def test_each_bundle_gets_its_own_times_and_memory(tmp_path):
    (species := tmp_path / "species.txt").write_text("Great Tit")
    import_birdnet(birdnet_model(), tmp_path / "birdnet", species=species, unchanged=True)
    done = tools(
        "bench", tmp_path / "birdnet", whistle_bundle(tmp_path / "small").folder, "--rounds", 1, "--json"
    )
    birdnet, small = json.loads(done.stdout)["bundles"]
    assert (birdnet["name"], small["name"]) == ("birdnet", "small")
    assert birdnet["peak_mb"] > small["peak_mb"] + 50  # its weights alone
    assert birdnet["no_overlap_ms"] == pytest.approx(birdnet["network_ms"] / 4 * 10 / 3)
    assert small["no_overlap_ms"] is None
    assert small["processing_factor"] == pytest.approx(10_000 / small["end_to_end_ms"])
    assert ("RFFT2D" in birdnet["outside_xnnpack"], small["outside_xnnpack"]) == (True, [])


def test_the_table_sets_others_against_a_waveform_networks_time_alone():
    lean = BenchResult("lean", 3, 1.5, 0.5, 5, (4, 6), 2000, None, 70, [])
    raw = BenchResult("raw", 0, 180, 0, 180, (170, 190), 55.6, 150, 200, ["RFFT2D", "MUL", "MUL"])
    lines = [" ".join(line.split()) for line in as_table([lean, raw]).splitlines()]
    assert lines[1] == "lean 3.00 1.50 0.50 5.00 4.00-6.00 2000 70"
    assert lines[-2:] == [
        "That is 30.0 times what lean takes end to end.",
        "raw: outside XNNPACK are MUL, RFFT2D.",
    ]


def test_the_table_sets_a_folded_birdnet_against_the_stock_one():
    folded = BenchResult("folded", 0, 60, 0, 60, (50, 70), 167, 50, 110, [])
    stock = BenchResult("stock", 0, 180, 0, 180, (170, 190), 55.6, 150, 200, [])
    assert as_table([folded, stock]).splitlines()[-3:] == [
        "",
        "stock: its network alone, with no overlap, takes 150.00 ms.",
        "  That is 2.5 times what folded takes end to end.",
    ]


def test_a_missing_bundle_is_refused(tmp_path):
    with pytest.raises(BundleError, match="not a bundle"):
        bench([str(tmp_path)], rounds=1)
