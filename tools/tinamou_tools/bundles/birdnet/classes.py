"""A BirdNET model's labels as a bundle's classes, and those of them that a species list names."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec

from tinamou.errors import UsageError
from tinamou.model.bundle import ModelClass
from tinamou.model.names import loose_name_key
from tinamou_tools.bundles.birdnet.species_list import ListedSpecies, read_species
from tinamou_tools.bundles.birdnet.suggestions import suggest_name

_NOT_WILDLIFE = {
    "Dog", "Engine", "Environmental", "Fireworks", "Gun", "Human non-vocal", "Human vocal", "Human whistle",
    "Noise", "Power tools", "Siren",
    "Canis familiaris", "Homo sapiens",  # as BirdNET 3.0 names them
}  # fmt: skip
_FAULTS_SHOWN = 5


def listed_classes(labels: Sequence[str], species: Path) -> list[ModelClass]:
    """The classes that a species list names, in its order, each once."""
    classes = all_classes(labels)
    outputs: dict[str, set[int]] = defaultdict(set)
    for label, entry in zip(labels, classes, strict=True):
        for name in filter(None, [label, label.partition("_")[0], entry.common_name]):
            outputs[loose_name_key(name)].add(entry.output)

    chosen: dict[int, ModelClass] = {}
    unknown: list[ListedSpecies] = []
    for wanted in read_species(species):
        # BirdNET's own lists may have the common name in another language than the labels have.
        found = outputs.get(loose_name_key(wanted.name)) or outputs.get(
            loose_name_key(wanted.name.partition("_")[0]), set()
        )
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
        raise _unknown_error(species, unknown, classes)
    return list(chosen.values())


def all_classes(labels: Sequence[str]) -> list[ModelClass]:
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
                kind="interference" if split and first in _NOT_WILDLIFE else "target",
                common_name=second or None if split else None,
            )
        )
    return classes


def _unknown_error(species: Path, unknown: list[ListedSpecies], classes: Sequence[ModelClass]) -> UsageError:
    faults = [
        f"line {wanted.line}: '{wanted.name[:80]}'{suggest_name(wanted, classes)}"
        for wanted in unknown[:_FAULTS_SHOWN]
    ]
    more = f"; and {len(unknown) - len(faults)} more" if len(unknown) > len(faults) else ""
    return UsageError(
        f"{species}, {'; '.join(faults)}{more}.\n"
        "The model has no such name. Use its spelling or the common name, or delete the line."
    )
