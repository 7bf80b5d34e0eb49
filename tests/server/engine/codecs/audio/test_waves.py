import io
import struct

import kaldi_native_io as library
import kaldiio
import numpy as np
import pytest
import soundfile

from kio_client.core.batch import Encoding as E
from kio_client.core.batch import Packed
from kio_client.core.errors import DataError, LimitError
from kio_server.engine.codecs import (
    Bounds,
    Incomplete,
    Window,
    codec_for,
    crop,
    decoded_in_full,
    plain,
    sample_rate,
    wave_layout,
)
from tests.support.windows import (
    CASES,
    assert_cuts_are_incomplete,
    decode,
    encode,
    entries,
    every_way,
    owned,
    trickled,
    whole,
)

NOISE = np.random.default_rng(0).uniform(-1, 1, (9000, 2))


def case(name):
    return (CASES / f"{name}.wav").read_bytes()


def samples(value):
    return np.frombuffer(plain(decoded_in_full(value)).data, "<f4", offset=4).reshape(value.rows, value.cols)


def sound(format, subtype, endian="FILE", data=NOISE[:21]):
    file = io.BytesIO()
    soundfile.write(file, data, 8000, subtype, endian, format)
    return file.getvalue()


def as_soundfile_reads(stored):
    return soundfile.read(io.BytesIO(stored), dtype="float32", always_2d=True)[0] * 32768


def audio_entry(file):
    return b"AUDIO\3" + len(file).to_bytes(3, "little") + file


def patched(data, offset, number):
    return data[:offset] + struct.pack("<I", number) + data[offset + 4 :]


PLAIN = case("wav-streamed/plain")


@pytest.mark.parametrize(
    ("name", "encoding", "expected"),
    [
        ("wav-formats/ext16", E.AUDIO_INT16, np.c_[0:80]),
        ("wav-formats/ext24", E.AUDIO_FLOAT32, np.c_[0:80]),
        ("wav-formats/float32", E.AUDIO_FLOAT32, np.c_[0:80]),
        ("wav-formats/u8", E.AUDIO_FLOAT32, np.c_[0:80] * 256),
        ("wav-formats/stereo", E.AUDIO_INT16, np.c_[0:80, 10000:10080]),
        ("wav-chunks/filler", E.AUDIO_INT16, np.c_[0:800]),
        ("wav-chunks/odd_chunk", E.AUDIO_INT16, np.c_[0:800]),
        ("wav-chunks/trailing", E.AUDIO_INT16, np.c_[0:800]),
    ],
)
def test_the_forms_of_wav(name, encoding, expected):
    value = every_way("wave", case(name), trailers=[b"next RIFF"])
    assert (value.encoding, sample_rate(value)) == (encoding, 8000)
    np.testing.assert_equal(samples(value), expected)
    assert_cuts_are_incomplete("wave", case(name), alone="trailing" not in name)


@pytest.mark.parametrize(
    "form",
    [
        *[
            ("WAV", kind, end)
            for kind in ("PCM_16", "PCM_24", "PCM_32", "FLOAT")
            for end in ("LITTLE", "BIG")
        ],
        *[("NIST", kind, end) for kind in ("PCM_16", "PCM_24") for end in ("LITTLE", "BIG")],
        *[("WAV", "PCM_U8"), ("WAV", "DOUBLE"), ("WAVEX", "FLOAT"), ("NIST", "PCM_S8"), ("NIST", "ULAW")],
    ],
    ids="-".join,
)
def test_uncompressed_audio_as_libsndfile_reads_it(form):
    stored = sound(*form)
    value = every_way("wave", stored, trailers=[b"next RIFF"])
    np.testing.assert_equal(samples(value), as_soundfile_reads(stored))
    assert_cuts_are_incomplete("wave", stored)

    pcm, bounds = wave_layout(whole(stored)), Bounds(3, 9, 1, 2)
    assert owned(pcm.value(stored[slice(*pcm.span(bounds))], bounds)) == owned(crop(value, bounds))
    info = struct.pack("<III", 8000, pcm.width, "BIG" in form)
    assert codec_for("wave_info").decode(Window(memoryview(stored)[: pcm.start], None)) == (
        Packed(E.AUDIO_INFO, 21, 2, info),
        len(stored),
    )


@pytest.mark.parametrize("law", ["ULAW", "ALAW"])
def test_every_code_of_telephone_audio(law):
    stored = sound("WAV", law, data=np.zeros(256))[:-256] + bytes(range(256))
    np.testing.assert_equal(samples(decode("wave", stored)[0]), as_soundfile_reads(stored))


@pytest.mark.parametrize(
    "stored",
    [
        *[case(f"wav-streamed/{name}") for name in ("ffmpeg", "sox", "zero")],
        patched(PLAIN, 40, 0xFFFFFFFE),
        patched(case("wav-streamed/three_channels"), 40, 0x7FFFF000 // 6 * 6),
        sound("NIST", "PCM_16", data=NOISE[:800]).replace(b"sample_count", b"another_name"),
    ],
    ids=range(6),
)
def test_placeholder_lengths(stored):
    for kind in ("wave", "wave_info"):
        value, length = trickled(codec_for(kind).decode, stored, sized=False, alone=True)
        assert (value.rows, length) == (800, len(stored))
        with pytest.raises(DataError, match="placeholder"):
            decode(kind, stored)
    with pytest.raises(Incomplete):
        decode("wave", stored[:-1], alone=True)


def test_chunks_after_the_samples_belong_to_their_entry():
    assert list(entries("wave", "wav-chunks/trailing.ark")) == ["a", "b"]


@pytest.mark.parametrize("riff_size", [0, 36, len(PLAIN), 0xFFFFFFFF])
def test_a_slip_in_the_riff_size_swallows_no_key(riff_size):
    assert decode("wave", patched(PLAIN, 4, riff_size) + b"next RIFF") == decode("wave", PLAIN)


def test_an_odd_chunk_without_its_pad_byte():
    stored = case("wav-chunks/odd_chunk").replace(b"odd\0", b"odd")
    assert decode("wave", stored, alone=True)[0] == decode("wave", PLAIN)[0]


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (case("wav-damaged/no_samples"), "no samples"),
        (patched(case("wav-damaged/no_samples"), 4, 48) + b"LIST\4\0\0\0INFO", "no samples"),
        (patched(PLAIN, 24, 16000), "disagree"),
        (PLAIN.replace(b"fmt ", b"junk"), "no format chunk"),
        (PLAIN[:20] + b"\x55" + PLAIN[21:], "holds MP3"),
        (sound("NIST", "PCM_16").replace(b"-s3 pcm", b"-s27 ulaw,embedded-shorten-v2.00"), "sph2pipe"),
        (sound("NIST", "PCM_16").replace(b"sample_rate", b"sample_rote"), "sample_rate"),
        (audio_entry(PLAIN[:-2]), "cut short"),
        (audio_entry(PLAIN[:20]), "cut short"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
@pytest.mark.parametrize("alone", [False, True])
def test_damaged_audio(stored, cause, alone):
    with pytest.raises(DataError, match=cause):
        decode("wave", stored, alone)


def test_a_riff_size_that_covers_the_next_entry():
    with pytest.raises(DataError, match="RIFF size"):
        decode("wave", patched(PLAIN, 4, 2 * len(PLAIN)) + b"next " + PLAIN + b"last " + PLAIN)


def without_totals(flac):
    """As an encoder leaves it that wrote to a pipe."""
    return flac[:21] + bytes([flac[21] & 0xF0]) + bytes(20) + flac[42:]


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
def test_flac(subtype):
    file = sound("FLAC", subtype, data=NOISE)
    for stored, alone in ((file, True), (without_totals(file), True), (audio_entry(file), False)):
        value, length = decode("wave", stored, alone)
        assert (decoded_in_full(value).encoding == E.AUDIO_INT16) == (subtype == "PCM_16")
        np.testing.assert_equal(samples(value), as_soundfile_reads(file))
        assert codec_for("wave").measure(whole(stored, alone)) == (E.NONE, *value[1:3], length, None)
        assert length == len(stored)
        assert sample_rate(value) == 8000
        with pytest.raises(LimitError):
            codec_for("wave").decode(whole(stored, alone, limit=20_000))
    with pytest.raises(DataError, match="cannot be an entry of an archive"):
        decode("wave", file)


@pytest.mark.parametrize("totals", [True, False])
def test_a_cut_or_damaged_flac_is_an_error(totals):
    file = sound("FLAC", "PCM_16", data=NOISE)
    file = file if totals else without_totals(file)
    for size in [*range(0, len(file), 997), len(file) - 2, len(file) - 1]:
        with pytest.raises((DataError, Incomplete)):
            samples(decode("wave", file[:size], alone=True)[0])
    for offset in (1000, 20_000, len(file) - 9):
        with pytest.raises(DataError):
            samples(decode("wave", patched(file, offset, 7), alone=True)[0])


@pytest.mark.parametrize("format", ["wav", "flac", "nist", "aiff"])
def test_kaldiios_audio_entries(tmp_path, format):
    pcm = (NOISE[:30] * 30000).astype(np.int16)
    path, options = tmp_path / "a.ark", {"write_kwargs": {"format": format}}
    kaldiio.save_ark(str(path), {"a": (pcm, 8000)}, write_function="soundfile", **options)
    stored = path.read_bytes()[2:]
    assert stored.startswith(b"AUDIO")
    np.testing.assert_equal(samples(every_way("wave", stored, trailers=[b"next AUDIO"])), pcm)
    assert_cuts_are_incomplete("wave", stored)


@pytest.mark.filterwarnings("error")
def test_a_damaged_aiff_prints_nothing():
    stored = sound("AIFF", "PCM_16").replace(b"COMM", b"\0OMM")
    with pytest.raises(DataError, match="damaged"):
        decode("wave", audio_entry(stored))


def test_floats_are_written_as_the_library_writes_them(tmp_path):
    floats = np.array([[0.9, -0.9, 1.5, -1.5, 32767.9, -32768.9, 1e6, -1e6]], np.float32)
    with library.WaveWriter(f"ark:{tmp_path}/a.ark") as writer:
        writer["k"] = library.WaveData(8000, floats)
    value = Packed(E.AUDIO_FLOAT32, 8, 1, struct.pack("<I", 8000) + floats.tobytes())
    assert b"k " + encode("wave", value) == (tmp_path / "a.ark").read_bytes()
