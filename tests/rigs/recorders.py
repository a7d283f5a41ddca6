"""Files as field recorders and phones write them."""

import struct

import av
import numpy as np

AUDIOMOTH_BUFFER = 16_384  # samples
_AUDIOMOTH_HEADER = 244  # samples of the first buffer, which the header overwrites


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def add_chunk(path, name, body):
    path.write_bytes(chunk(b"RIFF", path.read_bytes()[8:] + chunk(name, body)))
    return path


def wamd(fields):
    return b"".join(
        struct.pack("<HI", tag, len(value)) + value for tag, value in ({0: b"\1\0"} | fields).items()
    )


def triggered_samples(sound, triggers):
    """The 16-bit samples that an AudioMoth stores of `sound`, given whether each of its buffers triggered."""
    whole = np.concatenate([np.zeros(_AUDIOMOTH_HEADER), sound * 32767]).astype(np.int16)
    buffers = np.split(whole, range(AUDIOMOTH_BUFFER, len(whole), AUDIOMOTH_BUFFER))
    stored, skipped = [], 0
    for index, (buffer, triggered) in enumerate(zip(buffers, triggers, strict=True)):
        if not triggered and 0 < index < len(buffers) - 1:
            skipped += AUDIOMOTH_BUFFER // 256
            continue
        if skipped:
            stored.append([1 if skipped >> bit & 1 else -1 for bit in range(32)] + [0] * 224)
        stored.append(buffer * triggered)
        skipped = 0
    return np.concatenate(stored).astype(np.int16)[_AUDIOMOTH_HEADER:]


def encode(path, samples, rate_hz, codec):
    """Write mono sound with FFmpeg, in the container that the suffix names."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate_hz, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.asarray([samples], np.float32), "fltp", "mono")
        frame.sample_rate, frame.pts = rate_hz, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path
