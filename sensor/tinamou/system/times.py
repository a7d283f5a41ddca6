"""Parses durations and time zones as people type them. Bad text raises a `ValueError` with the remedy."""

import difflib
import re
import zoneinfo

_UNITS_S = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_AMOUNT = r"(\d{1,6}(?:\.\d{1,3})?) ?(d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?) ?"


def parse_duration_s(text: str) -> int:
    """A unit is required, because a bare 5 could be seconds or minutes."""
    text = " ".join(text.lower().split())
    if len(text) > 40 or not re.fullmatch(f"(?:{_AMOUNT})+", text):
        raise ValueError(
            f"needs a length with a unit, such as 30s, 5min or 1h30min, in place of '{text[:40]}'."
        )
    return round(sum(float(number) * _UNITS_S[unit[0]] for number, unit in re.findall(_AMOUNT, text)))


def named_zone(text: str) -> zoneinfo.ZoneInfo:
    text = "_".join(text.split())[:100]
    try:
        return zoneinfo.ZoneInfo(text)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        names = {name.lower(): name for name in zoneinfo.available_timezones()}  # slow, so not tried first
    if text.lower() not in names:
        # Never suggest Etc/GMT+3 for UTC+3, because the signs of those zones are reversed.
        places = [name for name in names if "/" in name and not name.startswith("etc/")]
        near = difflib.get_close_matches(text.lower(), places, n=1)
        example = names[near[0]] if near else "America/Manaus"
        raise ValueError(f"'{text}' is not a time zone. Name a region and city, such as {example}.")
    return zoneinfo.ZoneInfo(names[text.lower()])
