"""ESPnet: importing this adds the data type `kio`, and `kio_KIND` for a table whose kind must be named.

--train_data_path_and_name_and_type kio://data1/data/train/feats.scp,speech,kio
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from espnet2.train.dataset import DATA_TYPES
from numpy.typing import NDArray

from kio_client.core.errors import DataError
from kio_client.core.keys import quoted
from kio_client.tables import lookup
from kio_client.values.types import WaveData

__all__: list[str] = []


class _EspnetTable(Mapping[str, Any]):
    """A table whose audio and text are as ESPnet's own types `sound` and `text` give them."""

    def __init__(self, path: str, loader_type: str, allow_multi_rates: bool) -> None:
        self._path, self._kind = path, loader_type.partition("_")[2]
        self._table = lookup.open(path, self._kind)
        self._any_rate = allow_multi_rates
        self._rate: float | None = None

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def __getitem__(self, key: str) -> Any:
        value = self._table[key]
        if isinstance(value, WaveData):
            return self._samples(key, value)
        if self._kind == "token_vector":
            return " ".join(value)
        return value[0] if self._kind == "htk_matrix" else value

    def _samples(self, key: str, wave: WaveData) -> NDArray[np.float32]:
        self._rate = self._rate or wave.sample_freq
        if wave.sample_freq != self._rate and not self._any_rate:
            raise DataError(
                f"{self._path}, key {quoted(key)}: the audio is at {wave.sample_freq:g} Hz, but that before "
                f"it was at {self._rate:g} Hz. Resample it, or pass --allow_multi_rates true"
            )
        channels = wave.data.numpy() / np.float32(32768)
        return np.ascontiguousarray(channels[0] if len(channels) == 1 else channels.T)


# ESPnet takes the name as a pattern for the start of the type, so `kio_int32_vector` comes here too.
DATA_TYPES["kio"] = {
    "func": _EspnetTable,
    "kwargs": ["loader_type", "allow_multi_rates"],
    "help": "A Kaldi table, named by an rspecifier with a path or a kio:// URL. "
    "Where the bytes do not say its kind, write kio_KIND."
    "\n\n"
    "   kio://data1/data/train/feats.scp,speech,kio\n"
    "   ark:kio://data1/data/train/text,text,kio_token_vector",
}
