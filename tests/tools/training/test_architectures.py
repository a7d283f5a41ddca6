import json

import numpy as np
import pytest

from rigs.commands import tools
from tinamou_tools.training.architectures import build_network

# Zaugg et al. (2023), tables 4 and 5.
B = [2457206, 1658230, 1114422, 797110, 669430, 661750, 606134, 104980]
WEIGHTS = {
    "A": [2457206, 1898102, 1492598, 1216118, 1044086, 951926, 915062, 908726],
    "B": B,
    "C": B,
    "D": [9487062, 6211798, 3907670, 2443606, 1672150, 1380310, 1158486, 104980],
    "E": [76105334, 19471990, 5311094, 1769590, 883574, 661750, 606134, 104980],
}
RECEPTIVE_FIELDS = [636, 316, 156, 76, 36, 16, 6, 1]
IMAGE_WEIGHTS = {"DEN00": 6968084, "DEN01": 8068372, "MOB00": 2248916, "MOB01": 3606228}


@pytest.fixture(scope="module")
def listed():
    return {row["name"]: row for row in json.loads(tools("architectures", "--json").stdout)}


@pytest.mark.parametrize("series", WEIGHTS)
def test_weights_receptive_fields_and_steps_equal_table_4(listed, series):
    rows = [listed[f"{series}0{number}"] for number in range(8)]
    assert [row["weights"] for row in rows] == WEIGHTS[series]
    assert [row["receptive_field"] for row in rows] == RECEPTIVE_FIELDS
    assert [row["steps"] for row in rows] == ([1] * 8 if series == "C" else [4 << n for n in range(8)])


def test_image_networks_equal_table_5(listed):
    assert {name: listed[name]["weights"] for name in IMAGE_WEIGHTS} == IMAGE_WEIGHTS
    assert [listed[name]["steps"] for name in IMAGE_WEIGHTS] == [1, 16, 1, 16]


def test_multiplications_are_counted(listed):
    assert listed["B07"]["macs"] == 512 * (128 * 256 + 256 * 256 + 256 * 20)
    assert listed["lean"]["macs"] * 30 < listed["E03"]["macs"]


def test_a_lean_step_hears_as_far_as_its_receptive_field_says(listed):
    model = build_network("lean", 1, listed["lean"]["bands"])
    model.set_weights([np.abs(weight) for weight in model.get_weights()])  # so that no ReLU hides a path
    sounds = np.zeros((161, 160, listed["lean"]["bands"], 1), np.float32)
    sounds[np.arange(160), np.arange(160)] = 1e4
    logits = np.asarray(model(sounds))[:, 4, 0, 0]
    assert np.sum(logits[:-1] != logits[-1]) == listed["lean"]["receptive_field"]
    assert 1.3 < listed["lean"]["receptive_field"] * 935 / 48_000 < 1.7
