"""The hot loops that a trainer runs. Each is a small piece of C, with Python that gives the same bits.

That Python is a numpy twin in the kernel's own module or, where the kernel is only a shortcut, the caller's
general code. The C raises no error about data. It declines what it cannot take, and the Python then says what
is wrong, so every message is written once. `KIO_KERNELS=numpy` turns the C off, and `portable` its AVX2
and AVX-512. Only the filterbank differs from its twin, by rounding.
"""

from kio_client.kernels.compression import compress
from kio_client.kernels.decoding import arrays, concatenated, pad_into, split
from kio_client.kernels.dispatch import IMPLEMENTATION
from kio_client.kernels.entry import SMALL_KINDS, EntryFields, pack_small_entry
from kio_client.kernels.expansion import expand
from kio_client.kernels.flac import decode_flac
from kio_client.kernels.interpolation import interpolate_rows
from kio_client.kernels.scaling import scale_columns
from kio_client.kernels.strings import KeyIndex, Strings
