"""Copies batches to a device ahead of the trainer."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import torch

_T = TypeVar("_T")
_BATCHES_AHEAD = 2
"""How many batches wait on the device, besides the one that the trainer has."""


def with_copies(batches: Iterable[Any], device: torch.device) -> Iterator[tuple[Any, Any]]:
    """Each TensorBatch with its copy on `device`. The copying begins before it is asked for."""
    if device.type != "cuda":
        yield from _ahead((batch, batch.to(device)) for batch in batches)
        return
    copying = torch.cuda.Stream(device)

    def send(batch: Any) -> tuple[Any, Any, Any]:
        with torch.cuda.stream(copying):
            return batch, batch.pin_memory().to(device, non_blocking=True), copying.record_event()

    for batch, copy, arrived in _ahead(map(send, batches)):
        training = torch.cuda.current_stream(device)
        training.wait_event(arrived)
        # Without this, the next copy could reuse a freed tensor's memory while the trainer's kernels read it.
        for value in (*copy.fields.values(), *copy.lengths.values(), copy.sources):
            if isinstance(value, torch.Tensor):
                value.record_stream(training)
        yield batch, copy


def _ahead(items: Iterable[_T]) -> Iterator[_T]:
    """Takes items before they are asked for. An error comes only after the items before it."""
    waiting: deque[_T] = deque()
    try:
        for item in items:
            waiting.append(item)
            if len(waiting) > _BATCHES_AHEAD:
                yield waiting.popleft()
    except Exception:
        yield from waiting
        raise
    yield from waiting
