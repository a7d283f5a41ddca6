"""The dashboard's password never crosses a network unencrypted. Nothing here listens beyond loopback."""

import base64
import os
import ssl
import subprocess
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import pytest

from rigs.commands import TOOLS
from tinamou.errors import UsageError
from tinamou_tools.station.access import certificates
from tinamou_tools.station.dashboard import server

PASSWORD = "open sesame"


@pytest.fixture
def pem(tmp_path):
    authority = certificates.new_certificate_authority()
    own = certificates.broker_certificate(authority, ["127.0.0.1"])
    for name, text in zip(("ca.crt", "ca.key", "own.crt", "own.key"), (*authority, *own), strict=True):
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "", "192.0.2.1", "station.example.org"])
def test_a_public_address_is_refused_unless_it_has_both_a_password_and_tls(address, pem, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it would have listened"))
    with pytest.raises(UsageError, match=r"unencrypted\. Give --cert-file"):
        server.open_listener(address, 0, PASSWORD)
    with pytest.raises(UsageError, match="--password-file"):
        server.open_listener(address, 0, None, server.read_tls(pem / "own.crt", pem / "own.key"))


def test_with_a_certificate_the_pages_come_over_https_and_need_the_password(database, pem):
    options = ["--database", database.file, "--port", "0", "--cert-file", "own.crt", "--key-file", "own.key"]
    opener = build_opener(
        ProxyHandler({}), HTTPSHandler(context=ssl.create_default_context(cafile=pem / "ca.crt"))
    )
    login = {"Authorization": f"Basic {base64.b64encode(f'a:{PASSWORD}'.encode()).decode()}"}
    variables = os.environ | {"TINAMOU_PASSWORD": PASSWORD}
    with subprocess.Popen(
        [*TOOLS, "dashboard", *options], cwd=pem, env=variables, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("https://127.0.0.1:")
            assert b"Fleet" in opener.open(Request(url, headers=login)).read()
            with pytest.raises(HTTPError, match="401"):
                opener.open(url)
            with pytest.raises(ConnectionError):
                opener.open(url.replace("https", "http"))
        finally:
            process.terminate()


def test_a_certificate_that_cannot_be_used_is_named(pem):
    with pytest.raises(UsageError, match="go together"):
        server.read_tls(pem / "own.crt", None)
    with pytest.raises(UsageError, match=r"own\.crt and .*ca\.key are not a certificate and its key"):
        server.read_tls(pem / "own.crt", pem / "ca.key")
    with pytest.raises(FileNotFoundError, match=r"absent\.key"):
        server.read_tls(pem / "own.crt", pem / "absent.key")
