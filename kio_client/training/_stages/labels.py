"""Stages that turn transcripts and labels into integers."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kio_client.core.arguments import described
from kio_client.core.batch import Indices
from kio_client.core.errors import KioError, UsageError, located
from kio_client.core.keys import quoted, to_texts
from kio_client.corpora.column import values_of
from kio_client.corpora.key_lists import chunks
from kio_client.corpora.schema import FieldDescription, Schema
from kio_client.training._stages.base import Example, Lengths, RandomContext, Stage, field_of
from kio_client.training._stages.maps import FramingMap, Map
from kio_client.training._vocabulary import SymbolTable, Tokenizer, Unit, numbered, words_of

_ENCODED_KINDS = {"token": "int32", "int32": "int32", "token_vector": "int32_vector", None: None}


class Tokenize(Stage):
    keeps_shapes = True

    def __init__(self, given: Schema, tokenizer: Tokenizer, unit: Unit, unknown: str | None) -> None:
        text = _description(given, "text")
        if text.kind not in ("token_vector", "token", None):
            raise UsageError(f"tokenize needs transcripts, but 'text' holds {text.kind}")
        if "tokens" in given.fields:
            raise UsageError("tokenize adds the field 'tokens', which this dataset has already")
        self.name, self.tokenizer = f"tokenize(unit={unit!r}, unknown={unknown!r})", tokenizer
        self.content, self.commutes_with_crop = tokenizer.content, not text.per_frame
        self.schema = given.updated({"tokens": FieldDescription("int32_vector")})
        self._counts: Indices | None = None
        """For each row of the corpus, its number of tokens, or -1 until a plan has asked for that."""

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        example["tokens"] = self._tokens(field_of(example, "text"))

    def lengths(self, field: str, before: Lengths) -> Indices:
        if field != "tokens":
            return before.of(field)
        counts = np.full(len(before.corpus.keys), -1) if self._counts is None else self._counts
        if len(rows := before.rows[counts[before.rows] < 0]):
            texts = values_in_advance(replace(before, rows=rows), "text", "max_tokens")
            for row, text in zip(rows, texts, strict=True):
                try:
                    counts[row] = len(self._tokens(text))
                except KioError as error:
                    raise located(error, f"{self.name}, key {quoted(before.corpus.keys[row])}") from None
        self._counts = counts
        return counts[before.rows]

    def _tokens(self, transcript: Any) -> Indices:
        ids = np.asarray(result := self.tokenizer(words_of(transcript)))
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise UsageError(f"the function must return a list of integers, not {described(result)}")
        return ids.astype(np.int64)


class Encode(Stage):
    keeps_shapes = True
    commutes_with_crop = True

    def __init__(self, given: Schema, field: str, table: SymbolTable) -> None:
        self.name, self.field, self.table, self.content = f"encode({field})", field, table, table.content
        labels = _label_description(given, field)
        self.schema = given.updated({field: replace(labels, kind=_ENCODED_KINDS[labels.kind])})

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        value = field_of(example, self.field)
        # The symbols of a file are text, also where they are numbers.
        labels = (each if each in self.table.ids else str(each) for each in _labels_in(value))
        ids = self.table.look_up(labels, "Make the table from data that has every label")
        example[self.field] = np.array(ids, np.int64) if isinstance(value, list) else ids[0]


def label_table(schema: Schema, data: Lengths, field: str) -> dict[Any, int]:
    """The table that `field` was encoded with, or else one of its labels in sorted order."""
    for stage in reversed(data.stages):
        if isinstance(stage, Encode) and stage.field == field:
            return dict(stage.table.ids)
    _label_description(schema, field)
    values = values_in_advance(data, field, "a table of labels")
    return numbered(sorted({label for value in values for label in _labels_in(value)}))


def stages_up_to_last_map(stages: Sequence[Stage], field: str) -> list[Stage]:
    """The maps that name `field`, and each `encode` of it whose integers such a map gets."""
    found: list[Stage] = [each for each in stages if isinstance(each, Map | Encode) and each.field == field]
    while found and isinstance(found[-1], Encode):
        found.pop()
    return found


def values_in_advance(data: Lengths, field: str, purpose: str) -> Iterator[Any]:
    """The values of one field after the maps among the stages, without reading any other field."""
    corpus = data.corpus
    stages = [each.inner if isinstance(each, FramingMap) else each for each in data.stages]
    maps = [each for each in stages if isinstance(each, Map) and each.field in (field, None)]
    if any(each.field is None or each.stream is not None for each in maps):
        raise UsageError(
            f"{purpose} needs {field!r} in advance, but a map() that is random or takes the whole example "
            f"may change it. Put that map() later, or name its field, as in map(function, {field!r})"
        )
    column, changes = field_of(corpus.columns, field), stages_up_to_last_map(stages, field)
    for chunk in chunks(data.rows):
        for key, value in zip(to_texts(corpus.keys.take(chunk)), values_of(column.fetch(chunk)), strict=True):
            example = {field: value}
            for each in changes:
                each.apply(example, None, RandomContext(0, 0, key))
            yield example[field]


def warn_if_speakers_were_mapped(stages: Sequence[Stage], method: str) -> None:
    if stages_up_to_last_map(stages, "utt2spk"):
        warnings.warn(
            f"{method} goes by the speakers as they are stored, and not as map() has changed them. To name "
            "others, pass their table as utt2spk=. If the stored ones are meant, put the map() later",
            stacklevel=3,
        )


def _description(given: Schema, field: str) -> FieldDescription:
    return given.fields.get(field, FieldDescription()) if given.mapped else field_of(given.fields, field)


def _label_description(given: Schema, field: str) -> FieldDescription:
    if (description := _description(given, field)).kind not in _ENCODED_KINDS:
        raise UsageError(f"labels are words or integers, but {field!r} holds {description.kind}")
    return description


def _labels_in(value: Any) -> list[Any]:
    labels = value if isinstance(value, list) else [value]
    if not all(isinstance(label, str | int | np.integer) for label in labels):
        raise UsageError(f"labels are words or integers, not {described(value)}")
    return labels
