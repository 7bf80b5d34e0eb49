"""What matrices and vectors share: each is text, a numpy array, or a Kaldi header and then its numbers."""

from __future__ import annotations

from abc import abstractmethod

from kio_client.core.batch import Packed
from kio_server.engine.codecs import npy
from kio_server.engine.codecs.base import Codec, Head, Window
from kio_server.engine.codecs.binary import stored
from kio_server.engine.codecs.markers import Marker, marker_of


class ArrayCodec(Codec):
    what: str

    def decode(self, window: Window) -> tuple[Packed, int]:
        marker = marker_of(window)
        if marker is None:
            return self._parse(window)
        if marker in npy.MARKERS:
            return npy.decode(window, marker, self.kind)
        return self._read(window, self._head(window, marker))

    def measure(self, window: Window) -> Head:
        marker = marker_of(window)
        if marker is None:
            return super().measure(window)
        return npy.measure(window, marker, self.kind) if marker in npy.MARKERS else self._head(window, marker)

    def _read(self, window: Window, head: Head) -> tuple[Packed, int]:
        return stored(window, head, self.what)

    @abstractmethod
    def _head(self, window: Window, marker: Marker) -> Head:
        """Measures a binary object."""

    @abstractmethod
    def _parse(self, window: Window) -> tuple[Packed, int]:
        """Decodes a text object."""
