"""Reading one object, or a part of it, when its place is known."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from kio_client.core.backend import Detail, Part, Rows, Segment
from kio_client.core.batch import Batch, Buffer, Encoding, Packed
from kio_client.core.errors import DataError, UsageError
from kio_client.core.kinds import kind_named
from kio_server.engine import codecs
from kio_server.engine.codecs import kernels
from kio_server.engine.codecs.base import Codec, Head, Incomplete, Window
from kio_server.engine.codecs.markers import marker_in
from kio_server.engine.readers.stored_wave import StoredWave
from kio_server.engine.readers.stretches import Stretch
from kio_server.engine.readers.windows import HEADER_BYTES, Windows

BOM = b"\xef\xbb\xbf"

ObjectScan = Callable[[Buffer, int, bool], Packed | None]
"""Takes an object's first bytes, and the `left` and `alone` of its Window. It declines with None."""

_UNDECIDED = "float_matrix"
_AUDIO = ("wave", "wave_info")
_ITEM_BYTES: dict[int, int] = {Encoding.FLOAT32: 4, Encoding.FLOAT64: 8, Encoding.BYTES: 1}
"""The encodings whose rows can be read on their own."""


def text_start(first_bytes: bytes) -> int:
    """Where a file's content starts: after its byte-order mark, if it has one."""
    head = first_bytes[:8]
    unmarked = len(head) == 8 and any(head[i::2] == bytes(4) and 0 not in head[1 - i :: 2] for i in (0, 1))
    if head[:2] in (b"\xff\xfe", b"\xfe\xff") or unmarked:
        raise DataError("the file is UTF-16 text. Save it as UTF-8, or convert it: iconv -f UTF-16 -t UTF-8")
    return len(BOM) if head.startswith(BOM) else 0


class Cut(NamedTuple):
    """What to keep of an object: a script's range or a manifest's stretch, and a request's part of that."""

    range: codecs.Range | None = None
    part: Part = None
    stretch: Stretch | None = None

    def bounds(self, kind: str, rows: int, cols: int) -> codecs.Bounds:
        bounds = self.range.bounds(kind, rows, cols) if self.range else codecs.Bounds.whole(rows, cols)
        return bounds.narrowed(self.part) if isinstance(self.part, Rows) else bounds

    def within(self, kind: str, value: Packed) -> codecs.Bounds:
        """As `bounds`, and for a segment too, which needs the value's sample rate."""
        if self.stretch:
            return self._within_stretch(kind, self.stretch, value)
        bounds = self.bounds(kind, value.rows, value.cols)
        if not isinstance(self.part, Segment):
            return bounds
        if kind not in _AUDIO:
            raise UsageError(f"a segment can be cut from a wave, but this is a {kind}")
        return codecs.segment_bounds(self.part, codecs.sample_rate(value), value.rows, value.cols)

    def apply(self, kind: str, value: Packed) -> Packed:
        return codecs.crop(value, self.within(kind, value))

    def _within_stretch(self, kind: str, stretch: Stretch, value: Packed) -> codecs.Bounds:
        if kind not in _AUDIO or stretch.rate:
            raise DataError("only an audio file can be cut, and only a stored one can be resampled")
        outer = stretch.bounds(value)
        inner = Cut(None, self.part).within(kind, value._replace(rows=outer.rows, cols=outer.cols))
        top, left = outer.row_start, outer.col_start
        return codecs.Bounds(top + inner[0], top + inner[1], left + inner[2], left + inner[3])


WHOLE = Cut()


class Decoder:
    """Reads the objects of one call. With no kind given, the first object that shows its kind settles it."""

    def __init__(self, kind: str, detail: Detail) -> None:
        self._decodes_audio = detail is Detail.DECODED
        self.detail = Detail.VALUES if self._decodes_audio else detail
        self.reads_payloads = self.detail is Detail.VALUES
        self.settled = False
        self.form = 0
        self.scan_header: ObjectScan | None = None
        """Set if only headers are wanted, and a kernel reads those of the kind."""
        self._kind = ""
        self._undecided = False
        """Whether a `[ ]` was read as a matrix, before the kind was known."""
        self._codec: Codec | None = None
        self._wave: StoredWave | None = None
        self.settle(kind)

    @property
    def kind(self) -> str:
        return self._kind or _UNDECIDED

    def settle(self, kind: str) -> None:
        if kind and not self.settled:
            self._codec = codecs.codec_for(kind)
            self._kind, self.form, self.settled = kind, self._codec.form, True
            self.reads_payloads &= kind not in ("matrix_shape", "wave_info")
            if not self.reads_payloads:
                is_matrix = self.form == kernels.Form.MATRIX
                self.scan_header = _scan_shape if is_matrix else _HEADER_SCANS.get(kind)

    def scan_value(self, head: Buffer, left: int, alone: bool) -> Packed | None:
        """The ObjectScan that takes a whole value."""
        encodings, rows, cols, data = kernels.scan_objects(head, (0,), self.form, len(head) == left)
        return Packed(encodings[0], rows[0], cols[0], data[0]) if data else None

    def form_of(self, view: Buffer) -> int:
        """The form in which to scan for the value that starts here. 0 unless a marker shows its kind."""
        if self._codec is None and (marker := marker_in(memoryview(view))):
            self.settle(marker.kind)
        return self.form

    def finish(self, batch: Batch) -> Batch:
        """Sets the batch's kind, and removes the values or shapes that were not asked for."""
        batch.kind = self.kind
        if self._undecided and self.settled and kind_named(self.kind).rank == 1:
            batch.cols = [1] * len(batch)
        if self.detail is not Detail.VALUES:
            batch.encodings, batch.data = [Encoding.NONE] * len(batch), [b""] * len(batch)
            if self.detail is Detail.KEYS:
                batch.rows, batch.cols = [0] * len(batch), [0] * len(batch)
        return batch

    def whole(self, window: Window) -> tuple[Packed, int]:
        """The value, or only its shape if no more is asked for, and the object's length."""
        if self.detail is not Detail.VALUES:
            head = self._measure(window)
            return Packed(Encoding.NONE, head.rows, head.cols), head.length
        value, length = self._codec_of(window).decode(window)
        window.require(length)
        return self._as_asked(value), length

    def read(self, windows: Windows, offset: int | None, cut: Cut, wanted: int) -> tuple[Packed, int]:
        """As `whole`, for the object at `offset`, or for the only one of the input."""
        alone = offset is None
        if offset is None:
            windows.load(0, len(BOM), wanted)
            offset = len(BOM) if windows.held(0).view[: len(BOM)] == BOM else 0
        # The bare last key of a transcript has its empty object at the very end.
        if windows.size is not None and offset >= windows.size + (self._kind == "token_vector"):
            size = f"{windows.size:,} bytes"
            raise DataError("it is empty" if alone else f"the offset is past the end of the file's {size}")
        if not self.settled:
            windows.parse(offset, self._codec_of, wanted, alone)
        if self._kind in _AUDIO and not (cut == WHOLE and self.reads_payloads):
            return self._read_samples(windows, offset, alone, cut)
        if cut == WHOLE:
            value, length = windows.parse(offset, self.whole, wanted, alone)
        else:
            value, length = self._read_part(windows, offset, alone, cut)
        if alone and self._may_be_text:
            _check_alone(windows, offset, length)
        return value, length

    @property
    def _may_be_text(self) -> bool:
        return self._kind == "matrix_shape" or kind_named(self.kind).text

    def _read_part(self, windows: Windows, offset: int, alone: bool, cut: Cut) -> tuple[Packed, int]:
        if cut.stretch:
            raise DataError(f"a manifest's times cut audio, but this is a {self.kind}")
        head = windows.parse(offset, self._measure, HEADER_BYTES, alone)
        if self.detail is not Detail.VALUES:
            value = Packed(Encoding.NONE, head.rows, head.cols)
        elif head.start is not None and head.encoding in _ITEM_BYTES and not isinstance(cut.part, Segment):
            return self._read_rows(windows, offset + head.start, head, cut), head.length
        else:
            value, _ = windows.parse(offset, self.whole, head.length, alone)
        return cut.apply(self.kind, value), head.length

    def _read_samples(self, windows: Windows, offset: int, alone: bool, cut: Cut) -> tuple[Packed, int]:
        wave = self._wave
        if wave is None or wave.place != (windows, offset, alone):
            wave = self._wave = StoredWave(windows, offset, alone)
        if cut == WHOLE:
            return wave.info, wave.length
        if (stretch := cut.stretch) and stretch.rate:
            # A part is taken from the whole stretch, so that its samples do not depend on where it begins.
            if self.reads_payloads:
                value = stretch.resampled(wave.info, wave.read, windows.limits)
            else:
                value = stretch.resampled_info(wave.info)
            return Cut(None, cut.part).apply(self.kind, value), wave.length
        bounds = cut.within(self.kind, wave.info)
        value = self._as_asked(wave.read(bounds)) if self.reads_payloads else codecs.crop(wave.info, bounds)
        return value, wave.length

    def _as_asked(self, value: Packed) -> Packed:
        return codecs.decoded_in_full(value) if self._decodes_audio else value

    def _read_rows(self, windows: Windows, start: int, head: Head, cut: Cut) -> Packed:
        bounds = cut.bounds(self.kind, head.rows, head.cols)
        row_bytes = head.cols * _ITEM_BYTES[head.encoding]
        start, size = start + bounds.row_start * row_bytes, bounds.rows * row_bytes
        windows.limits.enforce("max_entry_bytes", size, f"a range of {size:,} bytes")
        windows.load(start, size, size)
        band = Packed(head.encoding, bounds.rows, head.cols, windows.held(start).view[:size])
        return codecs.crop(band, codecs.Bounds(0, bounds.rows, bounds.col_start, bounds.col_stop))

    def _measure(self, window: Window) -> Head:
        head = self._codec_of(window).measure(window)
        window.require(head.length)
        return head

    def _codec_of(self, window: Window) -> Codec:
        # A transcript's last line may be a bare key. For any other kind, nothing after a key is a cut file.
        if not window.view and self._kind != "token_vector":
            raise Incomplete(1)
        if self._codec is None:
            self.settle(codecs.detect(window))
            self._undecided |= not self.settled
        return self._codec or codecs.codec_for(_UNDECIDED)


def _scan_shape(head: Buffer, left: int, alone: bool) -> Packed | None:
    shape = kernels.scan_shape(head, left)
    return shape and Packed(Encoding.NONE, *shape)


_HEADER_SCANS: dict[str, ObjectScan] = {
    "matrix_shape": _scan_shape,
    "wave": codecs.scan_wave_info,
    "wave_info": codecs.scan_wave_info,
}


def _check_alone(windows: Windows, offset: int, length: int) -> None:
    """The first line of a text table would pass for a list, with the key as its first item."""
    if offset + length == windows.size:
        return
    windows.load(offset, 1, HEADER_BYTES)
    if marker_in(windows.held(offset).view):
        return
    windows.load(offset + length, 1, HEADER_BYTES)
    if bytes(windows.held(offset + length).view[:HEADER_BYTES]).strip():
        raise DataError(
            f"more text follows the object, from byte {offset + length}. "
            "If this is a table, read it with `read` or `open`, as ark:"
        )
