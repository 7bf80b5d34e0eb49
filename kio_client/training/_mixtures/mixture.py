"""`mix`, and the mixture that it returns."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import wraps
from itertools import chain
from typing import Any, Concatenate, ParamSpec

from kio_client.core.arguments import described, real, whole
from kio_client.core.errors import KioError, UsageError, located
from kio_client.training._dataset import Dataset
from kio_client.training._mixtures.fit import check_members_fit
from kio_client.training._planning.planner import Member
from kio_client.training._planning.shares import MAX_SIZE, apportion
from kio_client.training._saving.saveable import Saveable
from kio_client.training._stages.labels import values_in_advance
from kio_client.training._vocabulary import SymbolSource, Unit, make_symbols, numbered

_P = ParamSpec("_P")


def mix(
    datasets: Iterable[Dataset],
    weights: Iterable[float] | None = None,
    *,
    temperature: float | None = None,
    size: int | None = None,
) -> Mixture:
    """Several datasets in one epoch of `size` utterances, by default as many as they have together.

    `weights` are their shares of the utterances, on any scale, and by default their sizes. `temperature`
    raises the weights to the power 1 / temperature, so a higher one evens them out.

    Raises UsageError if a dataset is empty, or if their fields do not fit together.
    """
    members = _listed("datasets", datasets)
    for each in members:
        if not isinstance(each, Dataset):
            raise UsageError(f"mix takes Datasets, not {described(each)}")
    if weights is not None:
        weights = [real("a weight", weight, 0) for weight in _listed("weights", weights)]
        if len(weights) != len(members) or not any(weights):
            raise UsageError(f"mix needs {len(members)} weights, one of them above 0, not {weights}")
    if size is not None and whole("size", size, 1) > MAX_SIZE:
        raise UsageError(f"size must be at most {MAX_SIZE:,}, not {size:,}")
    power = 1 if temperature is None else 1 / real("temperature", temperature, 0.01)
    mixture = Mixture(members, weights, power, size)
    check_members_fit(mixture._members)
    for source, count in enumerate(mixture.counts):
        if not count and (weights is None or weights[source]):
            logging.getLogger("kio").warning("mix: the share of dataset %d rounds to no utterance", source)
    return mixture


def _listed(name: str, values: Iterable[Any]) -> list[Any]:
    is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping | Dataset)
    if not is_list or not (listed := list(values)):
        raise UsageError(f"{name} must be a list that is not empty, not {described(values)}")
    return listed


def _on_each(
    method: Callable[Concatenate[Dataset, _P], Dataset],
) -> Callable[Concatenate[Mixture, _P], Mixture]:
    """The method of a mixture that calls `method` on each of its datasets."""

    @wraps(method)
    def on_each(self: Mixture, /, *arguments: _P.args, **options: _P.kwargs) -> Mixture:
        return self._transformed(lambda data: method(data, *arguments, **options))

    return on_each


class Mixture(Saveable):
    """Datasets with a share of each epoch. `kio.mix` makes one.

    It has the transforms of a Dataset, which apply to all of its datasets, and `batches`.
    """

    def __init__(
        self, datasets: Sequence[Dataset], weights: Sequence[float] | None, power: float, size: int | None
    ) -> None:
        self._datasets, self._weights, self._power, self._size = tuple(datasets), weights, power, size
        sizes = list(map(len, datasets))
        if 0 in sizes:
            raise UsageError(f"dataset {sizes.index(0)} of the mixture has no utterances")
        given = weights or sizes
        shares = [Fraction((weight / max(given)) ** power) for weight in given]
        self._counts = apportion(shares, int(size or sum(sizes)))

    def __len__(self) -> int:
        """The utterances of an epoch."""
        return sum(self._counts)

    def __repr__(self) -> str:
        return f"<Mixture of {len(self._datasets)} datasets, {len(self):,} utterances in an epoch>"

    @property
    def datasets(self) -> list[Dataset]:
        """With the mixture's transforms, in the order that `batch.sources` counts."""
        return list(self._datasets)

    @property
    def counts(self) -> list[int]:
        """How many utterances of each dataset an epoch has."""
        return list(self._counts)

    @property
    def fields(self) -> list[str]:
        """The names of the fields, apart from any that `map` adds."""
        return list(dict.fromkeys(name for data in self._datasets for name in data.fields))

    filter = _on_each(Dataset.filter)
    mono = _on_each(Dataset.mono)
    resample = _on_each(Dataset.resample)
    unit_scale = _on_each(Dataset.unit_scale)
    speed = _on_each(Dataset.speed)
    volume = _on_each(Dataset.volume)
    add_noise = _on_each(Dataset.add_noise)
    reverb = _on_each(Dataset.reverb)
    pad_to = _on_each(Dataset.pad_to)
    # mypy fears that `self` could be among the options of these two.
    fbank = _on_each(Dataset.fbank)  # type: ignore[arg-type]
    mfcc = _on_each(Dataset.mfcc)  # type: ignore[arg-type]
    spec_augment = _on_each(Dataset.spec_augment)
    tokenize = _on_each(Dataset.tokenize)
    sliding_cmvn = _on_each(Dataset.sliding_cmvn)
    deltas = _on_each(Dataset.deltas)
    splice = _on_each(Dataset.splice)
    transform = _on_each(Dataset.transform)
    select_voiced = _on_each(Dataset.select_voiced)
    subsample = _on_each(Dataset.subsample)
    crop = _on_each(Dataset.crop)
    map = _on_each(Dataset.map)

    def cmvn(self, stats: Any = None, **options: Any) -> Mixture:
        """`Dataset.cmvn` on each dataset. With `by="global"` it needs `stats`, which all then share."""
        if stats is None and options.get("by") == "global":
            raise UsageError(
                "global statistics of a mixture must be passed, for example as a list of the cmvn.scp "
                "tables. To give each dataset its own, call cmvn(by='global') before mixing"
            )
        return self._transformed(lambda data: data.cmvn(stats, **options))

    def symbols(self, *, unit: Unit = "word", allow: Iterable[str] | None = None) -> dict[str, int]:
        """One symbol table for the transcripts of all the datasets."""
        texts = (values_in_advance(data._lengths, "text", "symbols") for data in self._datasets)
        return make_symbols(chain.from_iterable(texts), unit, allow)

    def labels(self, field: str) -> dict[Any, int]:
        """The labels of all the datasets, numbered in sorted order; or after `encode`, the table it used."""
        first, *others = (data.labels(field) for data in self._datasets)
        if all(table == first for table in others):
            return first
        return numbered(sorted(set(first).union(*others)))

    def encode(self, field: str, table: SymbolSource | None = None) -> Mixture:
        """`Dataset.encode`, with one table for all the datasets."""
        shared = self.labels(field) if table is None else table
        return self._transformed(lambda data: data.encode(field, shared))

    @property
    def _members(self) -> list[Member]:
        return [member for data in self._datasets for member in data._members]

    @property
    def _dropped(self) -> int:
        return sum(data._dropped for data in self._datasets)

    def _transformed(self, transform: Callable[[Dataset], Dataset]) -> Mixture:
        datasets = []
        for source, data in enumerate(self._datasets):
            try:
                datasets.append(transform(data))
            except KioError as error:
                raise located(error, f"dataset {source} of the mixture") from None
        return Mixture(datasets, self._weights, self._power, self._size)
