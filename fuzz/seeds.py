"""Writes the first corpora: an object of every kind and form, behind the byte that picks what to call."""

import hashlib
import io
import sys
from pathlib import Path

import av
import numpy as np
import soundfile

from kio_client.core.kinds import KINDS
from kio_client.values.packing import pack
from kio_client.values.types import HtkHeader
from kio_server.engine.codecs import codec_for

CASES = Path(__file__).parents[1] / "tests" / "cases"
GRID = np.random.default_rng(0).normal(0, 100, (9, 2)).astype(np.float32)

VALUES = {
    "float_matrix": [GRID[:2], GRID[:0]],
    "double_matrix": [GRID[:2]],
    "compressed_matrix": [GRID, GRID[:2]],
    "htk_matrix": [(GRID[:2], HtkHeader(2, 100, 8, kind)) for kind in (9, 0x1009)],
    "float_vector": [GRID[0]],
    "double_vector": [GRID[0]],
    "int32_vector": [[1, -2]],
    "int8_vector": [[1, -2]],
    "int32_vector_vector": [[[1, 2], [], [3]], [[1]] * 33],
    "int32_pair_vector": [[(1, 2), (3, 4)]],
    "float_pair_vector": [GRID[:2]],
    "int32": [5],
    "float": [0.1],
    "double": [0.1],
    "bool": [False, True],
    "token": ["a"],
    "token_vector": [["a", "b"]],
    "posterior": [[[(1, 0.5), (2, 0.5)], []], [[(1, 1.0)]] * 33],
    "gauss_post": [[[(7, GRID[0])], []]],
    "wave": [(8000, GRID.T)],
    "blob": [b"bytes"],
}


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def encoded(container, codec):
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, 8000, layout="stereo")
        frame = av.AudioFrame.from_ndarray(GRID.reshape(1, -1) / 999, "flt", "stereo")
        frame.sample_rate = 8000
        output.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def wrapped(marker, data):
    return marker + b"\2" + len(data).to_bytes(2, "little") + data


def objects():
    for name, values in VALUES.items():
        for value in values:
            for text in {False, KINDS[name].text}:
                yield name, b"".join(codec_for(name).encode(pack(KINDS[name], value), text))
    arrays = {"float_matrix": GRID.T, "double_vector": np.ones(2, ">f8"), "int32_vector": np.arange(3)}
    for name, array in arrays.items():
        yield name, wrapped(b"NPY", written(lambda file, array=array: np.save(file, array)))
    sounds = [("FLAC", "PCM_16"), ("FLAC", "PCM_24"), ("NIST", "PCM_16"), ("WAV", "ULAW"), ("AIFF", "PCM_16")]
    sounds += [(format, "PCM_16") for format in ("RF64", "W64", "CAF", "AU")]
    sounds += [("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("WAV", "IMA_ADPCM")]
    files = [
        written(lambda file, f=format, s=subtype: soundfile.write(file, GRID / 999, 8000, s, format=f))
        for format, subtype in sounds
    ]
    files += [b"ID3\3\0\0\0\0\0\1\0" + files[0], encoded("ipod", "aac"), encoded("webm", "libopus")]
    for data in files:
        yield from (("wave", data), ("wave_info", data), ("wave", wrapped(b"AUDIO", data)))
    for path in CASES.glob("wav-*/*.wav"):
        yield "wave", path.read_bytes()[:2000]


def main(work):
    # Imported late, or it would instrument those above.
    from fuzz_kernels import CALLS, SCANNED, decode_flac, expand, scan_audio

    corpora = {"codecs": [], "kernels": []}
    for name, data in objects():
        # Each is also a seed of the kind `any`, which comes after the others.
        corpora["codecs"] += [bytes([kind, 1, 200]) + data for kind in (list(KINDS).index(name), len(KINDS))]
        if data.startswith(b"fLaC"):
            corpora["kernels"].append(bytes([CALLS.index(decode_flac), 0]) + data)
        if name == "wave":
            corpora["kernels"].append(bytes([CALLS.index(scan_audio), 1]) + data)
        # A call, a variant of it, and the input. Every call gets every seed, as an archive and bare.
        if codec_for(name) in SCANNED:
            variant = SCANNED.index(codec_for(name))
            for seed in (data, 2 * (b"key " + data)):
                corpora["kernels"] += [bytes([call, variant]) + seed for call in range(len(CALLS))]
    # Enough codes for the widest decoder's tiles, at 16 and at 17 columns.
    codes = b"\0\0\x80\xbf\0\0\0\x41" + bytes(range(256)) * 9
    corpora["kernels"] += [bytes([CALLS.index(expand), variant]) + codes for variant in (45, 48)]
    for path in CASES.glob("*/*.scp"):
        corpora["kernels"] += [bytes([call, 0]) + path.read_bytes() for call in range(len(CALLS))]
    for target, seeds in corpora.items():
        (work / target).mkdir(exist_ok=True)
        for seed in seeds:
            (work / target / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
