"""Reading a single object by its rxfilename."""

from __future__ import annotations

import re

from kio_client.core.backend import Detail
from kio_client.core.batch import BATCH_BYTES, Batch, Encoding
from kio_client.core.errors import DataError, KioError, UsageError, located
from kio_client.values.audio import placed
from kio_server.engine import codecs
from kio_server.engine.readers.objects import Cut, Decoder
from kio_server.engine.readers.windows import HEADER_BYTES, Windows
from kio_server.engine.storage.filenames import parse_input, split_range
from kio_server.engine.storage.pipe_cache import Buffered
from kio_server.engine.storage.sites.base import Site

_ARCHIVE = re.compile(rb"[!-Z\\-~\x80-\xff]+ (\0B| ?\[\s|RIFF)")


def load(site: Site, rxfilename: str, kind: str, detail: Detail = Detail.VALUES) -> Batch:
    decoder = Decoder(kind, detail)
    name, range_text = split_range(rxfilename)
    filename = parse_input(name)
    opened = site.open(filename)
    windows = Windows(opened.seekable() or Buffered(opened, site.limits), site.limits)
    offset = filename.offset
    place = f"{windows.name}, byte {offset or 0}"
    try:
        cut = Cut(None if range_text is None else codecs.Range.parse(range_text))
        value, _ = decoder.read(windows, offset, cut, BATCH_BYTES if offset is None else 16 * HEADER_BYTES)
    except KioError as error:
        if (
            offset is None
            and isinstance(error, DataError | UsageError)
            and _ARCHIVE.match(windows.held(0).view)
        ):
            raise DataError(
                f"{name} is a table, not a single object. Read it with `read` or `open`"
            ) from None
        raise located(error, place) from None
    batch = Batch(decoder.kind)
    batch.append(b"", placed(value, place) if value.encoding == Encoding.AUDIO_FILE else value)
    return batch
