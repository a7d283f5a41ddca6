"""Windows as files on the boot partition, which any laptop can read. `docs/card.md` gives the layout.

A file is written once, whole, and holds the setups that its windows need. So a power cut or a bad sector
costs one file at most. A window can be in two files, and as over MQTT, `synced` wins.
"""

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tinamou.errors import TinamouError
from tinamou.report.batch import BatchError, decode_batch
from tinamou.report.messages import Scores, Setup, encode
from tinamou.system.files import write_atomically

FOLDER = Path("tinamou/results")
SUFFIX = ".scores"
MAX_BATCHES = 20
_HEAD = b"TINAMOU\x01"
_MAX_BYTES = 16_000_000
_COLLECTED = "collected.txt"
_CLUSTER_BYTES = 4096


class _Body(msgspec.Struct):
    setups: list[bytes]
    batches: list[bytes]


@dataclass(frozen=True)
class Results:
    """One file. With a `fault`, which says in words what is wrong with it, the rest is empty."""

    path: Path
    setups: tuple[Setup, ...] = ()
    windows: tuple[Scores, ...] = ()
    fault: str | None = None


def write_results(folder: Path, first: Scores, setups: Iterable[Setup], batches: Sequence[bytes]) -> None:
    data = _HEAD + zlib.compress(msgspec.msgpack.encode(_Body(list(map(encode, setups)), list(batches))))
    # With the checksum, a name never stands for two contents, so it is enough to list names as collected.
    name = f"{first.sensor}_{first.stream}_{first.seq:07}_{zlib.crc32(data):08x}{SUFFIX}"
    write_atomically(folder / name, data)


def result_files(boot: Path) -> list[Path]:
    """Without the `._` twins that macOS leaves on FAT."""
    return sorted((boot / FOLDER).glob(f"[!.]*{SUFFIX}"))


def read_results(boot: Path) -> Iterator[Results]:
    """Each file of a boot folder, in the order of its stream."""
    for path in result_files(boot):
        try:
            yield Results(path, *_decode(_read(path)))
        except OSError as fault:
            yield Results(path, fault=f"It cannot be read: {fault.strerror}.")
        except (zlib.error, ValueError, RecursionError, msgspec.DecodeError, BatchError) as fault:
            yield Results(path, fault=f"It cannot be read: {str(fault).rstrip('.')}.")


def mark_collected(boot: Path, paths: Iterable[Path]) -> None:
    """Let the sensor delete these files when it needs their room. Raises `OSError` on a read-only card."""
    before = _collected(boot)
    names = (before | {path.name for path in paths}) & {path.name for path in result_files(boot)}
    if names != before:
        write_atomically(boot / FOLDER / _COLLECTED, "".join(f"{name}\n" for name in sorted(names)).encode())


def uncollected(boot: Path) -> list[Path]:
    names = _collected(boot)
    return [path for path in result_files(boot) if path.name not in names]


def carry(spool: Path, boot: Path, quota_bytes: int) -> None:
    """Move the daemon's files onto the card. Raises `TinamouError` if some must stay behind."""
    (boot / FOLDER).mkdir(parents=True, exist_ok=True)
    held, names = result_files(boot), _collected(boot)
    spare = [path for path in held if path.name in names]
    used = sum(_room(path.stat().st_size) for path in held)
    for path in sorted(spool.glob(f"*{SUFFIX}")):
        data = _read(path)
        used += _room(len(data))
        while used > quota_bytes and spare:
            used -= _room(spare[0].stat().st_size)
            spare.pop(0).unlink()
        if used > quota_bytes:
            raise TinamouError(
                "The boot partition has no room for more results, so new ones wait in the store. "
                "Import the card with 'tinamou-tools collect', or raise results_mb."
            )
        write_atomically(boot / FOLDER / path.name, data)
        path.unlink()


def _room(size: int) -> int:
    return size + -size % _CLUSTER_BYTES


def _collected(boot: Path) -> set[str]:
    with suppress(FileNotFoundError):
        return set((boot / FOLDER / _COLLECTED).read_text("ascii", "replace").split())
    return set()


def _read(path: Path) -> bytes:
    """Root reads the daemon's folder with this, so it follows no link."""
    with open(path, "rb", opener=lambda name, how: os.open(name, how | getattr(os, "O_NOFOLLOW", 0))) as file:
        return file.read(_MAX_BYTES)


def _decode(data: bytes) -> tuple[tuple[Setup, ...], tuple[Scores, ...]]:
    if not data.startswith(_HEAD):
        raise ValueError("it is damaged, or from a newer Tinamou")
    unpacker = zlib.decompressobj()
    packed = unpacker.decompress(data[len(_HEAD) :], _MAX_BYTES)
    if not unpacker.eof:
        raise ValueError(f"it is cut short, or unpacks to more than {_MAX_BYTES} bytes")
    body = msgspec.msgpack.decode(packed, type=_Body)
    if len(body.batches) > MAX_BATCHES:
        raise ValueError(f"it holds more than {MAX_BATCHES} batches")
    setups = tuple(msgspec.json.decode(setup, type=Setup) for setup in body.setups)
    return setups, tuple(window for batch in body.batches for window in decode_batch(batch))
