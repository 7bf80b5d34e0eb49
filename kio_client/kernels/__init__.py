"""The hot loops. Each is a small piece of C with a numpy twin that gives the same bits.

The C raises no error about data. It declines what it cannot take, and the twin then says what is wrong, so
every message is written once. `KIO_KERNELS=numpy` or `portable` forces the twins, or the C without AVX2.
"""

from kio_client.kernels.compression import compress
from kio_client.kernels.decoding import arrays, split
from kio_client.kernels.dispatch import ENGINE
from kio_client.kernels.entry import WORD_BYTES, Fields, plain_entry
from kio_client.kernels.expansion import expand
from kio_client.kernels.strings import KeyIndex, Strings

__all__ = [
    "ENGINE",
    "WORD_BYTES",
    "Fields",
    "KeyIndex",
    "Strings",
    "arrays",
    "compress",
    "expand",
    "plain_entry",
    "split",
]
