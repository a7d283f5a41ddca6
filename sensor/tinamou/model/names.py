"""Which spellings of a name count as the same, in settings, labels, species lists and the fleet file."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from tinamou.model.bundle import ModelClass

_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")


def clean_text(text: str) -> str:
    """The text without invisible characters, and with single spaces between its words."""
    if not text.isprintable():
        text = _INVISIBLE.sub("", text)
    return " ".join(unicodedata.normalize("NFC", text).split())


@lru_cache(8192)  # each typed name is compared with every class
def name_key(name: str) -> str:
    """Equal for two spellings of one name, such as `Turdus merula` and `turdus_merula`."""
    return (
        clean_text(unicodedata.normalize("NFKC", name).replace("_", " ")).casefold().lstrip("'").rstrip(".")
    )


def loose_name_key(name: str) -> str:
    """A `name_key` that also ignores hyphens and apostrophes, in which checklists of birds differ.

    It is only for looking a name up, since a user's own `call-1` and `call 1` may be two classes.
    """
    return name_key(re.sub("['\N{RIGHT SINGLE QUOTATION MARK}]", "", name).replace("-", " "))


def find_class(typed: str, classes: Sequence[ModelClass]) -> str:
    """The class that a person means by its name or common name, in any letter case. Raises `ValueError`."""
    key = name_key(typed)
    matches = (
        [entry.name for entry in classes if entry.name == typed]
        or [entry.name for entry in classes if name_key(entry.name) == key]
        or [entry.name for entry in classes if name_key(entry.common_name or entry.name) == key]
    )
    if len(matches) > 1:
        raise ValueError(f"'{typed}' could be '{matches[0]}' or '{matches[1]}'. Write one of those.")
    if not matches:
        names = [name for entry in classes for name in (entry.name, entry.common_name) if name]
        nearest = difflib.get_close_matches(typed, names, n=1, cutoff=0)[0]
        raise ValueError(f"no model has a class '{typed}'. Did you mean '{nearest}'?")
    return matches[0]
