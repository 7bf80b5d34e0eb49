"""Any bytes give the same result from the C kernels, with and without AVX2, as from their numpy twins.

An input is a byte that picks the kernel, a byte that picks a variant, and the data. The twins' branches
guide the fuzzer; the sanitizers watch the C.
"""

import struct
import sys

import atheris
import numpy as np

with atheris.instrument_imports(include=["kio_client.kernels", "kio_server.engine.codecs.kernels"]):
    from kio_client import kernels as client_kernels
    from kio_client.core.batch import Encoding
    from kio_client.core.errors import KioError
    from kio_client.core.keys import to_text
    from kio_client.kernels import dispatch
    from kio_server.engine.codecs import kernels

NUMBERS = (np.float32, np.float64, np.int32)


def fenced(data):
    """In an allocation of exactly its size. A `bytes` has a NUL after it, which would hide an overrun."""
    return np.frombuffer(data, np.uint8).copy().data


def array_of(data, dtype):
    return np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize).copy()


def scan_archive(variant, data):
    return kernels.scan_archive(fenced(data), variant % len(kernels.Form), variant < 128)


def scan_objects(variant, data):
    starts = [0, *data[-2:], len(data), -1]
    return kernels.scan_objects(fenced(data), starts, variant % len(kernels.Form), variant < 128)


def scan_shape(variant, data):
    return kernels.scan_shape(fenced(data), len(data) - 2 + variant**3)


def scan_script(variant, data):
    columns = kernels.scan_script(fenced(data))
    index = client_kernels.KeyIndex(columns.keys)
    found = index.find([*columns.keys, data[:variant]])
    return [getattr(columns, name) for name in columns.__slots__], found, sorted(index.duplicates.items())


def parse_numbers(variant, data):
    return kernels.parse_numbers(fenced(data.strip(b" []\n")), NUMBERS[variant % 3])


def format_numbers(variant, data):
    values = array_of(data[:256], NUMBERS[variant % 3])
    text = kernels.format_numbers(values[: len(values) // 2 * 2].reshape(-1, 2) if variant & 4 else values)
    return text, kernels.parse_numbers(fenced(text), values.dtype)


def compress(variant, data):
    cols = variant // 14 + 1
    # Random bits are mostly vast or tiny floats, so half of the variants take small whole numbers.
    values = array_of(data, np.float32) if variant // 7 % 2 else array_of(data, np.int8).astype(np.float32)
    if len(values) < cols:
        return None
    matrix = values[: len(values) // cols * cols].reshape(-1, cols).copy()
    encoding, packed = client_kernels.compress(matrix, variant % 7 + 1)
    client_kernels.expand(encoding, fenced(packed), matrix)
    return encoding, packed, matrix


def expand(variant, data):
    """Any range and any codes, under a shape that fits them."""
    encoding, cols = (Encoding.CM, Encoding.CM2, Encoding.CM3)[variant % 3], variant // 3 + 1
    marks, width = 8 * cols * (encoding == Encoding.CM), 1 + (encoding == Encoding.CM2)
    rows = (len(data) - 8 - marks) // (cols * width)
    if rows < 0:
        return None
    packed = data[:8] + struct.pack("<ii", rows, cols) + data[8 : 8 + marks + rows * cols * width]
    out = np.empty((rows, cols), np.float32)
    client_kernels.expand(encoding, fenced(packed), out)
    # Which NaN comes of an operation on two is the compiler's choice.
    return np.where(np.isnan(out), np.float32("nan"), out)


def arrays(variant, data):
    """Shapes and sizes as a server may send them, whether or not they suit the bytes."""
    encoding, rows, cols, first = data[:4].ljust(4, b"\1")
    pieces = client_kernels.split(fenced(data[4:]), [first, len(data[4:]) - first + (variant >> 7)])
    made = client_kernels.arrays([encoding % 17], [rows], [cols], [fenced(pieces[0])], 1 + variant % 2)
    return pieces, [np.nan_to_num(array) for array in made]


def plain_entry(variant, data):
    """A key, and what follows it as a token, as a number of each type, and as pairs, the last maybe short."""
    key, _, rest = data.partition(b" ")
    values = [to_text(rest)]
    for dtype in (np.bool_, np.int64, *NUMBERS):
        items = array_of(rest[:40], dtype).tolist()
        pairs = [items[i : i + 2] for i in range(0, len(items), 2)]
        values += [*items[:1], pairs, list(map(tuple, pairs))]
    return [
        client_kernels.plain_entry(
            to_text(key), value, variant % 5 + 1, 1 + (variant % 5 in (0, 2) and variant > 127)
        )
        for value in values
    ]


CALLS = (
    scan_archive,
    scan_objects,
    scan_shape,
    scan_script,
    parse_numbers,
    format_numbers,
    compress,
    expand,
    arrays,
    plain_entry,
)


def comparable(result):
    if isinstance(result, np.ndarray):
        return result.dtype, result.shape, result.tobytes()
    if isinstance(result, list | tuple | client_kernels.Strings):
        return [comparable(item) for item in result]
    return bytes(result) if isinstance(result, memoryview | bytearray) else result


def outcome(engine, call, variant, data):
    dispatch.select(engine)
    try:
        return comparable(call(variant, data))
    except KioError as error:
        return type(error), str(error)


def one_input(raw):
    if len(raw) >= 2:
        call = CALLS[raw[0] % len(CALLS)]
        twin, portable, fastest = (outcome(name, call, raw[1], raw[2:]) for name in ("numpy", "portable", ""))
        assert twin == portable == fastest, (call.__name__, twin, portable, fastest)


if __name__ == "__main__":
    assert dispatch.select("") != "numpy", "the C extension did not load"
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
