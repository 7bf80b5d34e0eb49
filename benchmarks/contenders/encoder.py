"""The model that the trainer benchmark trains. This module imports torch, so import it late."""

from __future__ import annotations

import time
from collections.abc import Iterable

import torch
from torch import Tensor, nn

_BINS = 80
_STACKED_FRAMES = 4


class Encoder(nn.Module):
    """A Transformer that labels every fourth frame. With 12 layers of width 512 it has 40M parameters."""

    def __init__(self, layers: int, width: int, device: str) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True, norm_first=True)
        self._project = nn.Linear(_STACKED_FRAMES * _BINS, width)
        self._layers = nn.TransformerEncoder(layer, layers, nn.LayerNorm(width), enable_nested_tensor=False)
        self._classify = nn.Linear(width, 8 * width)
        self.to(device)
        self._optimizer = torch.optim.AdamW(self.parameters(), lr=1e-4)
        self._on_gpu = device == "cuda"

    def forward(self, feats: Tensor, lengths: Tensor) -> Tensor:
        """The loss. Its labels are made up, since their values do not change the work."""
        stacked = feats.unfold(1, _STACKED_FRAMES, _STACKED_FRAMES).flatten(2)
        positions = torch.arange(stacked.shape[1], device=feats.device)
        padding = positions * _STACKED_FRAMES >= lengths[:, None]
        scores = self._classify(self._layers(self._project(stacked), src_key_padding_mask=padding))
        labels = torch.where(padding, -1, positions % scores.shape[2])
        return nn.functional.cross_entropy(scores.flatten(0, 1), labels.flatten(), ignore_index=-1)

    def seconds_to_train(self, batches: Iterable[tuple[Tensor, Tensor]]) -> float:
        """Takes a step for each pair of features and lengths, which must be on the model's device."""
        started = self._clock()
        for feats, lengths in batches:
            with torch.autocast("cuda", torch.bfloat16, enabled=self._on_gpu):
                loss = self(feats, lengths)
            loss.backward()
            self._optimizer.step()
            self._optimizer.zero_grad()
        return self._clock() - started

    def _clock(self) -> float:
        if self._on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()
