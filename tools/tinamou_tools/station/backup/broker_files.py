"""The broker's folder in a backup. Files are by their path within that folder."""

import re
from collections.abc import Mapping
from pathlib import Path

from tinamou.errors import TinamouError
from tinamou_tools.station.access import broker, certificates, logins
from tinamou_tools.station.backup.archive import BROKER_FOLDERS, BROKER_QUEUES, MAX_BYTES, is_broker_file

_SETTINGS = "mosquitto/mosquitto.conf"
_SECRETS = [f"mosquitto/{name}" for name in broker.MOSQUITTO_SECRETS]
_REQUIRED = "ca.crt", "private/ca.key", logins.CARDS_FILE, _SETTINGS, *_SECRETS
_FOLDER_LINE = re.compile(rb"^include_dir (.+)[/\\]mosquitto/conf\.d\r?$", re.MULTILINE)
_USER_LINE = re.compile(rb"^user ([\w.@-]+)", re.MULTILINE)


def list_files(folder: Path) -> tuple[list[str], list[Path]]:
    """The files to save, and whatever else is in the set-up's folders.

    Mosquitto's saved queues are in neither list, since the collector asks the sensors for what it lacks.
    """
    if not (folder / _SETTINGS).is_file():
        raise TinamouError(f"{folder} has no {_SETTINGS}. Give the folder that 'broker --output' wrote.")
    names, others = [], []
    for path in folder / "ca.crt", *(path for name in BROKER_FOLDERS for path in (folder / name).iterdir()):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and is_broker_file(name) and path.stat().st_size <= MAX_BYTES:
            names.append(name)
        elif name not in (*BROKER_FOLDERS, BROKER_QUEUES):
            others.append(path)
    return sorted(names), others


def find_fault(files: Mapping[str, bytes]) -> str | None:
    """The reason why no sensor could log in to a broker with these files, or None if they are usable."""
    if absent := [name for name in _REQUIRED if name not in files]:
        return f"it has no {absent[0]}"
    if not _FOLDER_LINE.search(files[_SETTINGS]) or not _USER_LINE.search(files[_SETTINGS]):
        return f"{_SETTINGS} is not as 'broker' writes it"
    try:
        authority = certificates.CertificateAndKey(files["ca.crt"].decode(), files["private/ca.key"].decode())
        certificates.broker_certificate(authority, ["localhost"])
    except ValueError:
        return "ca.crt and private/ca.key are not a certificate and its key"
    return None


def saved_user(files: Mapping[str, bytes]) -> str:
    """The account that Mosquitto ran as."""
    return bytes.decode(_USER_LINE.findall(files[_SETTINGS])[0])


def rewrite_folder_and_user(files: Mapping[str, bytes], folder: Path, user: str) -> dict[str, bytes]:
    """The same files, with another folder and account named in the settings."""
    old_folder = re.compile(
        rb"(?<=[ '])" + re.escape(_FOLDER_LINE.findall(files[_SETTINGS])[0]) + rb"(?=[/\\])"
    )
    settings = (name for name in files if name.endswith((".conf", ".env")))
    changed = {**files, **{name: old_folder.sub(lambda _: bytes(folder), files[name]) for name in settings}}
    return changed | {_SETTINGS: _USER_LINE.sub(f"user {user}".encode(), changed[_SETTINGS])}
