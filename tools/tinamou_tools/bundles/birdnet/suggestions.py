"""What a user may have meant by a name that the model lacks.

The name that looks most alike is usually another bird of the same genus, so likeness counts for nothing. Only
the ways in which one bird comes to have two names do: a slip of one letter, a changed ending, a subspecies,
and a move to another genus.
"""

import re
from collections.abc import Sequence

from tinamou.model.bundle import ModelClass
from tinamou.model.names import loose_name_key
from tinamou_tools.bundles.birdnet.species_list import ListedSpecies

_SHORTEST_MISSPELT = 8  # shorter names are one letter from each other too often


def suggest_name(wanted: ListedSpecies, classes: Sequence[ModelClass]) -> str:
    """A remark to follow the name, or nothing."""
    name, _, common_name = wanted.name.partition("_")
    if " " not in name.strip() and common_name[:1].islower():  # as in Turdus_merula
        name, common_name = wanted.name, ""
    name, common_names = (
        loose_name_key(name),
        {loose_name_key(common_name), loose_name_key(wanted.common_name)} - {""},
    )
    if same := _same_bird(name, common_names, classes):
        return f" (nearest: {_both_names(same)})"

    # An epithet survives a move to another genus. But unrelated birds share epithets too, so one of several
    # is offered only if its genus is named after the old one or after the epithet: Periparus, Chloris.
    genus, stem = _genus_and_stem(name)
    sharing = [entry for entry in classes if stem and _genus_and_stem(loose_name_key(entry.name))[1] == stem]
    related = [
        entry
        for entry in sharing
        if (own := loose_name_key(entry.name).split()[0]).endswith(genus) or own == name.split()[1]
    ]
    if len(moved := related or sharing) == 1:
        return f" (if its genus has changed, it may be {_both_names(moved[0])})"
    return " (its genus may have changed: try its English name)" if sharing else ""


def _both_names(entry: ModelClass) -> str:
    return f"'{entry.name}', the {entry.common_name}" if entry.common_name else f"'{entry.name}'"


def _same_bird(name: str, common_names: set[str], classes: Sequence[ModelClass]) -> ModelClass | None:
    """The first test that any class passes decides, and only if no other class passes it."""
    words = name.split()
    names = [
        (entry, loose_name_key(entry.name), loose_name_key(entry.common_name or "")) for entry in classes
    ]
    # A subspecies may have become a species, as Corvus corone cornix has.
    binomials = [f"{words[0]} {epithet}" for epithet in reversed(words[1:3])]
    findings = [
        [entry for entry, _, common in names if common in common_names],
        *(
            [entry for entry, own, _ in names if _genus_and_stem(own) == _genus_and_stem(one)]
            for one in binomials
        ),
        [
            entry
            for entry, own, common in names
            if _one_slip_apart(name, own) or _one_slip_apart(name, common)
        ],
    ]
    found = next(filter(None, findings), [])
    return found[0] if len(found) == 1 else None


def _genus_and_stem(name: str) -> tuple[str, str]:
    """The stem is the epithet without the ending that follows the genus's gender: ater and atra give atr."""
    genus, epithet = [*name.split(), "", ""][:2]
    return genus, re.sub(r"(us|um|is|os|ii|a|e|i)$", "", re.sub(r"er$", "r", epithet))


def _one_slip_apart(typed: str, known: str) -> bool:
    """One letter is missing, extra or wrong, or two neighbours have changed places."""
    if len(typed) < _SHORTEST_MISSPELT or abs(len(typed) - len(known)) > 1:
        return False
    at = next((at for at, (one, other) in enumerate(zip(typed, known, strict=False)) if one != other), None)
    if at is None:
        return True
    if at == 0 or typed[at - 1] == " ":  # another initial makes another bird: Amazona aestiva and festiva
        return False
    typed, known = typed[at:], known[at:]
    return typed[1:] in (known, known[1:]) or typed in (known[1:], known[1::-1] + known[2:])
