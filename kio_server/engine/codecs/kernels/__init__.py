"""The hot loops that only the engine runs. They follow the rules of `kio_client.kernels`."""

from kio_server.engine.codecs.kernels.numbers import format_numbers, parse_numbers
from kio_server.engine.codecs.kernels.scan import (
    Form,
    Scan,
    scan_archive,
    scan_audio,
    scan_objects,
    scan_shape,
)
from kio_server.engine.codecs.kernels.script import ScriptColumns, scan_script
