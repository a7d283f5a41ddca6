"""BirdNET, or a custom classifier from BirdNET-Analyzer, as a bundle.

Both take 3 s of samples and score each line of their labels file. A segment's score is BirdNET's own
confidence in the best of the windows that cover it.
"""

import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tinamou.errors import UsageError
from tinamou.model.bundle import Bundle, ModelClass, Pooling
from tinamou.report.messages import MAX_CLASSES
from tinamou_tools.bundles.birdnet import download
from tinamou_tools.bundles.birdnet.classes import all_classes, listed_classes
from tinamou_tools.bundles.birdnet.fold import fold_birdnet
from tinamou_tools.bundles.birdnet.local_species import local_classes
from tinamou_tools.bundles.birdnet.model_files import find_labels, find_range_model, read_model_labels
from tinamou_tools.bundles.birdnet.places import NamedLocation, region_around
from tinamou_tools.bundles.birdnet.species_list import read_species
from tinamou_tools.bundles.birdnet.training_settings import trained_front_end
from tinamou_tools.bundles.birdnet.versions import MAKERS, V2_4, read_signature
from tinamou_tools.bundles.folders import float_folder, keep_earlier
from tinamou_tools.bundles.packing import check_destination, write_bundle


def import_birdnet(
    model: Path,
    folder: Path,
    *,
    sites: Sequence[NamedLocation] = (),
    species: Path | None = None,
    labels: Path | None = None,
    range_model: Path | None = None,
    threshold: float = 0.25,
    unchanged: bool = False,
) -> Bundle:
    """The bundle has the species of the sites and of the list. With neither, it has all of the model's."""
    _check_output(folder)
    signature = read_signature(model)
    front_end = trained_front_end(model, signature.version.front_end)
    labels, lines = _model_labels(model, labels, signature.classes)
    provenance = {"imported_from": model.name, "birdnet": signature.version.name, "labels": labels.name}

    classes = listed_classes(lines, species) if species else []
    if sites:
        range_model = range_model or _range_model_beside(model)
        provenance["range_model"] = range_model.name
        # What 2.4's range model does not know is a custom class in 2.4, but in 3.0 an animal from anywhere.
        local = local_classes(all_classes(lines), sites, range_model, keep_unknown=signature.version is V2_4)
        by_output = {entry.output: entry for entry in [*local, *classes]}  # the list's own names win
        classes = [by_output[output] for output in sorted(by_output)]
    elif not species:
        classes = all_classes(lines)
    _check_classes(classes, species or labels, bool(sites))

    network, outputs = model.read_bytes(), signature.outputs
    may_fold = signature.version is V2_4 and not unchanged
    if may_fold and (folded := fold_birdnet(network, [entry.output for entry in classes])):
        network, outputs = folded.network, folded.outputs
        front_end = folded.front_end if front_end == signature.version.front_end else front_end
        classes = [replace(entry, output=output) for output, entry in enumerate(classes)]

    keep_earlier(folder)
    return write_bundle(
        folder,
        network,
        front_end=front_end,
        outputs=outputs,
        pooling=Pooling(kind="top", top_s=0),
        classes=[replace(entry, threshold=threshold) for entry in classes],
        region=region_around({site.square for site in sites}) if sites else None,
        makers=f"BirdNET {signature.version.name} is by {MAKERS}",
        terms=signature.version.terms,
        provenance=provenance,
    )


def fetch_birdnet(
    address: str | None, folder: Path, sites: Sequence[NamedLocation], species: Path | None
) -> Path:
    """The makers' BirdNET 2.4. Mistakes in the other arguments are found before the wait for the download."""
    if not sites and not species:
        raise UsageError("Say which species to keep: give --latitude and --longitude, --fleet or --classes.")
    _check_output(folder)
    if species:
        read_species(species)
    print(
        f"BirdNET 2.4 is by {MAKERS}.\nIts terms are {V2_4.terms}. Credit the makers, and share what you "
        "make from it only under the same terms. They count research and teaching as non-commercial.",
        file=sys.stderr,
    )
    return download.download_birdnet(address or download.ADDRESS)


def describe_import(bundle: Bundle) -> str:
    """What was made, and the next command."""
    manifest = bundle.manifest
    kinds = Counter(entry.kind for entry in manifest.classes)
    interference = f" and {kinds['interference']} kind(s) of interference" if kinds["interference"] else ""
    region = f", for {manifest.region.name}" if manifest.region else ""
    return (
        f"Wrote {bundle.folder} with {kinds['target']:,} species{interference}{region}.\n"
        f"Its terms are {manifest.terms}.\n"
        f"Try it on your recordings: tinamou analyze RECORDINGS --model {shlex.quote(str(bundle.folder))}"
    )


def _check_output(folder: Path) -> None:
    check_destination(folder)
    if float_folder(folder).exists():
        raise UsageError(f"{folder} is a model that 'train' made. Give --output a new folder.")


def _model_labels(model: Path, named: Path | None, outputs: int) -> tuple[Path, list[str]]:
    path = named or find_labels(model)
    if path is None:
        raise UsageError(f"{model} has no labels file beside it. Name its labels file with --labels.")
    lines = read_model_labels(path)
    if len(lines) != outputs:
        raise UsageError(
            f"{path} has {len(lines)} labels, but {model.name} has {outputs} outputs. Give --labels the "
            "model's own labels file, unedited, and --classes your list."
        )
    return path, lines


def _range_model_beside(model: Path) -> Path:
    if found := find_range_model(model):
        return found
    raise UsageError(
        f"{model} has no range model beside it, which coordinates need. Give --range-model BirdNET 2.4's "
        "meta-model.tflite or MData file, or leave out the coordinates and list the species with --classes."
    )


def _check_classes(classes: Sequence[ModelClass], source: Path, from_sites: bool) -> None:
    if from_sites and all(entry.kind == "interference" for entry in classes):
        raise UsageError(
            "None of the model's species is expected there. Check the coordinates, or list the species with "
            "--classes."
        )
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
