"""BirdNET, or a custom classifier from BirdNET-Analyzer, as a bundle.

Both take 3 s of samples and score each line of their labels file. A segment's score is BirdNET's own
confidence in the best of the windows that cover it.
"""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec

from tinamou.errors import UsageError
from tinamou.model.bundle import Bundle, BundleError, ModelClass, Pooling
from tinamou.model.classifier import run_network
from tinamou.model.frontends import Waveform
from tinamou.model.network import Network
from tinamou.model.timing import noise_segment
from tinamou.report.messages import MAX_CLASSES
from tinamou_tools.bundles.classes import all_classes, listed_classes
from tinamou_tools.bundles.folders import float_folder, keep_earlier
from tinamou_tools.bundles.local_species import local_classes
from tinamou_tools.bundles.model_files import find_labels, find_range_model, read_labels
from tinamou_tools.bundles.places import Site, region_around
from tinamou_tools.packing import check_destination, write_bundle

FRONT_END = Waveform(length_s=3)
LICENCE = "CC BY-NC-SA 4.0, as BirdNET's models are: not for commercial use"


def import_birdnet(
    model: Path,
    folder: Path,
    *,
    sites: Sequence[Site] = (),
    species: Path | None = None,
    labels: Path | None = None,
    range_model: Path | None = None,
    threshold: float = 0.25,
) -> Bundle:
    """The bundle has the species of the sites and of the list. With neither, it has all the model's classes."""
    check_destination(folder)
    if float_folder(folder).exists():
        raise UsageError(f"{folder} is a model that 'train' made. Give --output a new folder.")
    outputs = _count_outputs(model)
    labels = labels or find_labels(model)
    lines = read_labels(labels)
    if len(lines) != outputs:
        raise UsageError(
            f"{labels} has {len(lines)} labels, but {model.name} has {outputs} outputs. Give --labels the "
            "model's own labels file, unedited, and --classes your list."
        )

    classes = listed_classes(lines, species) if species else []
    if sites:
        local = local_classes(all_classes(lines), sites, range_model or find_range_model(model))
        # The list's own names for a class win.
        by_output = {entry.output: entry for entry in [*local, *classes]}
        classes = [by_output[output] for output in sorted(by_output)]
    elif not species:
        classes = all_classes(lines)
    _check_classes(classes, species or labels, bool(sites))

    keep_earlier(folder)
    return write_bundle(
        folder,
        model.read_bytes(),
        front_end=FRONT_END,
        pooling=Pooling(kind="top", top_s=0),
        classes=[msgspec.structs.replace(entry, threshold=threshold) for entry in classes],
        region=region_around({site.square for site in sites}) if sites else None,
        provenance={"imported_from": model.name, "labels": labels.name, "licence": LICENCE},
    )


def describe_import(bundle: Bundle) -> str:
    """What was made, and the next command."""
    manifest = bundle.manifest
    kinds = Counter(entry.kind for entry in manifest.classes)
    interference = f" and {kinds['interference']} kind(s) of interference" if kinds["interference"] else ""
    region = f", for {manifest.region.name}" if manifest.region else ""
    return (
        f"Wrote {bundle.folder} with {kinds['target']:,} species{interference}{region}.\n"
        f"Its licence is {LICENCE}.\n"
        f"Next, try it on your recordings: tinamou analyze RECORDINGS --model {shlex.quote(str(bundle.folder))}"
    )


def _check_classes(classes: Sequence[ModelClass], source: Path, from_sites: bool) -> None:
    if len(classes) > MAX_CLASSES:
        limit = f"{len(classes)} classes, and a bundle stores at most {MAX_CLASSES}"
        if from_sites:
            raise UsageError(f"These sites need {limit}. Make a bundle for each group of nearby sites.")
        raise UsageError(
            f"{source} has {limit}. Give --latitude and --longitude, or list your species with --classes."
        )
    name, count = Counter(entry.name for entry in classes).most_common(1)[0]
    if count > 1:
        raise UsageError(f"{source} gives the name '{name}' to {count} classes. Rename all but one.")


def _count_outputs(model: Path) -> int:
    if not model.is_file():
        raise UsageError(f"{model} is not a file. Name BirdNET's .tflite model.")
    try:
        network = Network(model, FRONT_END.shape)
    except BundleError:
        raise UsageError(
            f"{model} is not a TFLite model that takes 3 s of sound at 48 kHz. Name one such as "
            "BirdNET_GLOBAL_6K_V2.4_Model_FP32.tflite, not the MData model or a detached classifier."
        ) from None
    logits = run_network(network, FRONT_END.inputs(noise_segment())).logits
    if logits.min() >= 0 and logits.max() <= 1:
        raise UsageError(f"{model} gives probabilities, not logits. Export it without its last sigmoid.")
    return network.outputs
