"""The makers' own archive of BirdNET 2.4, downloaded once into the user's cache."""

import os
import shutil
import sys
import zipfile
import zlib
from pathlib import Path

from tinamou.errors import TinamouError, require_extra
from tinamou.progress import progress
from tinamou_tools.drafts import draft_of

# The address, the size and the layout are those in version 1.3.1 of the makers' `birdnet` package.
ARCHIVE_URL = "https://zenodo.org/records/15050749/files/BirdNET_v2.4_tflite.zip"
ARCHIVE_BYTES = 76_822_925
ARCHIVE_NAME = "BirdNET_v2.4_tflite.zip"
MODEL_NAME = "audio-model.tflite"
TIMEOUT_S = 30
RETRIES = 2


def download_birdnet(address: str) -> Path:
    """Return the model's path in the cache. Its labels and its range model lie beside it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tinamou"
    archive = cache / ARCHIVE_NAME
    folder = archive.with_suffix("")
    if not (folder / MODEL_NAME).is_file():
        cache.mkdir(parents=True, exist_ok=True)
        try:
            if not archive.exists():
                _download(address, archive)
            _unpack(archive, folder)
        except TinamouError as fault:
            raise TinamouError(
                f"{fault}\nTo fetch BirdNET by hand, save {address} as {archive} and run this command again."
            ) from None
    return folder / MODEL_NAME


def _download(address: str, archive: Path) -> None:
    require_extra("download", "gdown")
    import gdown

    print(f"Downloading {ARCHIVE_BYTES / 1e6:.0f} MB from {address}", file=sys.stderr)
    with progress("Downloading BirdNET", ARCHIVE_BYTES) as advance:
        shown = 0

        def on_progress(received: int, _total: int | None) -> None:
            nonlocal shown
            advance(received - shown)
            shown = received

        try:
            gdown.download(
                address,
                str(archive),
                resume=True,
                retries=RETRIES,
                timeout=TIMEOUT_S,
                progress=on_progress,
                quiet=True,
                use_cookies=False,
                user_agent="tinamou",
            )
        except (gdown.DownloadError, OSError, ValueError) as fault:
            if isinstance(fault, gdown.DownloadError) and fault.__cause__ is None:
                # The server refused to resume, so the next attempt must start from the beginning.
                for part in archive.parent.glob(f"{archive.name}*.part"):
                    part.unlink()
            raise TinamouError(
                f"The download from {address} failed ({_root_cause(fault)}). Check the connection and try "
                "again: it resumes where it can."
            ) from None


def _root_cause(fault: BaseException) -> str:
    """The innermost error says what happened, such as 'Connection refused'. The outer ones only wrap it."""
    while inner := fault.__cause__ or fault.__context__:
        fault = inner
    return str(fault).partition("\n")[0].partition(";")[0]


def _unpack(archive: Path, folder: Path) -> None:
    """The folder appears whole or not at all. The makers give no hash, but each member has a checksum."""
    try:
        if (size := archive.stat().st_size) != ARCHIVE_BYTES:
            raise zipfile.BadZipFile(f"it has {size:,} bytes, not {ARCHIVE_BYTES:,}")
        with draft_of(folder) as draft, zipfile.ZipFile(archive) as members:
            members.getinfo(MODEL_NAME)
            members.extractall(draft)
            shutil.rmtree(folder, ignore_errors=True)
    except (zipfile.BadZipFile, zlib.error, KeyError) as fault:
        archive.unlink()
        raise TinamouError(
            f"{archive} was not the makers' archive ({fault}), so it has been deleted. Try again."
        ) from None
    archive.unlink()
