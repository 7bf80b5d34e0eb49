"""`kio verify`, on paths and through a server."""

import gzip
import hashlib
import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile

import kio_client as kio
from kio_client._backend import TableRef
from kio_client._routing import route_tables
from kio_client.wire.channels import Channel, Lost
from kio_server.cli.verify import verify
from kio_server.engine.shelf import Shelf
from kio_server.engine.sites.served import ServedSite
from tests.support.archives import matrices, matrix_header, write_table
from tests.support.servers import run_kio
from tests.support.windows import CASES

both = pytest.mark.parametrize("place", ["local", "remote"], indirect=True)
RAMP = np.arange(16_000, dtype=np.int16)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def check(capfdbinary):
    """Runs the command in this process, and gives (type, key) of each problem. `report` has all of it."""

    def run(*arguments):
        with pytest.raises(SystemExit) as end:
            verify.main([*arguments, "--json"], standalone_mode=False)
        run.report = json.loads(capfdbinary.readouterr().out)
        problems = run.report["problems"]
        run.text = "\n".join(problem["message"] for problem in problems)
        assert (end.value.code, run.report["ok"]) == (bool(problems), not problems)
        return [(problem["type"], problem["key"]) for problem in problems]

    return run


def write(name, *lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def replace(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def flip(name, offset, bits=1):
    data = bytearray(Path(name).read_bytes())
    data[offset] ^= bits
    Path(name).write_bytes(data)


@both
def test_every_problem_of_a_script_is_listed(place, check):
    table = dict.fromkeys(["a", "nan", "wide", "b"], np.ones((2, 3), np.float32))
    table |= {"nan": np.float32([[np.nan, 1, -np.inf]]), "wide": np.ones((2, 4), np.float32)}
    lines = [line.strip() for line in write_table("x.ark", table)]
    write(
        "x.scp",
        "junk x.ark:20",
        "gone no.ark:2",
        *lines,
        "bare",
        "far x.ark:9999",
        lines[0],
        "c\xa0d x.ark:2",
    )
    assert check(place.path("x.scp")) == [
        ("unreadable", "junk"),
        ("unreadable", "gone"),
        ("not-finite", "nan"),
        ("unreadable", "bare"),
        ("unreadable", "far"),
        ("odd-key", "c\xa0d"),
        ("stale-offset", "c\xa0d"),
        ("duplicate", "a"),
        ("dimension", "wide"),
    ]
    assert check.report["tables"] == [{"name": place.path("x.scp"), "kind": "float_matrix", "entries": 10}]
    for words in ("line 4, key 'nan': NaN or infinity in 2", "x.scp, line 3. Remove", "4 columns, against 3"):
        assert words in check.text


@both
def test_damage_in_one_archive_does_not_hide_the_next(place, check):
    write_table("x.1.ark", matrices(3))
    Path("x.1.ark").write_bytes(Path("x.1.ark").read_bytes()[:-1])
    write_table("x.2.ark", {"utt00000": np.full((1, 4), np.inf, np.float32)})
    found = check(place.path("x.*.ark"))
    assert found == [("unreadable", "utt00002"), ("not-finite", "utt00000"), ("duplicate", "utt00000")]
    assert check(place.path("gone.ark")) == [("unreadable", None)]


@both
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("damaged-ark/stale.scp", [("stale-offset", key) for key in "abc"]),
        ("damaged-ark/m.ark", []),
        ("order-duplicates/dup.ark", [("duplicate", "a")]),
        ("keys/utf8.ark", []),
        ("keys/latin1.ark", []),
        ("keys/wide_space.scp", [("odd-key", "a\u3000b")]),
        ("empty/compressed.scp", []),
        ("empty/text.ark", []),
        ("wav-damaged/cut.scp", [("unreadable", "u")]),
    ],
)
def test_cases(place, check, name, expected):
    shutil.copytree((CASES / name).parent, place.folder, dirs_exist_ok=True)
    assert check(place.path(Path(name).name)) == expected


@both
def test_renamed_keys_and_subsegments_are_no_fault(place, check):
    write_table("x.ark", dict.fromkeys(["a", "b"], np.ones((2, 4), np.float32)))
    write_table("noisy.ark", {"a": np.ones((2, 4), np.float32)})
    write("renamed.scp", "p x.ark:2", "q x.ark:51")
    write("mixed.scp", "a x.ark:2", "rev1-a x.ark:2", "a_noise noisy.ark:2", "part x.ark:2[0:0]")
    write("swapped.scp", "a x.ark:51[0:0]", "b x.ark:2[0:0]")
    assert check(place.path("renamed.scp")) == check(place.path("mixed.scp")) == []
    assert check(place.path("swapped.scp")) == [("stale-offset", "a"), ("stale-offset", "b")]


def test_a_key_is_told_from_the_bytes_before_it(check):
    ends_in_1 = np.frombuffer(b"1111", np.float32).reshape(1, 1)
    lines = write_table("x.ark", dict.fromkeys(["0", "1", "11", "sp-1"], ends_in_1))
    Path("backwards.scp").write_text("".join(lines[::-1]))
    assert check("backwards.scp") == []
    Path("x.scp").write_text(lines[3].replace("sp-1", "1") + lines[1].replace("1", "sp-1", 1))
    assert check("x.scp") == [("stale-offset", "1"), ("stale-offset", "sp-1")]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("double_vector", [1, np.nan]),
        ("float", np.inf),
        ("float_pair_vector", [(1, np.nan)]),
        ("posterior", [[(-1, 0.5)], [(-1, 0.5), (2, np.nan)]]),
        ("gauss_post", [[(-1, np.float32([1, np.inf]))], []]),
        ("htk_matrix", (np.float32([[1, np.nan]]), kio.HtkHeader(1, 100_000, 8, 9))),
    ],
)
def test_nan_in_any_kind(check, kind, value):
    with kio.create("x.ark", kind) as writer:
        writer["u"] = value
    assert check("x.ark", "--kind", kind) == [("not-finite", "u")] and "in 1 of" in check.text


def test_nan_in_compressed_matrices_and_audio(check):
    Path("x.ark").write_bytes(b"u \0BCM3 " + struct.pack("<ffii", 0, np.inf, 1, 2) + b"\1\2")
    soundfile.write("u.wav", np.array([0, np.nan]), 8000, "FLOAT")
    write("wav.scp", "u u.wav")
    assert check("x.ark", "--kind", "matrix_shape") == check("wav.scp") == [("not-finite", "u")]


def test_embeddings_have_one_length_and_vad_has_many(check):
    for name, lengths in {"xvector": (4, 5, 4), "vad": (4, 5, 4), "weights": (4, 5, 6)}.items():
        write(f"{name}.ark", *(f"u{i}  [ {'1 ' * length}]" for i, length in enumerate(lengths)))
    assert (check("xvector.ark"), check("vad.ark"), check("weights.ark")) == ([("dimension", "u1")], [], [])


def test_a_refusal_names_the_flag_that_mends_it(serve, check, tmp_path):
    Path("root/data").mkdir(parents=True)
    soundfile.write("far.wav", RAMP, 8000)
    write("root/data/wav.scp", f"far {tmp_path}/far.wav", f"piped head -c 99999 {tmp_path}/far.wav |")
    write("text", "far a", "piped b")
    Path("root/data/text").symlink_to(tmp_path / "text")
    assert check(f"{serve('root').url}/data") == [("refused", "far"), ("refused", "piped"), ("refused", None)]
    assert "--also" in check.text and "--allow-command head" in check.text
    assert check(f"{serve('root', '--also', tmp_path, '--allow-command', 'head').url}/data") == []


@pytest.fixture
def data_dir(place):
    """A sound one, in the working directory."""
    write_table("feats.ark", dict.fromkeys(["a1", "a2", "b1"], np.ones((5, 4), np.float32)), "feats.scp")
    write_table("cmvn.ark", dict.fromkeys("ab", np.ones((2, 5), np.float32)), "cmvn.scp")
    with kio.create("ark,scp:vad.ark,vad.scp") as writer:
        for key in ("a1", "a2", "b1"):
            writer[key] = np.ones(5, np.float32)
    soundfile.write("r.wav", RAMP, 8000)
    write("wav.scp", "ra r.wav", "rb r.wav")
    write("segments", "a1 ra 0 1", "a2 ra 1 -1", "b1 rb 0.5 2.2 0")
    write("text", "a1 one", "a2 two words", "b1")
    write("utt2spk", "a1 a", "a2 a", "b1 b")
    write("spk2utt", "a a1 a2", "b b1")
    write("utt2num_frames", "a1 5", "a2 5", "b1 5")
    write("utt2dur", "a1 1.01", "a2 1", "b1 1.7")
    write("reco2dur", "ra 2", "rb 2.00")
    write("utt2spk.bak", "old a")
    return place.path(".")


@both
@pytest.mark.parametrize(
    ("name", "old", "new", "expected", "words"),
    [
        ("text", "one", "1", [], ""),
        ("utt2num_frames", "a2 5", "a2 6", [("mismatch", "a2")], "says 6 frames, but the features have 5"),
        ("utt2num_frames", "5\na2 5", "x\na2 4", [("malformed", "a1"), ("mismatch", "a2")], "a number"),
        ("text", "a1 one\n", "", [("missing", "a1")], "utt2spk but not in text"),
        (
            "text",
            "a1 ",
            "a1\xa0",
            [("odd-key", "a1\xa0one"), ("missing", "a1"), ("missing", "a1\xa0one")],
            r"\xa0",
        ),
        ("text", "b1", "b1\na1 again", [("duplicate", "a1")], "text, byte 3"),
        ("text", "a2", "a\0", [("unreadable", None)], "text, byte 7"),
        ("wav.scp", "rb", "rc", [("missing", "rb"), ("missing", "rc")], "reco2dur but not in wav.scp"),
        ("cmvn.scp", "b ", "c ", [("missing", "b"), ("missing", "c")], "spk2utt but not in cmvn.scp"),
        ("cmvn.scp", "\n", "[:,0:2]\n", [("mismatch", "a"), ("mismatch", "b")], "are for 2 columns"),
        ("vad.scp", ":3\n", ":3[0:3]\n", [("mismatch", "a1")], "it has 4 items"),
        (
            "utt2dur",
            "1.01\na2 1",
            "3\na2 1,0",
            [("mismatch", "a1"), ("malformed", "a2")],
            "segments gives 1 s",
        ),
        ("reco2dur", "2.00", "2.2", [("mismatch", "rb")], "says 2.2 s, but wav.scp gives 2 s"),
        ("segments", "0.5 2.2", "1.5 3.2", [("mismatch", "b1")], "after the recording, which is 2 s long"),
        ("segments", "0 1", "1 0", [("malformed", "a1")], "RECORDING START END"),
        ("utt2spk", "a2 a", "a2 b", [("mismatch", "a")], "does not give 'a2' this speaker"),
        ("utt2spk", "a2 a", "a2 a b", [("malformed", "a2")], "one speaker"),
        ("spk2utt", " a2", "", [("mismatch", "a2")], "under no speaker"),
    ],
)
def test_a_data_dir(data_dir, check, name, old, new, expected, words):
    replace(name, old, new)
    assert check(data_dir) == expected and words in check.text


@both
def test_a_data_dir_with_little_in_it(place, check):
    soundfile.write("r.wav", RAMP, 8000)
    soundfile.write("fast.wav", RAMP, 16_000)
    write("wav.scp", "a r.wav", "b fast.wav", "c r.wav")
    write("text", "a one", "b two")
    assert check(place.path(".")) == [("dimension", "b"), ("missing", "c")]
    write("utt2dur", "a 2", "b 2", "c 2")
    assert ("mismatch", "b") in check(place.path("."))
    write("text")
    Path("utt2dur").unlink()
    write("feats.scp")
    assert [key for _, key in check(place.path("."))] == ["b", "a", "b", "c"]


@both
def test_the_sums_of_a_data_dir(data_dir, check, tmp_path_factory):
    sums = str(tmp_path_factory.mktemp("sums") / "sums.gz")
    Path(sums).write_bytes(gzip.compress(b"kio-sums 1\n"))
    assert check(data_dir, "--write-sums", sums) == check(".", "--sums", sums) == []
    flip("r.wav", 1000)
    replace("text", "two", "too")
    Path("spk2utt").unlink()
    assert check(data_dir, "--sums", sums) == [("checksum", key) for key in ("ra", "rb", "a2", None)]
    with pytest.raises(kio.UsageError, match="of a data dir, not of one table"):
        check("feats.scp", "--sums", sums)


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


@pytest.mark.parametrize("name", ["x.*.ark", "x.*.scp", "x.*.gz"])
def test_an_inspection_goes_on_from_any_cursor(name):
    for job in (1, 2):
        write_table(f"x.{job}.ark", matrices(600, prefix=f"job{job}-"), f"x.{job}.scp")
        Path(f"x.{job}.ark").write_bytes(cut := Path(f"x.{job}.ark").read_bytes()[:-1])
        Path(f"x.{job}.gz").write_bytes(gzip.compress(cut))
    site = ServedSite(".")
    table = Shelf(site.limits).table(site, TableRef("scp" if "scp" in name else "ark", name, "", True))

    def flat(stages):
        return [entry._replace(error=str(entry.error)) for findings in stages for entry in findings.entries]

    stages = list(table.inspect(True))
    assert len(flat(stages)) == 1200 and len(stages) >= 6
    for done, findings in enumerate(stages, 1):
        assert flat(table.inspect(True, findings.cursor)) == flat(stages[done:])


@pytest.mark.parametrize("place", ["remote"], indirect=True)
def test_no_value_crosses_the_wire_and_a_broken_stream_is_resumed(place, monkeypatch):
    table = matrices(700, rows=200)
    write_table("x.ark", table)
    call, sizes = Channel.call, []

    def breaking(*arguments):
        for answer in call(*arguments):
            sizes.append(len(answer))
            yield answer
            if len(sizes) == 1:
                raise Lost("cut")

    monkeypatch.setattr(Channel, "call", breaking)
    [(backend, ref)] = route_tables(place.path("x.ark"), "", None)
    found = [
        (entry.key, entry.sha256) for findings in backend.inspect(ref, True) for entry in findings.entries
    ]
    stored = {key.encode(): matrix_header(*value.shape) + value.tobytes() for key, value in table.items()}
    assert found == [(key, hashlib.sha256(key + b" " + data).digest()) for key, data in stored.items()]
    assert len(sizes) > 1 and sum(sizes) < 100 * len(table)


@both
def test_a_kind_that_the_bytes_do_not_say(place, check):
    with kio.create("ark,scp:ali.ark,ali.scp", "int32_vector") as writer:
        writer["u"] = [1, 2]
    Path("sums").write_text("kio-sums old")
    for name in ("ali.ark", "ali.scp"):
        with pytest.raises(kio.UsageError, match="--kind"):
            check(place.path(name), "--write-sums", "sums")
        assert check(place.path(name), "--kind", "int32_vector") == []
    assert Path("sums").read_text() == "kio-sums old"
    write("text", "u word")
    done = run_kio("verify", place.path("."))
    assert (done.returncode, done.stdout) == (0, b"no problems in 1 entry of text\n")
    assert b"ali.scp is not checked" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ("x.ark --sums x.scp", kio.DataError, "no file of sums"),
        ("x.ark --sums future", kio.DataError, "version 2"),
        ("x.ark --sums cut", kio.DataError, "cut, line 4"),
        ("x.ark --sums cut --write-sums ./cut", kio.UsageError, "another file"),
        ("x.ark --write-sums x.ark", kio.UsageError, "would be overwritten"),
        ("x.ark --write-sums no/such", kio.MissingFileError, "no/such"),
        (". --kind wave", kio.UsageError, "one table"),
        ("future", kio.UsageError, "put ark: or scp:"),
        ("empty", kio.MissingFileError, "no data dir"),
    ],
)
def test_wrong_arguments(check, arguments, error, words):
    write_table("x.ark", matrices(1), "x.scp")
    write("future", "kio-sums 2")
    Path("cut").write_text("kio-sums 1\ntable -\nkind wave\n" + "0" * 64 + "  utt0")
    Path("empty").mkdir()
    with pytest.raises(error, match=words):
        check(*arguments.split())
