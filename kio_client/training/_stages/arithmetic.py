"""Stages that compute a new matrix with the same frames: CMVN, deltas, splicing and linear transforms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client import transforms
from kio_client.core.errors import UsageError, located
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.schema import Schema
from kio_client.training._operands import OperandTable, digest, global_stats, load_matrix
from kio_client.training._stages.base import Example, RandomContext, Stage, field_of
from kio_client.transforms._kaldi import normalized


class Arithmetic(Stage):
    """`function` gets the matrix, and then any operand: an entry of a table, or one array for all."""

    plans_as_listed = True

    def __init__(
        self,
        given: Schema,
        name: str,
        field: str | None,
        function: Callable[..., Any],
        operand: OperandTable | NDArray[Any] | None = None,
        keeps_shapes: bool = False,
    ) -> None:
        self.keeps_shapes = keeps_shapes
        self.field, self.function, self.shared = given.matrix_field(name, field), function, None
        self.name = name if self.field == given.main else f"{name[:-1]}, field={self.field!r})"
        if isinstance(operand, OperandTable):
            self.operand_table = operand
        elif operand is not None:
            self.shared, self.content = operand, digest(operand)
        self.schema = given
        if (before := given.fields.get(self.field)) and before.kind:
            kind = "double_matrix" if before.kind == "double_matrix" else "float_matrix"
            self.schema = given.updated({self.field: replace(before, kind=kind, dim=self._dim(before.dim))})

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        example[self.field] = self._call(field_of(example, self.field), operand)

    def _call(self, feats: Any, operand: Any = None) -> Any:
        operand = self.shared if operand is None else operand
        return self.function(feats) if operand is None else self.function(feats, operand)

    def _dim(self, dim: int | None) -> int | None:
        """A trial on one frame gives the new dimension, and refuses an operand of the wrong shape."""
        try:
            return None if dim is None or self.operand_table else self._call(np.zeros((1, dim))).shape[1]
        except UsageError as error:
            raise located(error, self.name) from None


def with_settings(given: Schema, function: Callable[..., Any], field: str | None, **settings: Any) -> Stage:
    function(np.empty((0, 0)), **settings)  # Bad settings raise here, and not in the first batch.
    name = f"{function.__name__}({', '.join(f'{key}={value}' for key, value in settings.items())})"
    return Arithmetic(
        given, name, field, partial(function, **settings), keeps_shapes=function is transforms.sliding_cmvn
    )


def cmvn(given: Schema, corpus: Corpus, field: str | None, table: OperandTable, norm_vars: bool) -> Stage:
    if table.by != "utterance" and table.spec is None and given.computed and field in (None, given.main):
        raise UsageError(
            "the data dir's cmvn.scp describes its stored features, and not these. Pass statistics of "
            "these features, or by='utterance'"
        )
    operand: OperandTable | NDArray[Any] | None = table
    if table.by == "global":
        operand = global_stats(table.spec, corpus)
    elif table.by == "utterance" and table.spec is None:
        operand = None
    name = f"cmvn(by={table.by!r}, norm_vars={bool(norm_vars)})"
    function = partial(normalized, norm_vars=norm_vars, in_place=not given.mapped)
    return Arithmetic(given, name, field, function, operand, keeps_shapes=True)


def transform(given: Schema, corpus: Corpus, field: str | None, table: OperandTable) -> Stage:
    operand = load_matrix(table.spec, corpus) if table.by == "global" else table
    return Arithmetic(given, f"transform(by={table.by!r})", field, transforms.transform, operand)
