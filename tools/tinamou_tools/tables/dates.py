"""Dates in a column of a table, which a spreadsheet saves in the order of its own country."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime

_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
_UNAMBIGUOUS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y")
_TIME = re.compile(r"[t ]\d{1,2}:\d\d.*")


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """Whether a column's dates put the day first, as 14/03/2027 must. None if unclear or mixed."""
    readings = {(bool(_parse(text, _DAY_FIRST)), bool(_parse(text, _MONTH_FIRST))) for text in texts}
    orders = {day_first for day_first, month_first in readings if day_first != month_first}
    return orders.pop() if len(orders) == 1 else None


def read_date(text: str, day_first: bool | None) -> date:
    """A time of day after the date is ignored. Raises `ValueError` with a remedy."""
    by_day, by_month = _parse(text, _DAY_FIRST), _parse(text, _MONTH_FIRST)
    if by_day and by_month and by_day != by_month:
        if re.match(r"\d+\.", text):  # 03.04.2027 is written only where the day comes first
            return by_day
        if day_first is None:
            raise ValueError(f"'{text[:40]}' could be {by_day} or {by_month}. Write it as one of those.")
        return by_day if day_first else by_month
    if found := by_day or by_month or _parse(text, _UNAMBIGUOUS):
        return found
    raise ValueError(f"'{text[:40]}' is not a whole date. Write it as 2027-03-14.")


def _parse(text: str, patterns: Iterable[str]) -> date | None:
    words = re.sub(r"[-/.,\s]+", " ", _TIME.sub("", text.lower())).strip()
    words = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", words)
    for pattern in patterns:
        with suppress(ValueError):
            if 1970 <= (found := datetime.strptime(words, pattern).date()).year < 2200:
                return found
    return None
