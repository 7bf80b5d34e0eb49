"""`kio copy`."""

from __future__ import annotations

from contextlib import ExitStack, closing

import click
import numpy as np

from kio_client.core.backend import Batches, Sink
from kio_client.core.batch import Batch, Encoding, Packed
from kio_client.core.keys import quoted
from kio_client.core.kinds import kind_named
from kio_client.core.specifiers import parse_write
from kio_client.tables.reading import log_skipped
from kio_client.tables.routing import route_tables, route_target
from kio_client.values.audio import decoded_batches
from kio_client.values.packing import converted
from kio_client.values.types import CompressionMethod
from kio_client.values.unpacking import unpack
from kio_server.cli import terminal
from kio_server.engine import codecs

_METHODS = {
    "auto": CompressionMethod.kAutomaticMethod,
    "speech-feature": CompressionMethod.kSpeechFeature,
    "two-byte": CompressionMethod.kTwoByteAuto,
    "int16": CompressionMethod.kTwoByteSignedInteger,
    "one-byte": CompressionMethod.kOneByteAuto,
    "uint8": CompressionMethod.kOneByteUnsignedInteger,
    "zero-one": CompressionMethod.kOneByteZeroOne,
}
_SPELLINGS = _METHODS | {str(each.value): each for each in CompressionMethod} | CompressionMethod.__members__


@click.command()
@click.argument("rspecifier", metavar="RSPEC")
@click.argument("wspecifier", metavar="WSPEC")
@terminal.kind_option
@click.option(
    "--compress",
    type=click.Choice([*_SPELLINGS, "none"]),
    metavar="METHOD",
    help=f"Compress matrices: Kaldi's method 1 to 7, or {', '.join(_METHODS)}. `none` expands them.",
)
@click.option("--keep-audio", is_flag=True, help="Keep FLAC, MP3, Ogg and AUDIO entries as they are.")
def copy(rspecifier: str, wspecifier: str, kind: str | None, compress: str | None, keep_audio: bool) -> None:
    """Copy a table, between paths, URLs, pipes and the standard streams.

    Entries that need no conversion are copied as stored. If the copy fails, an old target stays as it was.
    """
    spec = parse_write(wspecifier)
    claim = route_target(spec, None)
    sink: Sink | None = None
    warned = False
    terminal.exit_on_sigterm()
    with ExitStack() as stack:
        bar = stack.enter_context(terminal.progress("copying"))
        for batch in stack.enter_context(closing(_batches(rspecifier, kind or "", keep_audio))):
            log_skipped(batch)
            if not batch.keys:
                continue
            if sink is None:  # only now is the kind known
                sink = claim(batch.kind)
                stack.callback(sink.abort)
            sink.write(_prepared(batch, bool(kind), compress))
            warned = warned or _warn_of_rounding(batch)
            if spec.flush:
                sink.flush()
            bar.update(len(batch))
        (sink or claim(kind or "float_matrix")).commit()


def _batches(rspecifier: str, kind: str, keep_audio: bool) -> Batches:
    """The table's entries. Compressed audio is decoded even if it is kept, so that no damage is copied."""
    [(backend, table)] = route_tables(rspecifier, kind, None)
    decode = _checked if keep_audio else codecs.decoded_in_full
    warned = keep_audio
    with closing(backend.read(table)) as batches:
        for batch in batches:
            if not warned and Encoding.AUDIO_FILE in batch.encodings:
                key = batch.keys[batch.encodings.index(Encoding.AUDIO_FILE)]
                terminal.complain(
                    f"audio is converted to Kaldi's 16-bit WAV, first in {quoted(key)}. kaldiio reads that "
                    "32,768 times larger than its own AUDIO entries. To keep it as stored, pass --keep-audio"
                )
                warned = True
            yield from decoded_batches(batch, table.permissive, decode)


def _checked(value: Packed) -> Packed:
    codecs.decoded_in_full(value)
    return value


def _warn_of_rounding(batch: Batch) -> bool:
    """Whether the batch has audio that 16 bits cannot hold."""
    if Encoding.AUDIO_FLOAT32 not in batch.encodings:
        return False
    for key, wave in zip(batch.keys, unpack(batch, cast=False), strict=True):
        samples = wave.data.numpy()
        if (samples != np.trunc(samples.clip(-32768, 32767))).any():
            terminal.complain(
                "waves are written as 16-bit, so samples are cut to whole numbers and clipped, "
                f"first in {quoted(key)}"
            )
            return True
    return False


def _prepared(batch: Batch, cast: bool, compress: str | None) -> Batch:
    kind = kind_named(batch.kind)
    if compress and compress != "none":
        return converted(batch, kind, _SPELLINGS[compress])
    batch = converted(batch, kind) if cast else batch
    return batch.mapped(codecs.plain) if compress and Encoding.CM in kind.encodings else batch
