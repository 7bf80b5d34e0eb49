"""Files as recipes and file servers leave them: stray CRs, moved scripts, URLs and leases."""

import fcntl
import gzip
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import kio_client as kio
from tests.support.children import eventually
from tests.support.verifying import both

WORDS = {"utt1": ["red", "fox", "ran", "off"], "utt2": ["blue", "hen"]}


def read(place, spec, kind=None):
    """Both by a walk and by lookups, which must agree."""
    container, name = spec.split(":")
    spec = f"{container}:{place.path(name)}"
    walked = {key: np.asarray(value).tolist() for key, value in place.read(spec, kind)}
    table = place.open(spec, kind)
    assert {key: np.asarray(table[key]).tolist() for key in table} == walked
    return walked


@both
@pytest.mark.parametrize(
    "text",
    [
        b"utt1 red fox\r ran off\nutt2 blue hen\n",
        b"utt1\r red fox\r ran\r off\r\r\nutt2 blue\r hen",
        b"utt1 red fox ran off\rutt2 blue hen\r",
        b"utt1 red fox ran off\rutt2 blue hen",
    ],
)
def test_a_cr_ends_a_line_only_in_text_without_lf(place, text):
    Path("text").write_bytes(text)
    Path("text.gz").write_bytes(gzip.compress(text))
    assert read(place, "ark:text", "token_vector") == read(place, "ark:text.gz", "token_vector") == WORDS


@both
@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("int32_vector", b"1 2\r 3\n", [1, 2, 3]),
        ("float_vector", b" [ 1 2\r 3 ]\n", [1, 2, 3]),
        ("float_matrix", b" [\n 1\r 2\n 3\r 4 ]\n", [[1, 2], [3, 4]]),
        ("float", b"\r 2\n", 2),
    ],
)
def test_a_stray_cr_among_numbers(place, kind, text, value):
    Path("x.ark").write_bytes(b"a " + text + b"b " + text)
    assert read(place, "ark:x.ark", kind) == {"a": value, "b": value}


@pytest.mark.parametrize("container", ["ark", "scp"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\rlast x\n"])
@pytest.mark.parametrize(("lines", "width"), [(2, 1), (2, 70_000), (3000, 500)])
def test_cr_line_ends_with_an_lf_after_them_are_refused(tmp_path, container, ending, lines, width):
    text = "\r".join(f"utt{number} {'w' * width}" for number in range(lines)) + ending
    (tmp_path / "text").write_bytes(text.encode())
    with pytest.raises(kio.DataError, match="unclear whether that CR ends a line"):
        kio.open(f"{container}:{tmp_path}/text", "token_vector")


def test_a_stray_cr_in_a_long_line(tmp_path):
    words = ["a", "b", "w" * 2_000_000]
    (tmp_path / "text").write_bytes(("utt1 " + "\r ".join(words) + "\n").encode())
    assert dict(kio.read(f"ark:{tmp_path}/text", "token_vector")) == {"utt1": words}


def test_cr_line_ends_in_more_than_one_read(tmp_path):
    lines = {f"utt{number}": ["w" * 500, str(number)] for number in range(2500)}
    (tmp_path / "text").write_text("".join(f"{key} {' '.join(words)}\r" for key, words in lines.items()))
    assert dict(kio.read(f"ark:{tmp_path}/text", "token_vector")) == lines
    assert list(kio.open(f"scp:{tmp_path}/text", "wave")) == list(lines)


@both
@pytest.mark.parametrize("text", [b"a\r x.txt\r\nb\r x.txt\n", b"a x.txt\rb x.txt\r"])
def test_crs_in_a_script(place, text):
    Path("x.txt").write_text("1 2\n")
    Path("x.scp").write_bytes(text)
    assert read(place, "scp:x.scp", "int32_vector") == {"a": [1, 2], "b": [1, 2]}


@both
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("https://example.invalid/a.wav", "this is a URL"),
        ("left.wav right.wav", "names several files"),
        ("left.wav (copy)", "no such file"),
    ],
)
def test_a_line_that_is_no_path_gets_its_cause(place, line, cause):
    Path("left.wav").touch()
    Path("right.wav").touch()
    Path("wav.scp").write_text(f"utt1 {line}\n")
    with pytest.raises(kio.MissingFileError, match=f"line 1, key 'utt1'.*{cause}"):
        read(place, "scp:wav.scp", "wave")


def test_a_script_that_a_server_wrote_opens_from_any_directory(shared_server, tmp_path, monkeypatch):
    def write(prefix, value):
        with kio.create(f"ark,scp:{prefix}moved/fbank/x.ark,{prefix}moved/fbank/x.scp", "int32") as table:
            table["a"] = value

    write(f"{shared_server.url}/", 1)
    monkeypatch.chdir(tmp_path)
    spec = f"scp:{shared_server.root}/moved/fbank/x.scp"
    assert dict(kio.read(spec, "int32")) == {"a": 1}
    assert kio.open(spec, "int32")["a"] == 1
    Path("moved/fbank").mkdir(parents=True)
    write("", 2)
    assert dict(kio.read(spec, "int32")) == {"a": 2}, "the working directory comes first, as in Kaldi"


@both
def test_a_read_waits_for_a_lease(place):
    Path("x.ark").write_text("a 7\n")
    holder = os.open("x.ark", os.O_RDWR)
    fcntl.fcntl(holder, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored, where SIGIO would end the tests
    fcntl.fcntl(holder, fcntl.F_SETLEASE, fcntl.F_WRLCK)

    def give_back_when_asked():
        try:
            eventually(lambda: fcntl.fcntl(holder, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
        finally:
            os.close(holder)

    thread = threading.Thread(target=give_back_when_asked)
    thread.start()
    assert dict(place.read(f"ark:{place.path('x.ark')}", "int32")) == {"a": 7}
    thread.join()
