"""Small inputs that other readers get wrong, each with its right result. Audio has its own tests."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import kio_client as kio
from tests.support.archives import assert_same, until_error
from tests.support.windows import CASES

TEN_BY_FOUR = np.arange(40, dtype=np.float32).reshape(10, 4)


@pytest.fixture
def case(place):
    """`case("folder/name")` lays out that folder, and gives the rspecifier of the file in it."""

    def lay_out(path, options=""):
        folder, name = path.split("/", 1)
        shutil.copytree(CASES / folder, place.folder, dirs_exist_ok=True)
        return f"{'scp' if name.endswith('.scp') else 'ark'}{options}:{place.path(name)}"

    return lay_out


def test_ranges_include_both_ends(place, case):
    expected = {
        "rows": TEN_BY_FOUR[3:6],
        "rows_cols": TEN_BY_FOUR[3:6, 1:3],
        "all_rows": TEN_BY_FOUR[:, 1:3],
        "no_rows": TEN_BY_FOUR[:, 1:3],
        "over_by_2": TEN_BY_FOUR[8:],
        "compressed": dict(place.read(case("ranges/cm.ark")))["u"][3:6],
    }
    for name, matrix in expected.items():
        assert_same(place.read(spec := case(f"ranges/{name}.scp")), {"u": matrix})
        table = place.open(spec)
        assert_same([("u", table["u"])], {"u": matrix})
        assert table.shapes() == {"u": matrix.shape}
    assert np.array_equal(place.load(place.path("m.ark:2[3:5,1:2]")), expected["rows_cols"])


@pytest.mark.parametrize("name", ["over_by_11", "start_at_end", "start_far", "backwards"])
def test_a_bad_range_is_an_error(place, case, name):
    spec = case(f"ranges/{name}.scp")
    for attempt in (lambda: list(place.read(spec)), lambda: place.open(spec).shapes()):
        with pytest.raises(kio.DataError, match=rf"{name}.scp, line 1, key 'u'.*the range \["):
            attempt()


def test_compressed_matrices_are_kaldis(place, case, kaldi):
    spec = case("compressed/mixed.ark")
    kaldi("copy-feats ark:mixed.ark ark:plain.ark")
    assert b"CM" not in Path("plain.ark").read_bytes()
    assert_same(place.read(spec), dict(kio.read("plain.ark")))


def test_nan_is_not_compressed(place, case):
    ((key, matrix),) = place.read(case("compressed/nan.ark"))
    method = kio.CompressionMethod.kAutomaticMethod
    writer = place.create(place.path("out.ark"), "float_matrix", compression=method)
    with writer, pytest.raises(kio.BadValueError, match="key 'u': cannot compress nan"):
        writer[key] = matrix


@pytest.mark.parametrize(
    "name", ["compressed.ark", "compressed.scp", "text.ark", "zero_by_four.ark", "zero_by_zero.ark"]
)
def test_an_empty_matrix_and_the_key_after_it(place, case, name):
    for entries in (dict(place.read(spec := case(f"empty/{name}"))), dict(place.open(spec).items())):
        assert list(entries) == ["a", "b"]
        assert (entries["a"].ndim, entries["a"].size, entries["b"].shape[1]) == (2, 0, 2)


def test_an_empty_line_is_an_empty_vector(place, case):
    entries = dict(place.read(case("empty/ints_text.ark"), "int32_vector"))
    assert list(entries) == ["a", "b"] and entries["a"].shape == (0,) and entries["b"].size > 0


@pytest.mark.parametrize(
    ("name", "found"), [("ints.ark", "int32"), ("vector.ark", "float_vector"), ("wav.scp", "wave")]
)
def test_a_wrong_kind_is_named(place, case, name, found):
    with pytest.raises(kio.DataError, match=f"{name}.*{found}"):
        list(place.read(case(f"wrong-type/{name}"), "float_matrix"))


def test_a_single_object_is_loaded_not_read(place, case):
    spec = case("bare-matrix/cmvn.ark")
    for attempt in (lambda: list(place.read(spec)), lambda: place.open(spec)):
        with pytest.raises(kio.DataError, match=r"cmvn.ark.*single object.*`load`"):
            attempt()
    stats = place.load(place.path("cmvn.ark"))
    assert (stats.shape, stats.dtype) == ((2, 3), np.float64)


def test_a_table_is_read_not_loaded(place, case):
    case("ranges/m.ark")
    with pytest.raises(kio.DataError, match=r"m.ark is a table.*`read`"):
        place.load(place.path("m.ark"))


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("latin1.ark", ["caf\udce9", "next"]),
        ("utf8.ark", ["réunion_語", "dir/x.wav"]),
        ("wide_space.scp", ["a\u3000b"]),
    ],
)
def test_keys_are_bytes(place, case, name, keys):
    entries = dict(place.read(spec := case(f"keys/{name}")))
    assert_same(zip(keys, place.open(spec).get_many(keys), strict=True), entries)
    with place.create(place.path("copy.ark")) as writer:
        for key, value in entries.items():
            writer[key] = value
    assert_same(place.read(place.path("copy.ark")), entries)
    if name.endswith(".ark"):
        assert Path("copy.ark").read_bytes() == Path(name).read_bytes()


@pytest.mark.parametrize("name", ["blank_line", "bom", "bracket", "colon", "crlf", "space"])
def test_odd_paths_and_lines_change_nothing(place, case, name):
    entries = dict(place.read(spec := case(f"paths/{name}.scp")))
    expected = {
        key: value for key, value in kio.read("m.ark") if key == "a" or (key, name) == ("b", "blank_line")
    }
    assert_same(entries.items(), expected)
    assert_same(place.open(spec).items(), expected)


def test_a_range_after_a_path_with_brackets(place, case):
    assert_same(place.read(case("paths/bracket_range.scp")), {"a": kio.load("m.ark:2")[:1]})


def test_a_path_may_be_relative_to_its_script(place, case):
    assert_same(place.read(case("paths/sub/relative.scp")), {"a": kio.load("sub/near.ark:2")})


def test_lookups_work_in_any_order_whatever_the_options_claim(place, case):
    table = place.open(case("order-duplicates/unsorted.ark", ",s,cs,o"))
    stored = dict(kio.read("unsorted.ark"))
    for key in ("u10", "u9", "u10", "u9"):
        assert np.array_equal(table[key], stored[key])


@pytest.mark.parametrize(
    ("name", "places"), [("dup.ark", "byte 2 .*byte 23"), ("dup.scp", "line 1 .*line 2")]
)
def test_a_repeated_key_streams_but_cannot_be_looked_up(place, case, name, places):
    entries = list(place.read(spec := case(f"order-duplicates/{name}")))
    assert [key for key, _ in entries] == ["a", "a", "b"]
    table = place.open(spec)
    with pytest.raises(kio.DataError, match=f"'a' is there twice.*{places}"):
        table["a"]
    assert np.array_equal(table["b"], entries[2][1])


def test_text_numbers(place, case):
    def only(name, kind=None):
        ((_, value),) = place.read(case(f"text/{name}.ark"), kind)
        return value

    for name in ("whole", "int_first", "exp_first", "vector_whole", "vector_int_first"):
        numbers = (
            Path(CASES, "text", f"{name}.ark").read_text().translate(str.maketrans("[]", "  ")).split()[1:]
        )
        assert only(name).ravel().tobytes() == np.array(numbers, np.float32).tobytes()
    assert np.isnan(only("minus_nan")).any() and np.isnan(only("nan")).any()
    assert np.isinf(only("nan_inf")).any()
    for name in ("precise", "minus_inf_binary"):
        with place.create(f"ark,t:{place.path('trip.ark')}") as writer:
            writer["u"] = (value := only(name))
        assert_same(
            place.read(place.path("trip.ark"), "double_matrix" if value.itemsize == 8 else None), {"u": value}
        )
    with pytest.raises(kio.DataError, match=r"ragged.ark, byte 2, key 'u'.*ragged"):
        only("ragged")


@pytest.mark.parametrize("name", ["text.ark", "binary.ark", "ali.gz"])
def test_alignments(place, case, name):
    spec = case(f"alignments/{name}")
    expected = {"a": np.array([3, 3, 7], np.int32), "b": np.array([5], np.int32)}
    assert_same(place.read(spec, "int32_vector"), expected)
    assert_same(zip("ab", place.open(spec, "int32_vector").get_many(["a", "b"]), strict=True), expected)
    with pytest.raises(kio.UsageError, match=r"int32_vector.*kind="):
        list(place.read(spec))


def test_posteriors(place, case):
    assert dict(place.read(case("alignments/post.ark"), "posterior")) == {
        "a": [[(3, 0.25), (7, 0.75)], [(3, 1.0)]]
    }


@pytest.mark.parametrize(
    ("name", "whole", "message"),
    [
        ("cut_body.ark", "ab", "byte 100, key 'c': the matrix needs 47 bytes but 41 are left"),
        ("cut_key.ark", "ab", "byte 98: the file ends inside a key"),
        ("cut_vector.ark", "", "byte 2, key 'u': the vector needs 34 bytes"),
        ("cut_line.scp", "a", "line 2: the line has a key but no filename"),
        ("past_end.scp", "a", "line 2, key 'z': m.ark, byte 9999: the offset is past the end"),
        ("bad_size.ark", "", "byte 2, key 'u': the matrix needs 16,000,000,015 bytes but 31 are left"),
    ],
)
def test_damage_comes_after_the_whole_entries(place, case, name, whole, message):
    entries, error = until_error(place.read(case(f"damaged-ark/{name}")), kio.DataError)
    expected = {key: value for key, value in kio.read("m.ark") if key in whole}
    assert_same(entries, expected)
    assert f"{name}, {message}" in error

    reader = place.read(spec := case(f"damaged-ark/{name}", ",p"))
    assert_same(reader, expected)
    assert reader.skipped == 1
    table = place.open(spec)
    assert (list(table), len(table), "z" in table) == (list(whole), len(whole), False)


def test_foreign_payloads(place, case):
    assert dict(place.read(case("foreign-payload/npy.ark")))["u"].tolist() == [0, 1, 2]
    with pytest.raises(kio.DataError, match="pickles are never loaded"):
        list(place.read(case("foreign-payload/pickle.ark")))
