"""The hot loops. Each is a small piece of C with a numpy twin that gives the same bits.

The C raises no error about data. It declines what it cannot take, and the twin then says what is wrong, so
every message is written once. `KIO_KERNELS=numpy` or `portable` forces the twins, or the C without AVX2.
"""

from kio_client.kernels._entry import Fields, plain_entry
from kio_client.kernels._numbers import format_numbers, parse_numbers
from kio_client.kernels._scan import WORD_BYTES, Form, Scan, scan_archive, scan_objects, scan_shape
from kio_client.kernels._script import ScriptColumns, scan_script
from kio_client.kernels.compression import compress
from kio_client.kernels.decoding import arrays, split
from kio_client.kernels.dispatch import ENGINE
from kio_client.kernels.expansion import expand
from kio_client.kernels.strings import KeyIndex, Strings

__all__ = [
    "ENGINE",
    "WORD_BYTES",
    "Fields",
    "Form",
    "KeyIndex",
    "Scan",
    "ScriptColumns",
    "Strings",
    "arrays",
    "compress",
    "expand",
    "format_numbers",
    "parse_numbers",
    "plain_entry",
    "scan_archive",
    "scan_objects",
    "scan_script",
    "scan_shape",
    "split",
]
