"""Any bytes give the same result from the C kernels, with and without AVX, as from the Python.

That Python is a kernel's twin, the codec for a scan, and the general packer for `pack_small_entry`. An input
is a byte that picks the kernel, a byte that picks a variant, and the data. The branches of the Python guide
the fuzzer; the sanitizers watch the C.
"""

import contextlib
import struct
import sys

import atheris
import numpy as np

with atheris.instrument_imports(include=["kio_client.kernels", "kio_server.engine.codecs"]):
    from kio_client import kernels as client_kernels
    from kio_client.core.batch import Batch, Encoding
    from kio_client.core.errors import KioError
    from kio_client.core.keys import checked, to_text
    from kio_client.core.kinds import KINDS
    from kio_client.kernels import dispatch
    from kio_client.kernels.filterbank import Edges, EnergyColumn, Filterbank, MelScale
    from kio_client.values import flac, sndfile
    from kio_client.values.chunks import chunks_of
    from kio_client.values.packing import pack
    from kio_client.values.unpacking import holds_arrays
    from kio_server.engine.codecs import Incomplete, Window, codec_for, kernels, scan_wave_info, wave_layout

SCANNED = [codec_for(name) for name in KINDS if codec_for(name).form]
ARRAY_KINDS = list(filter(holds_arrays, KINDS))
NUMBERS = (np.float32, np.float64, np.int32)


def fenced(data):
    """In an allocation of exactly its size. A `bytes` has a NUL after it, which would hide an overrun."""
    return np.frombuffer(data, np.uint8).copy().data


def array_of(data, dtype):
    return np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize).copy()


def window(data, start):
    return Window(memoryview(data)[start:], len(data) - start)


def scan_archive(variant, data):
    codec, end = SCANNED[variant % 128 % len(SCANNED)], 0
    scan = kernels.scan_archive(fenced(data), codec.form, variant < 128)
    for key, start, *value in zip(*scan[1:], strict=True):
        decoded, length = codec.decode(window(data, start))
        assert (data[end:start], comparable(value)) == (key + b" ", comparable(decoded))
        end = start + length
    assert scan.length == end


def scan_objects(variant, data):
    codec, starts = SCANNED[variant % 128 % len(SCANNED)], [0, *data[-2:], len(data), -1]
    columns = kernels.scan_objects(fenced(data), starts, codec.form, variant < 128)
    for start, *value in zip(starts, *columns, strict=False):
        assert comparable(value) == comparable(codec.decode(window(data, start))[0])


def scan_shape(variant, data):
    left = len(data) - 2 + variant**3
    if shape := kernels.scan_shape(fenced(data), left):
        head = codec_for("float_matrix").measure(Window(memoryview(data), left))
        assert shape == (head.rows, head.cols) and head.length <= left


def scan_audio(variant, data):
    """The codec uses the scan if there is one, so its outcome is what is compared."""
    left, alone = len(data) + (variant // 2) ** 3, bool(variant % 2)
    window = Window(fenced(data), left, alone)
    info = scan_wave_info(window.view, left, alone)
    try:
        layout = wave_layout(window)
    except Incomplete:
        assert not info
        return None
    assert not info or (layout.length <= left and info == codec_for("wave_info").decode(window)[0])
    return layout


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


def interpolate_rows(variant, data):
    """Positions inside the matrix and far outside it."""
    cols, values = variant % 16 + 1, array_of(data, np.int8)
    matrix = values[: len(values) // cols * cols].reshape(-1, cols).astype(np.float32)
    client_kernels.interpolate_rows(matrix, values[: len(matrix)] * 1.7 ** (variant // 16 - 10))
    return matrix


def arrays(variant, data):
    """Shapes and sizes as a server may send them, whether or not they suit the bytes."""
    encoding, rows, cols, first = data[:4].ljust(4, b"\1")
    pieces = client_kernels.split(fenced(data[4:]), [first, len(data[4:]) - first + (variant >> 7)])
    made = client_kernels.arrays([encoding % 17], [rows], [cols], [fenced(pieces[0])], 1 + variant % 2)
    return pieces, [np.nan_to_num(array) for array in made]


def two_entries(kind, data):
    """Their shapes may not suit their bytes."""
    head, body = data[:7].ljust(7, b"\1"), data[7:]
    pieces = [fenced(body[: head[6]]), fenced(body[head[6] :])]
    columns = [head[0] % 10, head[1] % 10], [head[2], head[3] - 1], [head[4], head[5]]
    return Batch(kind, [b"a", b"b"], *columns, pieces)


def pad_into(variant, data):
    batch, out = two_entries("float_matrix", data), np.empty((2, variant % 16, variant // 16), np.float32)
    if client_kernels.pad_into(batch, out, 7):
        matrices = client_kernels.arrays(batch.encodings, batch.rows, batch.cols, batch.data, 2)
        for row, matrix in zip(out, matrices, strict=True):
            assert row[: len(matrix)].tobytes() == matrix.tobytes() and (row[len(matrix) :] == 7).all()


def scale_columns(variant, data):
    cols, values = variant % 32 + 1, array_of(data.ljust(64), np.int8) / 7
    matrix = values[: len(values) // cols * cols].reshape(-1, cols).astype(np.float32)
    client_kernels.scale_columns(matrix, matrix[0], matrix[-1], matrix)
    return matrix


def chunks(variant, data):
    batch = two_entries(ARRAY_KINDS[variant % 128 % len(ARRAY_KINDS)], data)
    return [(each.keys, np.nan_to_num(each.data), each.offsets) for each in chunks_of(batch, variant < 128)]


def pack_small_entry(variant, data):
    """A key, and what follows it as a token, as a number of each type, and as pairs, the last maybe short."""
    key, _, rest = data.partition(b" ")
    values = [to_text(rest)]
    for dtype in (np.bool_, np.int64, *NUMBERS):
        items = array_of(rest[:40], dtype).tolist()
        pairs = [items[i : i + 2] for i in range(0, len(items), 2)]
        values += [*items[:1], pairs, list(map(tuple, pairs))]
    kind, layout = list(client_kernels.SMALL_KINDS.items())[variant % len(client_kernels.SMALL_KINDS)]
    for value in values:
        if fields := client_kernels.pack_small_entry(to_text(key), value, layout):
            assert fields == (checked(key), *pack(KINDS[kind], value))


# The first four check themselves, and return None. If their Python raises, the outcomes differ.
def filterbank(variant, data):
    """Any framing and any size of FFT. The C rounds unlike its twin, so this compares the two itself."""
    half, length, shift, start, count, width, frames, flags = data[:8].ljust(8, b"\1")
    half, count = half + 1, count % 40 + 1
    distances = abs(np.arange(half + 1) - np.linspace(0, half, count)[:, None])
    bank = Filterbank(
        shift=shift + 1,
        start=3 * (start - 200),
        edges=Edges(variant % 3),
        dither=flags & 1,
        remove_dc=bool(flags & 2),
        preemphasis=0.97 * bool(flags & 4),
        window=np.ones(2 * half - length % (2 * half)),
        magnitude=bool(flags & 8),
        filters=np.maximum(1 - distances / (width % 8 + 1), 0),
        scale=MelScale.SHIFTED_LOG,
        floor=1e6 if flags & 8 else 1e10,  # Rounding errors lie far below it.
        dct=np.eye(width // 8, count) if flags & 16 else None,
        energy=EnergyColumn(variant // 3 % 2 + 1),
        raw_energy=bool(flags & 32),
        energy_floor=1e6,
    )
    samples = array_of(data + b"fill", np.int16)
    expected, out = (np.empty((frames % 40, bank.dim), np.float32) for _ in range(2))
    bank.compute(samples, expected, lanes=8)
    with contextlib.suppress(KioError):  # Most random floats overflow.
        bank.compute(array_of(data + b"fill", np.float32), out)
    dispatch.select("")
    bank.compute(samples, out)
    assert np.allclose(out, expected, rtol=0, atol=0.01)


def decode_flac(variant, data):
    """libFLAC accepts some files that the kernel declines, so only what the kernel takes is compared."""
    if len(data) >= flac.STREAM_INFO_END and (sound := flac.stream_info(data).sound).samples < 1 << 16:
        out = np.empty((sound.samples, sound.channels), sound.dtype)
        if client_kernels.decode_flac(fenced(data), out):
            with contextlib.suppress(KioError):
                assert np.array_equal(out, sndfile.read(memoryview(data), sound, 0, sound.samples))


CALLS = (
    scan_archive,
    scan_objects,
    scan_shape,
    pack_small_entry,
    scan_script,
    parse_numbers,
    format_numbers,
    compress,
    expand,
    interpolate_rows,
    arrays,
    filterbank,
    decode_flac,
    chunks,
    scan_audio,
    pad_into,
    scale_columns,
)


def comparable(result):
    if isinstance(result, np.ndarray):
        return result.dtype, result.shape, result.tobytes()
    if isinstance(result, list | tuple | client_kernels.Strings):
        return [comparable(item) for item in result]
    return bytes(result) if isinstance(result, memoryview | bytearray) else result


def outcome(implementation, call, variant, data):
    dispatch.select(implementation)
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
