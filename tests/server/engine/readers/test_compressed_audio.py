"""Every format of audio file, local and served: whole, in part, cut and damaged."""

import sys
import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import kio_client as kio
from kio_client.core.backend import Detail, Rows, Segment, TableRef
from kio_client.core.batch import Encoding
from kio_client.tables.routing import open_table, read_batches
from kio_client.values import audio
from kio_client.values.audio import samples_of
from kio_client.wire import tables_pb2 as pb
from kio_server.engine.limits import Limits
from kio_server.engine.storage.sites.served import ServedSite
from kio_server.engine.tables.table_cache import TableCache
from kio_server.service import handlers
from tests.support.calls import in_a_call
from tests.support.sounds import ID3_TAG, RATE, SAMPLES, as_soundfile_reads, by_ffmpeg, by_soundfile, shorten

STEREO = np.c_[SAMPLES, SAMPLES[::-1]]
FLAC = by_soundfile("FLAC")
NO_XING = "-f mp3 -write_xing 0 -id3v2_version 0"


def sphere_with_shorten():
    header = by_soundfile("NIST", samples=SAMPLES[:4096])[:1024]
    return header.replace(b"-s3 pcm", b"-s26 pcm,embedded-shorten-v2.00")[:1024] + shorten()


BY_SOUNDFILE = {
    "flac": lambda: FLAC,
    "flac-24": lambda: by_soundfile("FLAC", "PCM_24", STEREO),
    "flac-tagged": lambda: ID3_TAG + FLAC + b"TAG" + bytes(125),
    "mp3": lambda: by_soundfile("MP3", samples=STEREO),
    "mp3-tagged": lambda: ID3_TAG + by_soundfile("MP3") + b"TAG" + bytes(125),
    "vorbis": lambda: by_soundfile("OGG", "VORBIS", STEREO),
    "opus": lambda: by_soundfile("OGG", "OPUS"),
    "rf64": lambda: by_soundfile("RF64", "PCM_16"),
    "wave64": lambda: by_soundfile("W64", "FLOAT", STEREO / 32768),
    "aiff": lambda: by_soundfile("AIFF", "PCM_24"),
    "caf": lambda: by_soundfile("CAF", "PCM_16"),
    "au": lambda: by_soundfile("AU", "ULAW"),
    "ima-adpcm": lambda: by_soundfile("WAV", "IMA_ADPCM"),
    "ms-adpcm": lambda: by_soundfile("WAV", "MS_ADPCM"),
    "gsm": lambda: by_soundfile("WAV", "GSM610"),
}
BY_FFMPEG = {
    "mp3-vbr-no-xing": lambda: by_ffmpeg(f"-q:a 2 {NO_XING}"),
    "mp3-cbr-no-xing": lambda: by_ffmpeg(f"-b:a 32k {NO_XING}"),
    "m4a": lambda: by_ffmpeg("-f ipod -movflags faststart"),
    "m4a-alac": lambda: by_ffmpeg("-c:a alac -f ipod"),
    "webm": lambda: by_ffmpeg("-c:a libvorbis -f webm"),
    "webm-live": lambda: by_ffmpeg("-c:a libvorbis -live 1 -f webm"),
    "shorten": shorten,
    "sphere-shorten": sphere_with_shorten,
}
FORMATS = BY_SOUNDFILE | BY_FFMPEG


@cache
def file_of(name):
    return FORMATS[name]()


@cache
def expected(name):
    file = file_of(name)
    return as_soundfile_reads(file if name in BY_SOUNDFILE else by_ffmpeg("-c:a pcm_f32le -f wav", file))


def lay_out(**files):
    """Lists each file in wav.scp under its key. The extension is wrong, since it must play no part."""
    for key, data in files.items():
        Path(f"{key}.wav").write_bytes(data)
    Path("wav.scp").write_text("".join(f"{key} {key}.wav\n" for key in files))


def part_of(table, part):
    [batch] = table.fetch([b"a"], [part])
    return samples_of(next(batch.values()))[1]


def flipped(file, offset):
    return file[:offset] + bytes([file[offset] ^ 16]) + file[offset + 1 :]


both_places = pytest.mark.parametrize("place", ["local", "remote"], indirect=True)


@both_places
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_whole_and_in_part(place, name):
    lay_out(a=file_of(name))
    spec = place.path("wav.scp")
    [(_, wave)] = kio.read(spec)
    samples = wave.data.numpy().T
    padding = len(samples) - len(expected(name))
    assert 0 <= padding <= (1024 if name == "m4a" else 0)  # Versions of FFmpeg differ on AAC's last frame.
    np.testing.assert_allclose(
        samples[: len(samples) - padding],
        expected(name),
        atol=0.1 if "mp3" in name or name in BY_FFMPEG else 0,
    )
    assert wave == kio.load(place.path("a.wav")) and wave.sample_freq == RATE
    info = kio.open(spec, "wave_info")["a"]
    assert (info.sample_count, info.num_channels) == samples.shape == kio.open(spec).shapes()["a"][::-1]

    table, end = open_table(spec, "", None), len(samples)
    for rows in (Rows(0, 9), Rows(end // 2, end // 2 + 1000), Rows(end - 700, end), Rows(5, 5)):
        found = part_of(table, rows)
        np.testing.assert_array_equal(found, part_of(table, rows))
        error = {"opus": 300, "mp3": 0.1}.get(name.partition("-")[0], 0)
        np.testing.assert_allclose(found, samples[slice(*rows)], atol=error)


@pytest.mark.parametrize("name", FORMATS)
def test_a_cut_file_is_an_error(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    file = file_of(name).removesuffix(b"TAG" + bytes(125))
    for size in (20, 50, len(file) // 3 | 1, len(file) * 9 // 10 | 1, len(file) - 29):
        lay_out(a=file[:size])
        with pytest.raises(kio.DataError, match=r"wav.scp, line 1, key 'a': a.wav: "):
            list(kio.read("wav.scp", "wave"))


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (lambda: file_of("vorbis")[: file_of("vorbis").rindex(b"OggS")], "lacks its last page"),
        (lambda: flipped(file_of("vorbis"), len(file_of("vorbis")) // 2), "cut or damaged"),
        (lambda: file_of("opus") + by_soundfile("OGG", "OPUS"), "several streams"),
        (lambda: file_of("vorbis") * 2, "several streams"),
        (lambda: file_of("mp3") * 2, "Were several files joined"),
        (lambda: by_ffmpeg("-f adts"), "the file is raw AAC, which kio does not read"),
        (lambda: by_ffmpeg("-f wv"), "the file is WavPack"),
        (lambda: by_ffmpeg("-c:a flac -f ogg"), "the file is Ogg FLAC"),
        (lambda: b"#!AMR\n" + bytes(64), "the file is AMR"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_its_cause(tmp_path, file, cause):
    (tmp_path / "a").write_bytes(file())
    with pytest.raises(kio.DataError, match=cause):
        kio.load(tmp_path / "a")


def test_a_missing_extra_is_named_and_never_skipped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "av", None)
    lay_out(a=shorten())
    with pytest.raises(kio.UsageError, match=r"shorten file needs PyAV.*'kaldi-kio\[av\]'"):
        list(kio.read("scp,p:wav.scp"))


def test_damage_that_the_trainer_finds(place):
    damaged = flipped(FLAC, len(FLAC) // 2)
    lay_out(a=FLAC, b=damaged, c=FLAC)
    entry = b" AUDIO\4" + len(FLAC).to_bytes(4, "little")
    Path("wav.ark").write_bytes(b"a" + entry + FLAC + b"b" + entry + damaged + b"c" + entry + FLAC)
    for name, where in [
        ("wav.scp", "line 2, key 'b': b.wav"),
        ("wav.ark", f"byte {len(FLAC) + 14}, key 'b'"),
    ]:
        reader = place.read(place.path(name))
        assert next(reader)[0] == "a"
        with pytest.raises(kio.DataError, match=rf"^\S*{name}, {where}: .*damaged"):
            next(reader)

        permissive = f"{name[-3:]},p:{place.path(name)}"
        reader = place.read(permissive)
        assert ([key for key, _ in reader], reader.skipped) == (["a", "c"], 1)
        table = place.open(permissive)
        assert "a" in table and "b" not in table
        with pytest.raises(kio.MissingKeyError, match="damaged"):
            table["b"]


def test_a_whole_file_travels_as_stored(tmp_path, monkeypatch, serve):
    (tmp_path / "a.flac").write_bytes(ID3_TAG + FLAC)
    (tmp_path / "wav.scp").write_text("a flac -c -d -s a.flac |\n")
    monkeypatch.chdir(tmp_path)
    specs = ["wav.scp", f"{serve(tmp_path).url}/wav.scp"]
    fetches = [open_table(spec, "", None).fetch([b"a"], [Segment(0)]) for spec in specs]
    for batches in (*fetches, *(read_batches(spec, "", None) for spec in specs)):
        [batch] = batches
        assert batch.encodings == [Encoding.AUDIO_FILE] and bytes(batch.data[0]).endswith(FLAC)
        assert len(batch.data[0]) < len(FLAC) + 200


def test_a_client_that_does_not_ask_for_files_gets_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lay_out(a=FLAC)
    site = ServedSite(str(tmp_path))
    table = pb.Table(container=pb.CONTAINER_SCP, path=b"wav.scp")
    for fields, encoding in [
        ({}, Encoding.AUDIO_INT16),
        ({"plain": True, "audio_files": True}, Encoding.AUDIO_FLOAT32),
    ]:
        for handler, request in [
            (handlers.read, pb.ReadRequest(table=table, **fields)),
            (handlers.fetch, pb.FetchRequest(table=table, keys=[b"a"], **fields)),
            (handlers.load, pb.LoadRequest(path=b"a.wav", **fields)),
        ]:
            [batch] = in_a_call(list, handler(site, TableCache(site.limits), request))
            assert batch.encodings == [encoding]
            np.testing.assert_array_equal(samples_of(next(batch.values()))[1][:, 0], SAMPLES)


def test_both_ends_limit_the_decoded_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lay_out(a=file_of("opus"), b=shorten(np.zeros(60 * 256, np.int16)))
    site = ServedSite(str(tmp_path), limits=Limits(max_entry_bytes=30_000))
    table = in_a_call(TableCache(site.limits).table, site, TableRef("scp", "wav.scp"))
    for key in (b"a", b"b"):
        with pytest.raises(kio.LimitError, match="expands"):
            list(table.fetch([key]))
    monkeypatch.setattr(audio, "MAX_DECODED_BYTES", 30_000)
    with pytest.raises(kio.LimitError, match=r"key 'a': a.wav: the audio expands"):
        list(kio.read("wav.scp"))


@both_places
def test_rows_of_a_segment(place):
    lay_out(a=by_soundfile("FLAC", samples=STEREO))
    table = open_table(place.path("wav.scp"), "", None)
    part = Segment(1, 2, 1, Rows(100, 300))
    np.testing.assert_array_equal(part_of(table, part), STEREO[RATE + 100 : RATE + 300, 1:])
    assert [batch.rows for batch in table.fetch([b"a"], [part], Detail.SHAPES)] == [[200]]
    with pytest.raises(kio.DataError, match="the value has 16,000"):
        part_of(table, Segment(1, 2, None, Rows(1, RATE + 1)))


@pytest.mark.parametrize(("format", "subtype"), [("FLAC", "PCM_16"), ("AIFF", "PCM_16"), ("WAV", "GSM610")])
def test_a_segment_of_a_long_recording_takes_little_memory(tmp_path, monkeypatch, format, subtype):
    monkeypatch.chdir(tmp_path)
    lay_out(a=by_soundfile(format, subtype, np.tile(SAMPLES, 30)))
    table = open_table("wav.scp", "", None)
    tracemalloc.start()
    try:
        assert len(part_of(table, Segment(88, 89))) == RATE
        assert tracemalloc.get_traced_memory()[1] < 30 * SAMPLES.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("copies", [(1, 1), (1, 12), (12, 1), (5, 9)])
def test_a_segment_of_joined_ogg_files_with_one_serial_number_is_refused(tmp_path, monkeypatch, copies):
    monkeypatch.chdir(tmp_path)
    first, second = (by_soundfile("OGG", "VORBIS", np.tile(SAMPLES, count)) for count in copies)
    lay_out(a=first + second.replace(second[14:18], first[14:18]))
    with pytest.raises(kio.DataError, match="several streams"):
        part_of(open_table("wav.scp", "", None), Segment(1, 2))
    lay_out(a=second)
    assert len(part_of(open_table("wav.scp", "", None), Segment(1, 2))) == RATE


@both_places
def test_a_riff_size_that_is_too_large(place):
    wav = by_soundfile("WAV")
    lay_out(a=wav[:4] + (len(wav) + 36).to_bytes(4, "little") + wav[8:])
    np.testing.assert_array_equal(kio.open(place.path("wav.scp"))["a"].data[0], SAMPLES)


def test_a_programs_output_is_read_to_its_end(tmp_path, monkeypatch, kaldi, serve):
    monkeypatch.chdir(tmp_path)
    Path("a.mp3").write_bytes(by_soundfile("MP3", rate=44_100))
    Path("cut.wav").write_bytes(by_soundfile("WAV")[:5000])
    Path("cut.scp").write_text("a cat cut.wav |\n")
    decoded = "ffmpeg -v 8 -i a.mp3 -f wav - | sox -V1 -D"
    Path("wav.scp").write_text(
        f"a {decoded} -t wav - -t wav - rate 16000 |\nb {decoded} --vol 0.7 -t wav - -t wav - |\n"
    )
    kaldi("wav-copy scp:wav.scp ark:kaldi.ark")
    url = serve(tmp_path, "--allow-command", "ffmpeg", "--allow-command", "sox").url
    for prefix in ("", f"{url}/"):
        assert list(kio.read(f"{prefix}wav.scp")) == list(kio.read("kaldi.ark"))
        with pytest.raises(kio.DataError, match="Was the copy interrupted"):
            list(kio.read(f"{prefix}cut.scp"))
