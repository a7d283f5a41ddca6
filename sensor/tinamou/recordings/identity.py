"""What makes two files the same recording, in any folder and under any time zone.

A WAV or FLAC header states the recording's size, so two such files that start alike and differ in length
are copies, of which one was cut short. Other formats can start with nothing but a shared cover picture.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tinamou.recordings.files import RecordingError
from tinamou.recordings.start_time import time_in_name

_HEAD_BYTES = 65_536


@dataclass(frozen=True)
class RecordingIdentity:
    """`whole` is a hash of the file. `head` and `id` are also those of a copy that was cut short."""

    id: str
    whole: str
    head: str


def identify_recording(path: Path, channel: int, timed: bool) -> RecordingIdentity:
    """The id depends on the sound and on the time in the file's name, or the whole name unless `timed`."""
    try:
        with path.open("rb") as file:
            start = file.read(_HEAD_BYTES)
            file.seek(0)
            whole = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as fault:
        raise RecordingError(f"{path}: {fault.strerror}. Copy it again.") from None
    head = hashlib.sha256(start).hexdigest() if start.startswith((b"RIFF", b"fLaC")) else whole
    name = time_in_name(path.stem) if timed else ascii(path.name)
    return RecordingIdentity(digest(head, channel, name)[:16], whole, head)


def digest(*values: object) -> str:
    """32 hexadecimal digits that stand for these values."""
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:32]
