"""`kio show`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Encoding, Packed
from kio_client.core.errors import KioError
from kio_client.core.keys import to_bytes
from kio_client.core.kinds import COMPRESSED, kind_named
from kio_client.tables.routing import open_table
from kio_client.values.unpacking import unpack_one
from kio_server.cli import terminal

_EDGE = 4
"""How many rows or items are shown at each end of a long value."""
_SHORT = 1000
_HEX_LINE = 16


@click.command()
@click.argument("rspecifier", metavar="RSPEC")
@click.argument("key")
@terminal.kind_option
@click.option("--all", "everything", is_flag=True, help="Leave out nothing of a long value.")
@click.option("--png", metavar="FILE", help="Also draw it: a spectrogram, a waveform or a curve.")
def show(rspecifier: str, key: str, kind: str | None, everything: bool, png: str | None) -> None:
    """Print one entry of a table in readable form."""
    if png and not find_spec("matplotlib"):
        raise KioError("--png needs matplotlib: pip install 'kaldi-kio[plot]'")
    [batch] = open_table(rspecifier, kind or "", None).fetch([to_bytes(key)])
    if batch.skipped:
        raise batch.skipped[0].error
    [packed] = batch.values()
    value = unpack_one(kind_named(batch.kind), packed, cast=bool(kind))
    title = f"{key}: {', '.join([batch.kind, *_facts(batch.kind, packed, value)])}"
    if png:
        from kio_server.cli import pictures

        pictures.draw(png, terminal.escaped(title), batch.kind, value)
    terminal.show(title)
    with np.printoptions(threshold=sys.maxsize if everything else _SHORT, edgeitems=_EDGE, linewidth=110):
        for line in _lines(batch.kind, value, everything):
            terminal.show(line)


def _facts(kind: str, packed: Packed, value: Any) -> Iterator[str]:
    if shape := kind_named(kind).shape(packed.rows, packed.cols):
        yield " x ".join(map(str, shape)) if len(shape) > 1 else f"length {shape[0]}"
    if packed.encoding in COMPRESSED:
        yield f"stored as {Encoding(packed.encoding).name}"
    if kind in ("wave", "wave_info"):
        yield f"{value.sample_freq:g} Hz, {value.duration:.3f} s"
    if kind == "wave_info":
        yield f"{8 * value.block_align // value.num_channels} bits"
    if kind == "htk_matrix":
        yield f"sample period {value[1].sample_period}, sample kind {value[1].sample_kind}"


def _lines(kind: str, value: Any, everything: bool) -> Iterator[str]:
    """Nothing for the kinds that are only a header."""
    if kind in ("wave", "htk_matrix") or isinstance(value, np.ndarray):
        yield from _numbers(
            value.data.numpy() if kind == "wave" else value[0] if kind == "htk_matrix" else value
        )
    elif kind == "token_vector":
        yield " ".join(value)
    elif kind == "blob":
        starts = range(0, len(value), _HEX_LINE)
        yield from _numbered(starts, lambda start: _hex(value[start : start + _HEX_LINE]), everything)
    elif isinstance(value, list):
        yield from _numbered(range(len(value)), lambda row: _items(value[row]), everything)
    elif kind not in ("matrix_shape", "wave_info"):
        yield str(np.float32(value) if kind == "float" else value)


def _numbers(array: NDArray[Any]) -> Iterator[str]:
    finite = array[np.isfinite(array)].astype(np.float64)
    if finite.size and array.dtype.kind == "i":
        yield f"min {array.min()}, max {array.max()}"
    elif finite.size:
        with np.errstate(over="ignore"):
            facts = f"min {finite.min():g}, max {finite.max():g}, "
            facts += f"mean {finite.mean():g}, deviation {finite.std():g}"
        yield facts + (f"; {array.size - finite.size:,} NaN or infinite" if finite.size < array.size else "")
    yield from np.array2string(array).split("\n")


def _numbered(places: Sequence[int], text: Callable[[int], str], everything: bool) -> Iterator[str]:
    short = everything or len(places) <= 10 * _EDGE
    width = len(str(places[-1])) if places else 0
    for place in places if short else [*places[:_EDGE], None, *places[-_EDGE:]]:
        yield "..." if place is None else f"{place:>{width}}: {text(place)}".rstrip()


def _items(row: Any) -> str:
    """An inner vector, or a frame of a posterior."""
    if isinstance(row, np.ndarray):
        return np.array2string(row, sys.maxsize)
    return "  ".join(
        f"{state} {_items(weight) if np.ndim(weight) else np.float32(weight)!s}" for state, weight in row
    )


def _hex(data: bytes) -> str:
    letters = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in data)
    return f"{data.hex(' '):<{3 * _HEX_LINE}} {letters}"
