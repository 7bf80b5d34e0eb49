import ctypes
import random
from decimal import Decimal, localcontext

import numpy as np
import pytest

from kio_client.core.errors import DataError
from kio_server.engine.codecs.kernels import format_numbers, parse_numbers

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def from_c_library(words, dtype):
    library = ctypes.CDLL(None)
    library.strtof.restype, library.strtod.restype = ctypes.c_float, ctypes.c_double
    convert = library.strtof if dtype == np.float32 else library.strtod
    return np.array([convert(word, None) for word in words], dtype)


def samples(dtype, count):
    """Finite values: of any bits, of everyday sizes, with few digits, and around the powers of 2 and 10."""
    generator = np.random.default_rng(5)
    powers = np.concatenate([2.0 ** np.arange(-149, 127, 3), 10.0 ** np.arange(-40, 38)]).astype(dtype)
    values = np.concatenate(
        [
            np.frombuffer(generator.bytes(count * np.dtype(dtype).itemsize), dtype),
            generator.normal(size=count) * 10.0 ** generator.integers(-25, 20, count),
            generator.integers(-(10**8), 10**8, count) / 2.0 ** generator.integers(0, 12, count),
            generator.integers(0, 1000, count) / 1000,
            *(powers, np.nextafter(powers, dtype(0)), np.nextafter(powers, dtype(np.inf))),
            [0, np.finfo(dtype).smallest_subnormal],
        ],
        dtype=dtype,
    )
    return values[np.isfinite(values)]


def test_rows_end_at_line_ends_and_semicolons(implementation):
    values, counts = parse_numbers(
        memoryview(b"\n  1 +2\t-3 \r\n\n007;;4\v5\r2147483647 -2147483648"), np.int32
    )
    assert values.tolist() == [1, 2, -3, 7, 4, 5, 2**31 - 1, -(2**31)]
    assert counts.tolist() == [3, 1, 2, 2]
    assert values.dtype == np.int32 and values.flags.writeable
    assert [len(part) for part in parse_numbers(b" \n;", np.float32)] == [0, 0]


@each_float
def test_every_spelling_reads_as_in_c(implementation, dtype):
    words = (
        b"nan -NaN +inf -INF Infinity +1 .5 -.5 1. -0 1E2 1e+2 1.e-2 0e999999999999999999999 -1e-9999".split()
    )
    words += [b"0" * 5000 + b"1", b"0." + b"0" * 5000 + b"1e5001", b"1" + b"0" * 5000 + b"e-5000"]
    words += [b"18446744073709551616", b"9999999999999999999", b"3.4028235677973366e38"]
    assert parse_numbers(b" ".join(words), dtype)[0].tobytes() == from_c_library(words, dtype).tobytes()


@each_float
def test_numbers_at_and_beside_ties_round_as_in_c(implementation, dtype):
    words = []
    with localcontext() as context:
        context.prec = 2000
        for value in samples(dtype, 200):
            tie = (Decimal(float(value)) + Decimal(float(np.nextafter(value, dtype(np.inf))))) / 2
            words += [f"{tie:.{digits}e}".encode() for digits in (6, 15, 16, 18, 19)]
            words += [str(tie * (1 + nudge * Decimal("1e-800"))).encode() for nudge in (-1, 0, 1)]
    assert parse_numbers(b" ".join(words), dtype)[0].tobytes() == from_c_library(words, dtype).tobytes()


@pytest.mark.parametrize(
    ("dtype", "words", "cause"),
    [
        (
            np.float64,
            b"x - . +-1 1e 1e+ e5 1.2.3 1,5 1_0 0x10 1f in infinit nan(1) 1] 1\0 \xd9\xa1",
            "not a number",
        ),
        (
            np.float32,
            b"1e39 -3.4028235677973367e38 340282356779733661637539395458142568448",
            "range for float32",
        ),
        (np.float64, b"1e309 -1e99999999999999999999999", "out of range for float64"),
        (np.int32, b"1.0 1e3 nan - 1-", "not a whole number"),
        (np.int32, b"2147483648 -2147483649 18446744073709551617 " + b"9" * 5000, "out of range for int32"),
    ],
    ids=["syntax", "float32", "float64", "int syntax", "int32"],
)
def test_a_bad_number_is_refused_by_its_place(implementation, dtype, words, cause):
    for word in words.split():
        for after in (b"", b" 4"):
            with pytest.raises(DataError, match=f"^item 3 of the text is .*{cause}$"):
                parse_numbers(b"1\n2 " + word + after, dtype)


def test_any_text_parses_as_in_the_twin(twin):
    def outcome(text, dtype):
        try:
            return [part.tobytes() for part in parse_numbers(text, dtype)]
        except DataError as error:
            return str(error)

    generator = random.Random(6)
    pieces = [b"0", b"1", b"37", b"999999", b".", b"e", b"-", b"+", b" ", b" ", b"\n", b";", b"inf", b"NAN"]
    for _ in range(1500):
        text = b"".join(generator.choices(pieces, k=generator.randrange(7)))
        dtype = generator.choice([np.float32, np.float64, np.int32])
        assert outcome(text, dtype) == twin(outcome, text, dtype)


def test_the_layout_is_kaldis(implementation):
    assert format_numbers(np.array([0, -1, 2**31 - 1, -(2**31)], np.int32)) == b"0 -1 2147483647 -2147483648 "
    assert format_numbers(np.array([[1, -3], [2.5, 4]], np.float32).T) == b"\n  1 2.5 \n  -3 4 "
    assert format_numbers(np.array([-0.0, np.inf, -np.inf, np.nan, -np.nan])) == b"-0 inf -inf nan -nan "
    assert format_numbers(np.array([1e-5, 1e-4, 1e7, 1 / 3], np.float32)) == b"1e-05 0.0001 1e+07 0.33333334 "
    assert format_numbers(np.zeros(0)) == format_numbers(np.zeros((0, 0))) == b""


@each_float
def test_a_float_gets_the_fewest_digits_from_seven_that_read_back(implementation, dtype):
    values = samples(dtype, 1000)
    expected = np.empty(len(values), object)
    for digits in range(17, 6, -1):
        words = np.array([b"%.*g" % (digits, value) for value in values.tolist()], object)
        exact = from_c_library(words, dtype) == values
        expected[exact] = words[exact]
    assert format_numbers(values).split() == expected.tolist()
