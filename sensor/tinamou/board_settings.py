"""The settings that `tinamou.boot` applies to a card's board. The daemon does not use them."""

import re
from importlib import resources
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tinamou.link.settings import Secret


class CountryCode(str):
    def __new__(cls, text: str) -> "CountryCode":
        table = resources.files("tzdata").joinpath("zoneinfo/iso3166.tab").read_text("utf-8")
        if (code := text.strip().upper()) not in re.findall(r"(?m)^(\w\w)\t", table):
            raise ValueError("use the country's two-letter ISO code, such as BR, FR or GB.")
        return super().__new__(cls, code)


class WifiSettings(Struct, frozen=True, kw_only=True):
    name: str
    country: CountryCode
    password: Secret | None = None
    hidden: bool = False

    def __post_init__(self) -> None:
        if not 1 <= len(self.name.encode(errors="replace")) <= 32:
            raise ValueError("the network's name has from 1 to 32 characters.")
        password = self.password.reveal() if self.password else ""
        if not (re.fullmatch("|.{8,63}|[0-9a-fA-F]{64}", password) and password.isprintable()):
            raise ValueError("a password has from 8 to 63 characters. Put it in single quotes.")


class BoardSettings(Struct, frozen=True, kw_only=True):
    wifi: WifiSettings | None = None
    rtc: Literal["none", "ds3231", "pi5"] = "none"
    results_mb: Annotated[int, Meta(ge=1, le=300)] = 100
