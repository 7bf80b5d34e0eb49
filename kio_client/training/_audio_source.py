"""A dataset that another one takes noise or impulse responses from."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from kio_client.core.backend import Rows
from kio_client.core.batch import Indices
from kio_client.core.errors import UsageError
from kio_client.core.keys import to_bytes, to_texts
from kio_client.core.rng import RandomStream
from kio_client.corpora.key_lists import chunks, concatenated
from kio_client.training._chain import StageChain
from kio_client.training._minibatch import column_values
from kio_client.training._signal import Signal
from kio_client.training._stages.base import Columns, RandomContext, signal_of
from kio_client.training._stages.frames import frames_of


class AudioSource:
    """What it gives for an utterance depends only on that utterance's random stream."""

    def __init__(self, chain: StageChain, rows: Indices, method: str) -> None:
        if not len(rows):
            raise UsageError(f"the source of {method} has no audio")
        for schema in (chain.corpus.schema, chain.schema):
            schema.audio_field(f"the source of {method}")
        self.chain, self.rows = chain, rows
        identity = [*chain.identity(rows).values(), *(stage.name for stage in chain.stages)]
        self.content = hashlib.sha256(to_bytes(repr(identity))).digest()
        self.content_hashes = chain.content_hashes

    def draw(
        self, signals: Sequence[Signal], streams: Sequence[RandomStream]
    ) -> Iterator[tuple[str, Signal]]:
        places = np.array([stream.below(len(self.rows)) for stream in streams])
        rows, corpus = self.rows[places], self.chain.corpus
        others = corpus.columns.keys() - {corpus.main} if self.chain.stages else ()
        columns: Columns = {name: corpus.columns[name].fetch(rows) for name in others}
        keys = to_texts(corpus.keys.take(rows))
        contexts = [RandomContext(stream.bits(), 0, key) for stream, key in zip(streams, keys, strict=True)]
        columns |= self._fetch(places, signals, streams)
        for key, example in zip(keys, self.chain.transformed(columns, rows, contexts), strict=True):
            yield key, signal_of(example, corpus.main)

    def _fetch(self, places: Indices, signals: Sequence[Signal], streams: Sequence[RandomStream]) -> Columns:
        corpus = self.chain.corpus
        return {corpus.main: corpus.columns[corpus.main].fetch(self.rows[places])}


class StretchSource(AudioSource):
    """Gives a random stretch that lasts as long as the signal, or the whole of a shorter entry.

    It reads the entries' lengths and rates beforehand, so that a batch needs no call to ask for them.
    """

    def __init__(self, chain: StageChain, rows: Indices, method: str) -> None:
        super().__init__(chain, rows, method)
        corpus = chain.corpus
        self.lengths = concatenated(np.array(corpus.true_lengths(chunk)) for chunk in chunks(rows))
        self.rates = corpus.columns[corpus.main].sample_rates(rows)

    def _fetch(self, places: Indices, signals: Sequence[Signal], streams: Sequence[RandomStream]) -> Columns:
        windows = []
        for place, signal, stream in zip(places, signals, streams, strict=True):
            length = int(self.lengths[place])
            wanted = min(math.ceil(max(len(signal), 1) * self.rates[place] / signal.rate), length)
            start = stream.below(length - wanted + 1)
            windows.append(Rows(start, start + wanted))
        corpus, rows = self.chain.corpus, self.rows[places]
        column = corpus.columns[corpus.main]
        if column.cuts_rows:
            return {corpus.main: column.fetch(rows, windows)}
        whole = zip(column_values(column.fetch(rows)), windows, strict=True)
        return {corpus.main: [frames_of(signal, range(*window)) for signal, window in whole]}
