"""The chunks of a WAV file, for what the decoder does not tell: recorders' metadata, and a wrong length."""

import os
import re
import struct
from dataclasses import dataclass, field
from typing import BinaryIO

_METADATA = frozenset({b"fmt ", b"ds64", b"guan", b"wamd", b"bext"})
_USUAL_AFTER_SOUND = re.compile(rb"\0?(?:guan|wamd|bext|LIST|iXML|cue |junk|JUNK|id3|ID3)")
_MAX_CHUNKS = 64
_MAX_CHUNK_BYTES = 16_000_000  # a wamd chunk can hold a voice note
_MAX_PADDING_BYTES = 512  # after the last chunk: a tag, or the rest of a disk sector
_IN_DS64 = 0xFFFF_FFFF


@dataclass
class WavChunks:
    """`stated_bytes` is the size of the sound by the header, and `held_bytes` its size in the file."""

    chunks: dict[bytes, bytes] = field(default_factory=dict)
    stated_bytes: int = 0
    held_bytes: int = 0

    @property
    def is_cut(self) -> bool:
        """A program that writes to a pipe states a size just under 2 or 4 GiB as a placeholder."""
        placeholder = any(0 <= limit - self.stated_bytes <= 65_536 for limit in (2**31, 2**32))
        return self.stated_bytes > self.held_bytes and not placeholder

    def guano(self, key: str) -> str:
        """A field of the GUANO chunk, which is UTF-8 text with one `key: value` to a line."""
        for line in self.chunks.get(b"guan", b"").decode(errors="replace").split("\n"):
            name, _, value = line.partition(":")
            if name.strip() == key:
                return value.strip("\0\t\r ")
        return ""

    def wamd(self, tag: int) -> bytes:
        """A field of Wildlife Acoustics' chunk. Their wa_meta.h defines version 1, which comes first."""
        body, at = self.chunks.get(b"wamd", b""), 0
        while body.startswith(struct.pack("<HIH", 0, 2, 1)) and at + 6 <= len(body):
            found, size = struct.unpack_from("<HI", body, at)
            if found == tag:
                return body[at + 6 : at + 6 + size]
            at += 6 + size
        return b""


def read_wav(file: BinaryIO) -> WavChunks:
    """Any other kind of file gives an empty result."""
    wav, file_bytes = WavChunks(), file.seek(0, os.SEEK_END)
    file.seek(0)
    if not re.match(rb"(?:RIFF|RF64|BW64)....WAVE", file.read(12), re.DOTALL):
        return wav
    for _ in range(_MAX_CHUNKS):
        if len(header := file.read(8)) < 8:
            break
        (name, size), start = struct.unpack("<4sI", header), file.tell()
        if name == b"data" and not wav.held_bytes:
            if size == _IN_DS64 and b"ds64" in wav.chunks:
                size = int.from_bytes(wav.chunks[b"ds64"][8:16], "little")
            ends_there = start + size <= file_bytes and _only_metadata_from(file, start + size, file_bytes)
            wav.stated_bytes, wav.held_bytes = size, size if ends_there else file_bytes - start
            size = wav.held_bytes
        elif name in _METADATA:
            wav.chunks[name] = file.read(min(size, _MAX_CHUNK_BYTES))
        file.seek(start + size + size % 2)
    return wav


def _only_metadata_from(file: BinaryIO, at: int, file_bytes: int) -> bool:
    """False if more sound follows, as after a power cut or when the 32-bit size has wrapped at 4 GiB."""
    file.seek(at)
    if _USUAL_AFTER_SOUND.match(file.read(5)):
        return True
    for _ in range(_MAX_CHUNKS):
        file.seek(at := at + at % 2)
        chunk = re.fullmatch(rb"(?!RIFF)[\w ]{4}(....)", file.read(8), re.DOTALL)
        if not chunk or (end := at + 8 + int.from_bytes(chunk[1], "little")) > file_bytes:
            break
        at = end
    return file_bytes - at <= _MAX_PADDING_BYTES
