"""RETURNN: a kio Dataset under RETURNN's own ordering, partitioning, sharding and batching."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from returnn.datasets.basic import DatasetSeq
from returnn.datasets.map import MapDatasetBase, MapDatasetWrapper
from returnn.datasets.util.vocabulary import Vocabulary

from kio_client.core.errors import UsageError
from kio_client.core.keys import to_bytes
from kio_client.corpora.fields import Specs
from kio_client.training import Dataset
from kio_client.values.types import WaveData

__all__ = ["KioDataset"]

_Arrays = dict[str, NDArray[Any]]
_Classes = Mapping[str, int | Mapping[str, Any]]

_SEQUENCES_IN_A_CALL = 64


class KioDataset(MapDatasetWrapper):
    """A picklable RETURNN dataset, for `{"class": KioDataset, "source": ...}`. Sequence tags are the keys.

    `source` is a `kio.Dataset`, a data dir or a list of data dirs. `data_keys` maps RETURNN's data keys to
    fields; by default `feats`, or else `wav`, is `data`, and the other fields keep their names. `classes`
    gives, by data key, the number of classes of integer labels, or the options of a RETURNN vocabulary for
    text. The other arguments are those of every RETURNN dataset.

    Raises what `kio.Dataset` does, and UsageError for a name that it lacks or a field that is no array.
    """

    _getnewargs_exclude_attrs = frozenset({"map_dataset"})

    def __init__(
        self,
        source: Dataset | Specs,
        *,
        data_keys: Mapping[str, str] | None = None,
        classes: _Classes | None = None,
        **arguments: Any,
    ) -> None:
        # RETURNN pickles a dataset as its arguments, which it looks for under these names. The copy has an
        # epoch of its own.
        self._source = copy.copy(source) if isinstance(source, Dataset) else Dataset(source)
        self._data_keys, self._classes = data_keys, classes
        self._sequences = _Sequences(self._source, data_keys, classes or {})
        self._ahead: dict[int, _Arrays] = {}
        super().__init__(self._sequences, **arguments)
        self.num_inputs = self.get_data_dim("data") if "data" in self.num_outputs else 0
        self.labels = {name: vocabulary.labels for name, vocabulary in self._sequences.vocabularies.items()}

    def init_seq_order(
        self, epoch: int | None = None, seq_list: list[str] | None = None, seq_order: list[int] | None = None
    ) -> bool:
        self._source.set_epoch(epoch or 0)
        self._ahead = {}
        return bool(super().init_seq_order(epoch, seq_list, seq_order))

    def supports_sharding(self) -> bool:
        return True

    def get_data_shape(self, key: str) -> list[int]:
        return list(self._sequences.data_types[key]["shape"][1:])

    def _collect_single_seq(self, seq_idx: int) -> DatasetSeq | None:
        if seq_idx >= self.num_seqs:
            return None
        if seq_idx not in self._ahead:
            positions = self.get_current_seq_order()[seq_idx : seq_idx + _SEQUENCES_IN_A_CALL]
            examples = self._source.__getitems__(positions)
            self._ahead = dict(enumerate(map(self._sequences.arrays, examples), seq_idx))
        return DatasetSeq(seq_idx, self._ahead.pop(seq_idx), seq_tag=self.get_tag(seq_idx))


class _Sequences(MapDatasetBase):
    def __init__(self, source: Dataset, data_keys: Mapping[str, str] | None, classes: _Classes) -> None:
        if not len(source):
            raise UsageError(f"RETURNN cannot use {source!r}")
        self._source, self._tags, self._lengths = source, source.keys(), source.lengths
        # Transforms change the fields and their dimensions, so only an example can tell them.
        example = source[int(np.argmax(self._lengths > 0))]
        main = "feats" if "feats" in example else "wav"
        self._fields = data_keys or {"data" if field == main else field: field for field in example}
        if unknown := set(self._fields.values()) - example.keys():
            raise UsageError(f"data_keys names {min(unknown)!r}, but the fields are {', '.join(example)}")
        if unknown := classes.keys() - self._fields.keys():
            raise UsageError(
                f"classes names {min(unknown)!r}, but the data keys are {', '.join(self._fields)}"
            )

        self.vocabularies = {
            name: Vocabulary.create_vocab(**each)
            for name, each in classes.items()
            if isinstance(each, Mapping)
        }
        counts = {**classes, **{name: each.num_labels for name, each in self.vocabularies.items()}}
        super().__init__(
            {name: _data_type(self._array(name, example), counts.get(name)) for name in self._fields}
        )

    def __len__(self) -> int:
        return len(self._tags)

    def __getitem__(self, seq_idx: int) -> _Arrays:
        return self.arrays(self._source[seq_idx])

    def get_seq_len(self, seq_idx: int) -> int:
        return int(self._lengths[seq_idx])

    def get_seq_tag(self, seq_idx: int) -> str:
        return self._tags[seq_idx]

    def arrays(self, example: Mapping[str, Any]) -> _Arrays:
        arrays = {name: self._array(name, example) for name in self._fields}
        # Kaldi's empty matrix has no dimension.
        return {
            name: array if array.size else array.reshape(0, *self.data_types[name]["shape"][1:])
            for name, array in arrays.items()
        }

    def _array(self, name: str, example: Mapping[str, Any]) -> NDArray[Any]:
        value = example[field := self._fields[name]]
        tokens = isinstance(value, list) and all(isinstance(token, str) for token in value)
        if name in self.vocabularies:
            if not (tokens or isinstance(value, str)):
                raise UsageError(f"{field!r} is not text, so give its number of classes and not a vocabulary")
            return np.array(self.vocabularies[name].get_seq(" ".join(value) if tokens else value), np.int32)
        if tokens:
            return np.array(bytearray(to_bytes(" ".join(value))), np.uint8)
        if isinstance(value, WaveData):
            scale = self._source._schema.audio_scale("KioDataset", field)
            return np.ascontiguousarray(value.data.numpy().T / scale)
        if isinstance(value, np.ndarray | np.generic | str | int | float):
            return np.asarray(value)
        raise UsageError(
            f"RETURNN takes arrays, but {field!r} holds a {type(value).__name__}. "
            "Convert it with Dataset.map, or leave it out of data_keys"
        )


def _data_type(array: NDArray[Any], classes: object) -> dict[str, Any]:
    """The arguments of the RETURNN Tensor that holds such arrays."""
    shape = (None, *array.shape[1:]) if array.ndim else ()
    if array.dtype.kind == "U":
        return {"shape": shape, "dtype": "string"}
    if classes := classes or (array.dtype == np.uint8 and 256):
        return {"shape": shape, "dtype": array.dtype.name, "sparse": True, "dim": classes}
    return {"shape": shape, "dtype": array.dtype.name, **({"dim": shape[-1]} if array.ndim > 1 else {})}
