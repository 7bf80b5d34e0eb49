"""Slips of the hand that could pass for success, or end in a puzzling message."""

import io
import os
from pathlib import Path

import pytest

import kio_client as kio


@pytest.mark.parametrize(
    ("text", "kind", "part"),
    [
        ("1 5 5\n2 6 6\n", "int32_vector", ""),
        ("u1 hi\nu2 there\n", "token_vector", ""),
        (" [ 1 2 ]\n [ 3 4 ]\n", None, ""),
        (" [ 1 2 ]\n [ 3 4 ]\n", "float_matrix", "[0:0]"),
    ],
)
def test_the_first_line_of_a_text_is_not_taken_for_all_of_it(place, text, kind, part):
    Path("x.txt").write_text(text)
    Path("x.scp").write_text(f"a x.txt{part}\n")
    with pytest.raises(kio.DataError, match="more text follows the object"):
        place.load(place.path("x.txt" + part), kind)
    with pytest.raises(kio.DataError, match="more text follows the object"):
        list(place.read(place.path("x.scp"), kind))


def test_blank_lines_may_follow_a_text_object_and_anything_a_binary_one(place):
    Path("x.txt").write_text("1 2\r\n\r\n \n")
    assert place.load(place.path("x.txt"), "int32_vector").tolist() == [1, 2]
    kio.save("x.vec", [1, 2])
    Path("x.vec").write_bytes(Path("x.vec").read_bytes() * 2)
    assert place.load(place.path("x.vec"), "int32_vector").tolist() == [1, 2]


def test_a_script_read_as_an_archive(place):
    Path("x.scp").write_text("a x.ark:2\n")
    with pytest.raises(kio.DataError, match="read it with scp:"):
        list(place.read(f"ark:{place.path('x.scp')}", "float_matrix"))


@pytest.mark.parametrize(
    "form", ["{scp}", "ark:{ark},{scp}", "ark,t:{ark},{scp}", "ark,scp:{scp},{ark}", "ark,scp:{ark}, {scp}"]
)
def test_a_misspelt_pair_writes_nothing(place, form):
    Path("x.scp").write_text("a precious.wav\n")
    with pytest.raises(kio.UsageError, match="ark,scp:ARK,SCP"):
        place.create(form.format(ark=place.path("x.ark"), scp=place.path("x.scp")), "int32")
    assert os.listdir() == ["x.scp"]


def test_a_target_stays_where_it_was_named(place, tmp_path_factory, monkeypatch):
    with place.create(place.path("x.ark")) as writer:
        monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
        writer["a"] = "b"
    assert (place.folder / "x.ark").read_text() == "a b\n"


@pytest.mark.parametrize(
    ("spec", "arguments", "message"),
    [
        (Path("kio://data1") / "feats.scp", {}, "keep a URL as a str"),
        (io.BytesIO(b"a [ 1 ]"), {}, "but got BytesIO"),
        ({"feats": "x.scp"}, {}, "but got dict"),
        ("x.ark", {"kind": ["wave"]}, "unknown kind"),
        ("x.ark", {"options": {"token": "t"}}, "must be a kio.Options"),
    ],
)
def test_arguments_of_the_wrong_type(spec, arguments, message):
    with pytest.raises(kio.UsageError, match=message):
        kio.read(spec, **arguments)


def test_shapes_do_not_choose_between_two_entries_of_one_key(place):
    Path("x.ark").write_text("b 1\na 1 2\na 3\n")
    with pytest.raises(kio.DataError, match="'a' is there twice"):
        place.open(place.path("x.ark"), "int32_vector").shapes()
