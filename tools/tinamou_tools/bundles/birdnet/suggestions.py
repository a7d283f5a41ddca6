"""What a user may have meant by a name that the model lacks.

The most similar name is usually another bird of the same genus, so similarity is not used. A name is offered
only after one of the changes by which a bird comes to have two names: a typo, a changed ending, a subspecies,
or a move to another genus.
"""

import re
from collections.abc import Sequence

from tinamou.model.bundle import ModelClass
from tinamou.model.names import loose_name_key

_SHORTEST_MISSPELT = 8  # letters; shorter names differ by one letter too often


def suggest_name(typed: str, typed_common_name: str, classes: Sequence[ModelClass]) -> str:
    """A remark to follow the unknown name in a message, or an empty string."""
    name, _, second_half = typed.partition("_")
    if " " not in name.strip() and second_half[:1].islower():  # as in Turdus_merula
        name, second_half = typed, ""
    name = loose_name_key(name)
    common_names = {loose_name_key(second_half), loose_name_key(typed_common_name)} - {""}
    if same := _same_bird(name, common_names, classes):
        return f" (nearest: {_both_names(same)})"

    # A species keeps its epithet when it moves to another genus, but many unrelated birds share one.
    stem = _genus_and_stem(name)[1]
    sharing = [entry for entry in classes if stem and _genus_and_stem(entry.name)[1] == stem]
    if len(related := [entry for entry in sharing if _genera_seem_related(name, entry, classes)]) == 1:
        return f" (if its genus has changed, it may be {_both_names(related[0])})"
    if len(sharing) == 1 and loose_name_key(sharing[0].name).split()[1] == name.split()[1]:
        return f" (only the epithet matches {_both_names(sharing[0])}, which may be an unrelated bird)"
    return " (its genus may have changed: try its English name)" if sharing else ""


def _both_names(entry: ModelClass) -> str:
    return f"'{entry.name}', the {entry.common_name}" if entry.common_name else f"'{entry.name}'"


def _genera_seem_related(name: str, entry: ModelClass, classes: Sequence[ModelClass]) -> bool:
    """A new genus is often named after the old one or after the epithet, as Periparus and Chloris are.

    Or the common names of the two genera end in the same word, such as Tit.
    """
    (old, epithet, *_), new = name.split(), _genus_and_stem(entry.name)[0]

    def last_words(genus: str) -> set[str]:
        members = (one for one in classes if one.name.lower().startswith(f"{genus} "))
        return {word for one in members for word in loose_name_key(one.common_name or "").split()[-1:]}

    return new.endswith(old) or new == epithet or bool(last_words(old) & last_words(new))


def _same_bird(name: str, common_names: set[str], classes: Sequence[ModelClass]) -> ModelClass | None:
    """The first test that any class passes decides. It gives no answer if several classes pass it."""
    words = name.split()
    # A subspecies may have become a species, as Corvus corone cornix has.
    binomials = [_genus_and_stem(f"{words[0]} {epithet}") for epithet in reversed(words[1:3])]
    findings = [
        [entry for entry in classes if loose_name_key(entry.common_name or "") in common_names],
        *([entry for entry in classes if _genus_and_stem(entry.name) == one] for one in binomials),
        [entry for entry in classes if _is_typo(name, entry.name) or _is_typo(name, entry.common_name or "")],
    ]
    found = next(filter(None, findings), [])
    return found[0] if len(found) == 1 else None


def _genus_and_stem(name: str) -> tuple[str, str]:
    """The stem is the epithet without the ending that follows the genus's gender: ater and atra give atr."""
    genus, epithet = [*loose_name_key(name).split(), "", ""][:2]
    return genus, re.sub(r"(us|um|is|os|ii|a|e|i)$", "", re.sub(r"er$", "r", epithet))


def _is_typo(typed: str, name: str) -> bool:
    """One letter of the name is missing, extra or wrong, or two neighbours have changed places."""
    known = loose_name_key(name)
    if len(typed) < _SHORTEST_MISSPELT or abs(len(typed) - len(known)) > 1:
        return False
    at = next((at for at, (one, other) in enumerate(zip(typed, known, strict=False)) if one != other), None)
    if at is None:
        return True
    if at == 0 or typed[at - 1] == " ":  # another initial makes another bird: Amazona aestiva and festiva
        return False
    typed, known = typed[at:], known[at:]
    return typed[1:] in (known, known[1:]) or typed in (known[1:], known[1::-1] + known[2:])
