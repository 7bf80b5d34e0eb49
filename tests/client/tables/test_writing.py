"""`create` and `save`: what is published, and when."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kio_client as kio
from tests.support.children import exit_status, fork
from tests.support.values import exact

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)

blocking = pytest.mark.parametrize("place", ["local", "remote"], indirect=True)
both_writers = pytest.mark.parametrize("make", [lambda spec: kio.create(spec, "int32"), kio.Int32Writer])


def stored(kind="int32"):
    return dict(kio.read("x.ark", kind))


@pytest.fixture
def spec(place):
    """Of a table that already holds one entry."""
    Path("x.ark").write_text("old 0\n")
    return f"ark:{place.path('x.ark')}"


def test_only_flush_and_close_publish(place, spec):
    writer = place.create(spec, "int32")
    writer["a"] = 1
    assert stored() == {"old": 0}
    writer.flush()
    writer.write("b", 2)
    assert stored() == {"a": 1}
    writer.close()
    writer.close()
    assert stored() == {"a": 1, "b": 2}
    with pytest.raises(kio.UsageError, match="closed"):
        writer["c"] = 3


def test_the_f_option_publishes_each_entry(place):
    with place.create(f"ark,f:{place.path('x.ark')}", "int32") as writer:
        writer["a"] = 1
        assert stored() == {"a": 1}


def test_an_exception_keeps_the_old_table_and_frees_the_target(place, spec):
    with pytest.raises(ZeroDivisionError), place.create(spec, "blob") as writer:
        writer["large"] = bytes(2 << 20)
        raise ZeroDivisionError
    assert stored() == {"old": 0}
    with place.create(spec, "int32") as writer:
        writer["new"] = 1
    assert stored() == {"new": 1}


@blocking
@both_writers
@pytest.mark.parametrize(
    ("ending", "closed", "warned"),
    [(SystemExit, False, 1), (GeneratorExit, False, 1), (SystemExit, True, 0), (ValueError, False, 0)],
)
def test_an_exit_with_no_traceback_says_what_it_drops(place, spec, make, ending, closed, warned, recwarn):
    with pytest.raises(ending), make(spec) as writer:
        writer["a"] = 1
        if closed:
            writer.close()
        raise ending
    assert [each.filename for each in recwarn if "left the `with`" in str(each.message)] == [
        __file__
    ] * warned
    assert stored() == ({"a": 1} if closed else {"old": 0})


def test_a_refused_entry_loses_nothing(place, spec):
    with place.create(spec, "int32") as writer:
        writer["a"] = 1
        for key, value, message in [
            ("b", 1.5, "key 'b'.*1.5"),
            ("b c", 1, "'b c'"),
            ("", 1, "''"),
            (7, 1, "7"),
        ]:
            with pytest.raises(kio.BadValueError, match=message):
                writer[key] = value
        writer["b"] = 2
    assert stored() == {"a": 1, "b": 2}


def test_one_buffer_may_be_refilled_for_every_entry_across_batches(place, spec):
    buffer = np.empty(50_000, np.float32)
    with place.create(spec, "float_vector") as writer:
        for number in range(12):
            buffer[:] = number
            writer[str(number)] = buffer
    assert [np.unique(value).tolist() for value in stored(None).values()] == [[n] for n in range(12)]


def test_the_first_stored_value_settles_the_kind(place, spec):
    with place.create(spec) as writer:
        for key, value in [("a", [[1.5]]), ("a", np.array([2**40])), ("a a", "token")]:
            with pytest.raises(kio.BadValueError):
                writer[key] = value
        writer["a"] = MATRIX
        writer["b"] = [[1.5]]
    assert exact(list(stored(None).values())) == exact([MATRIX, np.array([[1.5]], np.float32)])


def test_a_table_with_no_kind_and_no_value_is_empty(place, spec):
    place.create(spec).close()
    assert Path("x.ark").read_bytes() == b""


@pytest.mark.parametrize(
    ("options", "kind", "compression"),
    [("ark", "matrix", None), ("ark", "wave_info", None), ("ark,t", "wave", None), ("ark", "token", 2)],
)
def test_bad_arguments_raise_before_anything_is_made(place, options, kind, compression):
    with pytest.raises(kio.UsageError):
        place.create(f"{options}:{place.path('x.ark')}", kind, compression=compression)
    assert not list(place.folder.iterdir())


def test_a_second_writer_is_refused(place, spec):
    with place.create(spec, "int32") as writer:
        with pytest.raises(kio.BusyError):
            place.create(spec, "int32")
        writer["a"] = 1
    assert stored() == {"a": 1}


def test_a_writer_that_was_refused_at_its_first_value_publishes_nothing(place, spec):
    with place.create(spec, "int32") as first:
        second = place.create(spec)
        with pytest.raises(kio.BusyError):
            second["b"] = 2
        first["a"] = 1
    with pytest.raises(kio.BusyError, match="given up"):
        second.close()
    assert stored() == {"a": 1}


def test_a_failure_that_was_caught_does_not_pass_for_success():
    writer = kio.create("ark:/dev/full", "blob")
    with pytest.raises(kio.StorageError):
        writer["a"] = bytes(2 << 20)
    for call in (lambda: writer.write("b", b""), writer.flush, writer.close):
        with pytest.raises(kio.StorageError, match="given up"):
            call()
    writer.close()


def test_a_list_of_destinations_refuses_a_key_at_its_own_write(tmp_path):
    (tmp_path / "to.scp").write_text(f"a {tmp_path}/a.mat\n")
    with kio.create(f"scp,p:{tmp_path}/to.scp") as writer:
        writer["a"] = writer["unlisted"] = MATRIX
    assert exact(kio.load(tmp_path / "a.mat")) == exact(MATRIX)
    with pytest.raises(kio.KioError, match="unlisted"):
        kio.create(f"scp:{tmp_path}/to.scp").write("unlisted", MATRIX)


@blocking
def test_threads_share_a_writer(place, spec):
    with kio.create(spec) as writer, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: writer.write(str(n), np.full(2000, n)), range(400)))
    assert {key: set(value) for key, value in stored("int32_vector").items()} == {
        str(n): {n} for n in range(400)
    }


@blocking
@both_writers
def test_a_forked_child_neither_commits_nor_aborts(place, spec, make):
    def child(ending):
        with pytest.raises(kio.UsageError, match="process that opened it"):
            writer["child"] = 9
        writer.__exit__(ending, None, None)

    with make(spec) as writer:
        writer["a"] = 1
        assert [exit_status(fork(lambda e=ending: child(e))) for ending in (None, ValueError)] == [0, 0]
        assert stored() == {"old": 0}
        writer["b"] = 2
    assert stored() == {"a": 1, "b": 2}


@blocking
def test_a_collected_writer_warns_and_a_compatibility_one_commits(place, spec):
    with pytest.warns(RuntimeWarning, match="never closed"):
        kio.create(spec, "int32").write("a", 1)
        gc.collect()
    assert stored() == {"old": 0}
    kio.Int32Writer(spec).write("b", 2)
    assert stored() == {"b": 2}


@blocking
def test_the_same_at_exit(place, spec):
    program = f"""
import kio_client as kio
created, compatible = kio.create({spec!r}, "int32"), kio.Int32Writer({place.path("y.ark")!r})
created["a"] = compatible["a"] = 1
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "never closed" in done.stderr and "Traceback" not in done.stderr
    assert (stored(), dict(kio.read("y.ark", "int32"))) == ({"old": 0}, {"a": 1})


@pytest.mark.parametrize(
    ("value", "arguments", "start"),
    [
        (MATRIX, {}, b"\0BFM "),
        (MATRIX.astype(np.float64), {}, b"\0BDM "),
        (MATRIX, {"text": True}, b" [\n  0 1 2 \n"),
        (MATRIX, {"compression": kio.CompressionMethod.kOneByteUnsignedInteger}, b"\0BCM3 "),
        (kio.WaveData(8000, MATRIX), {}, b"RIFF"),
    ],
)
def test_save(place, value, arguments, start):
    place.save(place.path("object"), value, **arguments)
    with pytest.raises(kio.BadValueError):
        place.save(place.path("object"), "text", "float_matrix")
    assert Path("object").read_bytes().startswith(start)
    assert exact(place.load(place.path("object"))) == exact(value)
