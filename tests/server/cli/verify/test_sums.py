"""`kio verify --sums` and `--write-sums`."""

import gzip
import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import kio_client as kio
from tests.support.archives import matrices, write_table
from tests.support.servers import run_kio
from tests.support.verifying import RAMP, both, flip, replace, write


@both
@pytest.mark.parametrize("options", ["ark,scp", "ark,scp,t"])
def test_sums_are_the_same_however_a_table_is_reached(place, check, options):
    with kio.create(f"{options}:x.ark,x.scp") as writer:
        for key, matrix in matrices(600).items():
            writer[key] = matrix
    stored = Path("x.ark").read_bytes()
    Path("x.gz").write_bytes(gzip.compress(stored))
    Path("moved").mkdir()
    shutil.copy("x.ark", "moved/y.ark")
    Path("moved.scp").write_text(Path("x.scp").read_text().replace("x.ark", "moved//y.ark"))
    specs = [*map(place.path, ("x.ark", "x.scp", "moved.scp")), f"ark:{place.path('x.gz')}", "ark:cat x.gz |"]
    for number, spec in enumerate(specs):
        assert check(spec, "--write-sums", f"{number}.sums") == []
        assert Path(f"{number}.sums").read_bytes() == Path("0.sums").read_bytes()
    first = hashlib.sha256(stored[: stored.index(b"utt00001")]).hexdigest()
    assert (
        Path("0.sums").read_text().startswith(f"kio-sums 1\ntable -\nkind float_matrix\n{first}  utt00000\n")
    )

    Path("crlf.sums").write_bytes(Path("0.sums").read_bytes().replace(b"\n", b"\r\n"))
    write("x.scp", *Path("x.scp").read_text().splitlines()[:0:-1], "new x.ark:9")
    assert check(place.path("x.scp"), "--sums", "crlf.sums") == [
        ("checksum", "new"),
        ("checksum", "utt00000"),
    ]


@pytest.mark.parametrize("rest", [b"", b"\xff" * 20], ids=["cut", "damaged"])
def test_a_damaged_gzip_is_named_and_not_replaced_by_sums(check, rest):
    write_table("x.ark", matrices(1))
    Path("old.gz").write_bytes(damaged := gzip.compress(b"")[:10] + rest)
    with pytest.raises(kio.DataError, match=r"^old\.gz: the gzip data"):
        check("x.ark", "--write-sums", "old.gz")
    assert Path("old.gz").read_bytes() == damaged


@pytest.mark.skipif(not shutil.which("flac"), reason="flac is not on PATH")
@pytest.mark.parametrize("place", ["remote"], indirect=True)
def test_a_server_that_decodes_a_pipe_itself_has_the_same_sums(place, check, serve):
    lines = []
    for subtype in ("PCM_S8", "PCM_16", "PCM_24"):
        soundfile.write(f"{subtype}.flac", RAMP, 8000, subtype)
        lines += [f"{subtype} flac -c -d -s {subtype}.flac |", f"{subtype}-file {subtype}.flac"]
    write("wav.scp", *lines)
    assert check("wav.scp", "--write-sums", "sums") == []
    assert check(f"{serve(place.folder).url}/wav.scp", "--sums", "sums") == []


@pytest.mark.skipif(not shutil.which("sox"), reason="sox is not on PATH")
def test_the_dither_of_sox_does_not_change_a_sum(check, serve, tmp_path):
    soundfile.write("a.wav", RAMP, 8000)
    write("wav.scp", "a sox -V0 a.wav -t wav - speed 0.9 |")
    assert dict(kio.read("wav.scp")) != dict(kio.read("wav.scp"))
    assert check("wav.scp", "--write-sums", "sums") == []
    Path("a.wav").rename("moved.wav")
    replace("wav.scp", "a.wav", f"{tmp_path}/moved.wav")
    assert check(f"{serve(tmp_path, '--allow-command', 'sox').url}/wav.scp", "--sums", "sums") == []
    flip("moved.wav", 1000)
    assert check("wav.scp", "--sums", "sums") == [("checksum", "a")]


@pytest.mark.parametrize(
    ("options", "kind", "value", "settings"),
    [
        ("", "float_matrix", np.float32([[1, 2]]), {}),
        ("", "float_matrix", np.float32([[1, 2]]), {"compression": kio.CompressionMethod.kSpeechFeature}),
        (",t", "float_matrix", np.float32([[1, 2]]), {}),
        ("", "int32_vector", [7], {}),
        ("", "wave", kio.WaveData(8000, [1, 2]), {}),
    ],
    ids=["plain", "compressed", "text", "alignment", "wave"],
)
def test_every_flipped_byte_is_reported_with_its_key(check, options, kind, value, settings):
    with kio.create(f"ark,scp{options}:x.ark,x.scp", kind, **settings) as writer:
        for key in ("one", "two"):
            writer[key] = value
    assert check("x.ark", "--kind", kind, "--write-sums", "sums") == []
    size = Path("x.ark").stat().st_size
    for offset in range(size):
        bits = (1, 0x80, 0xFF)[offset % 3]
        flip("x.ark", offset, bits)
        for spec in ("x.ark", "x.scp"):
            assert ("one" if offset < size // 2 else "two") in dict(
                map(reversed, check(spec, "--sums", "sums"))
            )
        flip("x.ark", offset, bits)


@pytest.mark.parametrize("place", ["remote"], indirect=True)
def test_a_flipped_byte_in_a_served_or_piped_archive(place):
    write_table("x.ark", matrices(50, rows=100))
    done = run_kio("verify", place.path("x.ark"), "--write-sums", "-")
    assert (done.returncode, done.stderr) == (
        0,
        f"no problems in 50 entries of {place.path('x.ark')}\n".encode(),
    )
    Path("sums").write_bytes(done.stdout)
    flip("x.ark", Path("x.ark").read_bytes().index(b"utt00031") - 4)
    for spec in (place.path("x.ark"), "ark:-"):
        done = run_kio("verify", spec, "--sums", "sums", input=gzip.compress(Path("x.ark").read_bytes()))
        problem, summary = done.stdout.decode().splitlines()
        assert (done.returncode, done.stderr, summary) == (1, b"", f"1 problem in 50 entries of {spec}")
        assert problem.startswith("checksum: ") and "key 'utt00030'" in problem
