"""Every kind, against kaldi_native_io and Kaldi's programs: each side reads what the other wrote."""

import os
from pathlib import Path

import kaldi_native_io as library
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import kio_client as kio
from kio_client.core.kinds import KINDS
from tests.support.rounding import LIBRARY_HAS_OUR_BITS, assert_compressed_alike
from tests.support.values import WRITABLE, exact, for_library, tables, values, with_arrays

FORMS = [(kind, mode) for kind in WRITABLE for mode in "bt" if mode == "b" or KINDS[kind].text]
if not LIBRARY_HAS_OUR_BITS:  # test_each_compression_method compares these within a tolerance
    FORMS = [form for form in FORMS if form[0] != "compressed_matrix"]

PROGRAMS = {
    "float_matrix": "copy-matrix",
    "compressed_matrix": "copy-feats",
    "float_vector": "copy-vector",
    "int32_vector": "copy-int-vector",
    "int32_vector_vector": "copy-gselect",
    "posterior": "copy-post",
    "wave": "wav-copy",
}


def examples(count):
    # Hypothesis begins with its plainest value, so 2 is the least that tests much. KIO_EFFORT multiplies it.
    return settings(
        max_examples=count * int(os.environ.get("KIO_EFFORT", "1")),
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def read_as(kind):
    return "float_matrix" if kind == "compressed_matrix" else kind


def write_with(module, kind, wspecifier, table):
    with getattr(module, f"{KINDS[kind].stem}Writer")(wspecifier) as writer:
        for key, value in table.items():
            writer[key] = for_library(value) if module is library else value


def read_with(module, kind, rspecifier, convert=lambda value: value):
    with getattr(module, f"Sequential{KINDS[read_as(kind)].stem}Reader")(rspecifier) as reader:
        return [(key, exact(convert(value))) for key, value in reader]


def look_up_with(module, kind, rspecifier, keys):
    with getattr(module, f"RandomAccess{KINDS[read_as(kind)].stem}Reader")(rspecifier) as reader:
        assert "absent-key" not in reader
        return [(key, exact(reader[key])) for key in keys if key in reader]


def check_written(kind, mode, table):
    """The library reads `ours` as it reads `theirs`, and the files are alike."""
    for container in ("ark", "scp"):
        theirs = read_with(library, kind, f"{container}:theirs.{container}")
        if (kind, mode) == ("compressed_matrix", "t"):  # Their seven digits round the decoded values.
            pairs = zip(
                library.SequentialFloatMatrixReader("scp:theirs.scp"), kio.read("ours.ark"), strict=True
            )
            assert all(np.allclose(left, right, rtol=1e-6, atol=0) for (_, left), (_, right) in pairs)
            return
        assert [key for key, _ in theirs] == list(table)
        assert read_with(library, kind, f"{container}:ours.{container}") == theirs
    assert Path("ours.ark").read_bytes() == Path("theirs.ark").read_bytes()


def link_scripts(place):
    """A server writes paths from its root, and the library reads them from the working directory."""
    if place.served and not Path(place.folder.name).exists():
        Path(place.folder.name).symlink_to(".")


@pytest.mark.parametrize(("kind", "mode"), FORMS)
@examples(2)
@given(data=st.data())
def test_read_open_and_create(place, kind, mode, data):
    table = data.draw(tables(kind, mode == "t"))
    write_with(library, kind, f"ark,scp,{mode}:theirs.ark,theirs.scp", table)
    expected = read_with(library, kind, "ark:theirs.ark", lambda value: with_arrays(kind, value))
    for container in ("ark", "scp"):
        spec = f"{container}:{place.path('theirs.' + container)}"
        assert [(key, exact(value)) for key, value in place.read(spec, read_as(kind))] == expected
        with place.open(spec, read_as(kind)) as opened:
            assert [(key, exact(opened[key])) for key in reversed(table)] == expected[::-1]

    with place.create(f"ark,scp,{mode}:{place.path('ours.ark')},{place.path('ours.scp')}", kind) as writer:
        for key, value in table.items():
            writer[key] = with_arrays(kind, value)
    link_scripts(place)
    check_written(kind, mode, table)


@pytest.mark.parametrize("place", ["local", "remote"], indirect=True)
@pytest.mark.parametrize(("kind", "mode"), FORMS)
@examples(2)
@given(data=st.data())
def test_the_compatibility_classes(place, kind, mode, data):
    table = data.draw(tables(kind, mode == "t"))
    write_with(library, kind, f"ark,scp,{mode}:theirs.ark,theirs.scp", table)
    expected = read_with(library, kind, "ark:theirs.ark")
    for container in ("ark", "scp"):
        spec = f"{container}:{place.path('theirs.' + container)}"
        assert read_with(kio, kind, spec) == expected
        assert look_up_with(kio, kind, spec, reversed(table)) == expected[::-1]

    write_with(kio, kind, f"ark,scp,{mode}:{place.path('ours.ark')},{place.path('ours.scp')}", table)
    link_scripts(place)
    check_written(kind, mode, table)


@pytest.mark.parametrize(("kind", "described"), [("matrix_shape", "float_matrix"), ("wave_info", "wave")])
@examples(2)
@given(data=st.data())
def test_kinds_that_are_only_read(place, kind, described, data):
    table = data.draw(tables(described))
    write_with(library, described, "ark,scp:theirs.ark,theirs.scp", table)
    expected = read_with(library, kind, "scp:theirs.scp")
    for spec in (f"ark:{place.path('theirs.ark')}", f"scp:{place.path('theirs.scp')}"):
        assert [(key, exact(value)) for key, value in place.read(spec, kind)] == expected
        assert read_with(kio, kind, spec) == look_up_with(kio, kind, spec, table) == expected


@pytest.mark.parametrize("method", list(kio.CompressionMethod))
@examples(8)
@given(matrix=values("compressed_matrix"))
def test_each_compression_method(tmp_path, method, matrix):
    with library.CompressedMatrixWriter(f"ark:{tmp_path}/theirs.ark") as writer:
        writer.write("a", matrix, library.CompressionMethod(method))
    with kio.CompressedMatrixWriter(f"ark:{tmp_path}/compatible.ark") as writer:
        writer["a"] = matrix, method
    with kio.create(tmp_path / "created.ark", compression=method) as writer:
        writer["a"] = matrix.astype(np.float64)
    ours, theirs = (tmp_path / "created.ark").read_bytes(), (tmp_path / "theirs.ark").read_bytes()
    assert (tmp_path / "compatible.ark").read_bytes() == ours

    def expand(archive):
        (tmp_path / "copy.ark").write_bytes(archive)
        return dict(kio.read(tmp_path / "copy.ark"))["a"]

    assert_compressed_alike(ours, theirs, expand)


@pytest.mark.parametrize(
    "kind", [kind for kind, mode in FORMS if mode == "t" and kind != "compressed_matrix"]
)
@examples(8)
@given(data=st.data())
def test_text_loses_no_digit(tmp_path, kind, data):
    table = data.draw(tables(kind))
    write_with(kio, kind, f"ark,t:{tmp_path}/x.ark", table)
    assert read_with(kio, kind, f"ark:{tmp_path}/x.ark") == [(key, exact(table[key])) for key in table]


@pytest.mark.parametrize("kind", PROGRAMS)
@examples(2)
@given(data=st.data())
def test_kaldis_programs(kaldi, tmp_path, kind, data):
    table = data.draw(tables(kind, text=True))
    modes = "bt" if KINDS[kind].text and kind != "compressed_matrix" else "b"
    for mode in modes:
        write_with(kio, kind, f"ark,scp,{mode}:{tmp_path}/{mode}.ark,{tmp_path}/{mode}.scp", table)
    expected = read_with(kio, kind, f"ark:{tmp_path}/b.ark")
    for source, target in zip(modes, reversed(modes), strict=True):
        kaldi(f"{PROGRAMS[kind]} scp:{tmp_path}/{source}.scp ark,{target}:{tmp_path}/copy.ark")
        assert read_with(kio, kind, f"ark:{tmp_path}/copy.ark") == expected
        if kind != "compressed_matrix":  # copy-feats expands it.
            assert (tmp_path / "copy.ark").read_bytes() == (tmp_path / f"{target}.ark").read_bytes()


@pytest.mark.parametrize("key", ["Іван_selі_001", "nặng", "caf\udce9"])
def test_keys_in_any_script_survive(place, key):
    ark, scp = place.path("x.ark"), place.path("x.scp")
    with place.create(f"ark,scp:{ark},{scp}", "token_vector") as writer:
        with pytest.raises(kio.BadValueError) as refused:
            writer[key] = 5
        writer[key] = [key, key]
    raw = key.encode("utf-8", "surrogateescape")
    assert Path("x.ark").read_bytes() == b"%s %s %s\n" % (raw, raw, raw)
    for spec in (f"ark:{ark}", f"scp:{scp}"):
        assert list(place.read(spec, "token_vector")) == list(kio.SequentialTokenVectorReader(spec))
        assert list(place.read(spec, "token_vector")) == [(key, [key, key])]
        assert (
            place.open(spec, "token_vector")[key] == kio.RandomAccessTokenVectorReader(spec)[raw] == [key] * 2
        )
        with pytest.raises(kio.DataError) as damaged:
            list(place.read(spec, "int32"))
        with pytest.raises(kio.MissingKeyError) as missing:
            place.open(spec, "token_vector")[key + "2"]
        assert all(repr(key)[:-1] in str(error.value) for error in (refused, damaged, missing))
