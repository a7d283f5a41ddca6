"""The user's own copy of BirdNET, or of a custom classifier from BirdNET-Analyzer, as a bundle.

Both take 3 s of samples at 48 kHz and give a logit for each line of their labels file. A segment's score is
BirdNET's own confidence in the best of the windows that cover it.
"""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec

from tinamou.errors import UsageError
from tinamou.model.bundle import Bundle, BundleError, ModelClass, Pooling
from tinamou.model.classifier import run_network
from tinamou.model.frontends import Waveform
from tinamou.model.network import Network
from tinamou.model.timing import noise_segment
from tinamou_tools.evaluation.originals import float_folder, keep_earlier
from tinamou_tools.evaluation.species_list import Wanted, fold, read_species
from tinamou_tools.labels.sheets import read_text
from tinamou_tools.packing import check_destination, write_bundle

FRONT_END = Waveform(length_s=3)
MAX_CLASSES = 1000  # each is stored for every segment, and sent in every message
LICENCE = "CC BY-NC-SA 4.0, as BirdNET's models are: not for commercial use"
_NOT_WILDLIFE = {
    "Dog", "Engine", "Environmental", "Fireworks", "Gun", "Human non-vocal", "Human vocal", "Human whistle",
    "Noise", "Power tools", "Siren",
}  # fmt: skip
_FAULTS_SHOWN = 5


def import_birdnet(
    model: Path, folder: Path, *, species: Path | None, labels: Path | None, threshold: float
) -> Bundle:
    check_destination(folder)
    if float_folder(folder).exists():
        raise UsageError(f"{folder} is a model that 'train' made. Give --output a new folder.")
    outputs = _count_outputs(model)
    labels = labels or _labels_beside(model)
    lines = [line.strip() for line in read_text(labels).splitlines() if line.strip()]
    if len(lines) != outputs:
        raise UsageError(
            f"{labels} has {len(lines)} labels, but {model.name} has {outputs} outputs. Give --labels the "
            "model's own labels file, unedited, and --classes your list."
        )
    classes = choose_classes(lines, species)
    if len(classes) > MAX_CLASSES:
        raise UsageError(
            f"{species or labels} has {len(classes)} classes, and a bundle stores at most {MAX_CLASSES}. "
            "List the species of your site in a file, and name it with --classes."
        )
    name, count = Counter(entry.name for entry in classes).most_common(1)[0]
    if count > 1:
        raise UsageError(
            f"{species or labels} gives the name '{name}' to {count} classes. Rename all but one."
        )
    keep_earlier(folder)
    return write_bundle(
        folder,
        model.read_bytes(),
        front_end=FRONT_END,
        pooling=Pooling(kind="top", top_s=0),
        classes=[msgspec.structs.replace(entry, threshold=threshold) for entry in classes],
        provenance={"imported_from": model.name, "labels": labels.name, "licence": LICENCE},
    )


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


def _labels_beside(model: Path) -> Path:
    stems = model.stem, re.sub(r"_Model(_\w+)?$", "", model.stem, flags=re.IGNORECASE)
    beside = {path.name.lower(): path for path in model.parent.iterdir()}
    for stem in stems:
        if found := beside.get(f"{stem}_labels.txt".lower()):
            return found
    raise UsageError(f"{model} has no {stems[1]}_Labels.txt beside it. Name its labels file with --labels.")


def choose_classes(labels: Sequence[str], species: Path | None) -> list[ModelClass]:
    """The listed classes in the list's order, each once. With no list, all of them."""
    classes = _classes(labels)
    if species is None:
        return classes
    outputs: dict[str, set[int]] = defaultdict(set)
    spellings: dict[str, str] = {}
    for label, entry in zip(labels, classes, strict=True):
        for name in filter(None, [label, label.partition("_")[0], entry.common_name]):
            outputs[fold(name)].add(entry.output)
            spellings[fold(name)] = name

    chosen: dict[int, ModelClass] = {}
    unknown: list[Wanted] = []
    for wanted in read_species(species):
        # BirdNET's own lists may have the common name in another language than the labels have.
        found = outputs.get(fold(wanted.name)) or outputs.get(fold(wanted.name.partition("_")[0]), set())
        if len(found) > 1:
            choices = " and ".join(f"'{labels[output]}'" for output in sorted(found)[:2])
            raise UsageError(
                f"{species}, line {wanted.line}: '{wanted.name}' fits both {choices}. Write the whole label, "
                "and if they are the same, rename one in the labels file."
            )
        if not found:
            unknown.append(wanted)
            continue
        entry = classes[min(found)]
        names = {"name": wanted.label or entry.name, "common_name": wanted.common_name or entry.common_name}
        chosen.setdefault(entry.output, msgspec.structs.replace(entry, **names))
    if unknown:
        raise _unknown_error(species, unknown, spellings)
    return list(chosen.values())


def _classes(labels: Sequence[str]) -> list[ModelClass]:
    """'Genus species_Common name' is named by its first half. A label of any other form stays whole."""
    halves = [label.partition("_")[::2] for label in labels]
    counts = Counter(first for first, _ in halves)
    classes = []
    for output, (label, (first, second)) in enumerate(zip(labels, halves, strict=True)):
        split = counts[first] == 1 and (" " in first or first == second)
        classes.append(
            ModelClass(
                name=first if split else label,
                output=output,
                kind="interference" if first == second and first in _NOT_WILDLIFE else "target",
                common_name=second or None if split else None,
            )
        )
    return classes


def _unknown_error(species: Path, unknown: list[Wanted], spellings: dict[str, str]) -> UsageError:
    faults = []
    for wanted in unknown[:_FAULTS_SHOWN]:
        name = wanted.name[:80]
        # A renamed genus is the usual cause, and a common name, where there is one, survives it.
        known = [key for key in map(fold, [wanted.common_name, name.partition("_")[2]]) if key in spellings]
        nearest = (known or difflib.get_close_matches(fold(name), spellings, n=1, cutoff=0))[0]
        faults.append(f"line {wanted.line}: '{name}' (nearest: '{spellings[nearest]}')")
    more = f"; and {len(unknown) - len(faults)} more" if len(unknown) > len(faults) else ""
    return UsageError(
        f"{species}, {'; '.join(faults)}{more}.\n"
        "The model has no such name. Use its spelling or the common name, or delete the line."
    )
