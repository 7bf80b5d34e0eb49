import struct
from functools import partial

import kaldi_native_io
import numpy as np
import pytest

from kio_client.core.batch import Encoding
from kio_client.core.errors import BadValueError, DataError
from kio_client.kernels import compress, expand
from tests.support.rounding import assert_compressed_alike, assert_expanded_alike
from tests.support.windows import entries

METHODS = range(1, 8)
# Each side of every tile, strip, band and threshold in the C.
SHAPES = [(rows, 9) for rows in (1, 2, 3, 4, 5, 8, 9, 31, 32, 33, 64, 65, 257)] + [
    (40, cols) for cols in (1, 7, 8, 16, 17, 80, 256, 259)
]


def matrices():
    random = np.random.default_rng(1)
    for shape in SHAPES:
        normal = random.normal(size=shape)
        yield normal * 4 + 10
        yield normal * 10.0 ** random.integers(-6, 6, shape[1])
        yield np.round(normal)
        yield normal * 1e-3 + 1000  # anchors that fall together
        yield random.random(shape)
        yield normal * 20000
        yield normal * 1e-41
        yield np.sort(normal, axis=0) * 1e37
    for value in (0.0, -0.0, 5.0, -1e30):
        yield np.full((12, 3), value)
    yield np.array([[1, 0.0, -0.0]])
    yield np.array([[1, -0.0, 0.0]])
    yield random.normal(size=(70_000, 1))  # more rows than a 16-bit count holds


MATRICES = [matrix.astype(np.float32) for matrix in matrices()]


def expanded(encoding, data, shape):
    """Expands between two guard rows."""
    padded = np.full((shape[0] + 2, shape[1]), 7, np.float32)
    expand(encoding, data, padded[1:-1])
    assert (padded[[0, -1]] == 7).all()
    return padded[1:-1]


@pytest.mark.parametrize("method", METHODS)
def test_both_directions_have_the_librarys_bits(implementation, method, tmp_path):
    path = tmp_path / "compressed.ark"
    with kaldi_native_io.CompressedMatrixWriter(f"ark:{path}") as writer:
        for number, matrix in enumerate(MATRICES):
            writer.write(f"k{number}", matrix, kaldi_native_io.CompressionMethod(method))
    with kaldi_native_io.SequentialFloatMatrixReader(f"ark:{path}") as reader:
        decoded = [matrix.copy() for _, matrix in reader]
    stored = entries("float_matrix", path.read_bytes()).values()
    for matrix, (encoding, _, _, data), values in zip(MATRICES, stored, decoded, strict=True):
        our_encoding, our_data = compress(matrix, method)
        assert our_encoding == encoding
        assert_compressed_alike(our_data, data, partial(expanded, encoding, shape=matrix.shape))
        assert_expanded_alike(expanded(encoding, data, matrix.shape), values)


@pytest.mark.parametrize("encoding", [Encoding.CM, Encoding.CM2, Encoding.CM3])
@pytest.mark.parametrize("cols", [12, 24])  # The first is too narrow for AVX-512, so AVX2 takes it.
def test_any_header_and_every_code_expand_as_in_the_twin(twin, encoding, cols):
    random, rows = np.random.default_rng(2), 256
    codes = np.tile(np.arange(256, dtype=np.uint8), cols).tobytes()
    scales = [random.bytes(8) for _ in range(150)]
    scales += [struct.pack("<ff", *random.normal(size=2) * 10.0**power) for power in range(-45, 38)]
    scales += [struct.pack("<ff", lo, span) for lo in (0, np.inf, np.nan) for span in (0, -np.inf, -np.nan)]
    for scale in scales:
        before = {Encoding.CM: 8 * cols, Encoding.CM2: rows * cols, Encoding.CM3: 0}[encoding]
        data = scale + struct.pack("<ii", rows, cols) + random.bytes(before) + codes
        arguments = encoding, data, (rows, cols)
        assert expanded(*arguments).tobytes() == twin(expanded, *arguments).tobytes()


@pytest.mark.parametrize("rows", [31, 32, 63, 64, 65, 200])
@pytest.mark.parametrize("cols", [7, 8, 15, 16, 17, 129, 300])
def test_shapes_at_the_edges_of_each_decoders_tiles_expand_as_in_the_twin(twin, rows, cols):
    data = struct.pack("<ffii", -3, 20, rows, cols) + np.random.default_rng(3).bytes(cols * (8 + rows))
    arguments = Encoding.CM, data, (rows, cols)
    assert expanded(*arguments).tobytes() == twin(expanded, *arguments).tobytes()


def test_the_matrix_may_lie_at_any_address(implementation):
    matrix = MATRICES[80]
    shifted = np.frombuffer(b"x" + matrix.tobytes(), np.float32, offset=1).reshape(matrix.shape)
    assert [compress(shifted, method) for method in METHODS] == [
        compress(matrix, method) for method in METHODS
    ]


@pytest.mark.parametrize("method", [2, 3, 5])
def test_sizes_that_disagree_are_refused(implementation, method):
    encoding, data = compress(np.ones((6, 6), np.float32), method)
    for wrong in (b"", data[:15], data[:-1], data + b"\0"):
        with pytest.raises(DataError, match=f"takes {len(data)} bytes, but has {len(wrong)}"):
            expanded(encoding, wrong, (6, 6))
    with pytest.raises(DataError, match="says -6 x -6"):
        expanded(encoding, data[:8] + struct.pack("<ii", -6, -6) + data[16:], (6, 6))
    with pytest.raises(DataError, match="5 x 6"):
        expanded(encoding, data, (5, 6))
    with pytest.raises(DataError, match="encoding 1"):
        expanded(Encoding.FLOAT32, data, (6, 6))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_refused(implementation, method, value):
    matrix = np.ones((20, 5), np.float32)
    matrix[17, 3] = value
    with pytest.raises(BadValueError, match=r"row 17, column 3"):
        compress(matrix, method)


@pytest.mark.parametrize("values", [[-3e38, 3e38], [3e38, 3e38]])
def test_a_span_that_overflows_is_refused(implementation, values):
    with pytest.raises(BadValueError, match="span overflows"):
        compress(np.array([values], np.float32), 1)


def test_an_unknown_method_is_refused():
    with pytest.raises(BadValueError, match="no compression method 8"):
        compress(MATRICES[0], 8)
