"""Replacing the last layer of BirdNET."""

import numpy as np
import pytest
from msgspec.structs import replace

from rigs.birdnet import birdnet_model, generated_version_3, tone
from tinamou.errors import UsageError
from tinamou.model.bundle import Bundle, Outputs
from tinamou.model.classifier import Classifier, self_test_sound
from tinamou.model.network import Network
from tinamou_tools.bundles.birdnet.importing import import_birdnet
from tinamou_tools.heads.base import network_with, read_base


def with_rows(base, rows, path):
    content, outputs = network_with(base, rows)
    path.write_bytes(content)
    return Network(path, base.front_end.shape, outputs)


def test_birdnet_with_other_rows_is_no_larger_stays_in_the_fast_kernels_and_shares_its_cache(tmp_path):
    bases = []
    for name, species in ("two", "Turdus merula\nParus major"), ("one", "Strix aluco"):
        (tmp_path / "species.txt").write_text(species)
        bases.append(
            read_base(import_birdnet(birdnet_model(), tmp_path / name, species=tmp_path / "species.txt"))
        )
    base, before = bases[0], Classifier(bases[0].bundle).network
    after = with_rows(base, base.rows[::-1], tmp_path / "head.tflite")
    window = self_test_sound()[:144_000]
    assert after(window) == pytest.approx(before(window)[:, ::-1], abs=1e-4)
    assert after.operators_outside_xnnpack() == []
    assert (tmp_path / "head.tflite").stat().st_size <= len(base.network) + 100
    assert bases[0].embedding_id == bases[1].embedding_id


def test_a_base_that_gives_probabilities_still_does(tmp_path):
    (tmp_path / "model.tflite").write_bytes(generated_version_3([1000, 2000]))
    (labels := tmp_path / "labels.txt").write_text("Avis prima_First\nAvis altera_Second")
    base = read_base(import_birdnet(tmp_path / "model.tflite", tmp_path / "base", labels=labels))
    network = with_rows(base, np.vstack([base.rows, -base.rows[1]]), tmp_path / "head.tflite")
    assert network(tone(2000, 3, 32_000))[0] == pytest.approx([-5, 5, -5], abs=0.01)


def test_scores_that_do_not_come_from_the_embeddings_are_refused(base):
    swapped = replace(base.manifest, outputs=Outputs(scores=1, embeddings=0))
    with pytest.raises(UsageError, match="in one float32 layer"):
        read_base(Bundle(base.folder, swapped))
