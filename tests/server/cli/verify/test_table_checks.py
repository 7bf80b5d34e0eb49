"""`kio verify` of one table, on paths and through a server."""

import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile

import kio_client as kio
from tests.support.archives import matrices, write_table
from tests.support.servers import run_kio
from tests.support.verifying import RAMP, both, write
from tests.support.windows import CASES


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
