"""The dashboard on loopback, and headless Chromium to look at it."""

import urllib.error
import urllib.request
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from rigs.needs import program
from tinamou_tools.station.dashboard import server
from tinamou_tools.station.database.connection import Database

PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 800}


@contextmanager
def serving(address, fleet_file=None, password=None):
    """Yields the dashboard's URL."""
    with Database(str(address)) as database, server.serving(database, fleet_file, password) as url:
        yield url


def fetch(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers)) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


@contextmanager
def chromium():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program("chromium")) as browser,
    ):
        yield browser
