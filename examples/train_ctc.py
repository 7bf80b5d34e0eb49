"""Trains a small CTC model on characters, straight from the audio of a Kaldi data dir.

    torchrun --standalone --nproc-per-node 2 examples/train_ctc.py kio://data1/data/train exp/ctc \\
        --rirs kio://data1/data/rirs --noise kio://data1/data/musan

Stop it at any time and run it again: it goes on from its last checkpoint, with the same augmented batches.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import kio_client as kio
from kio_client.adapters.torch import TensorBatch, TorchLoader

MEL_BINS = 80


def front_end(args: argparse.Namespace) -> tuple[kio.Dataset, dict[str, int]]:
    """The features and tokens to train on, and the symbol table."""
    data = kio.Dataset(args.data, fields=["wav", "text"]).filter(min_seconds=0.5, max_seconds=20)
    symbols = data.symbols(unit="char")
    data = data.mono().resample(16000).speed([0.9, 1.0, 1.1])
    if args.rirs:
        data = data.reverb(args.rirs, p=0.3)
    if args.noise:
        data = data.add_noise(args.noise, snr=(10, 20), p=0.5)
    data = data.volume(0.125, 2).fbank(MEL_BINS).cmvn(by="utterance", norm_vars=True).spec_augment()
    return data.tokenize(symbols, unit="char"), symbols


class CtcNet(nn.Module):
    """It gives one output for every two frames."""

    def __init__(self, symbols: int, width: int = 128) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv1d(MEL_BINS, width, 5, stride=2, padding=2), nn.ReLU()),
            *(nn.Conv1d(width, width, 5, dilation=2, padding=4), nn.ReLU()),
            nn.Conv1d(width, symbols, 1),
        )

    def forward(self, feats: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Log probabilities, shaped (outputs, utterances, symbols), and each utterance's count of outputs."""
        frames = nn.functional.pad(feats.transpose(1, 2), (0, 1))  # Conv1d refuses a batch with no frames.
        return self.layers(frames).permute(2, 0, 1).log_softmax(2), (lengths + 1) // 2


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: TensorBatch) -> float:
    """Returns the loss for each token, over all ranks."""
    token_counts = batch.lengths["tokens"]
    scores, lengths = model(batch["feats"], batch.lengths["feats"])
    if len(batch):
        loss = nn.functional.ctc_loss(
            scores, batch["tokens"], lengths, token_counts, reduction="sum", zero_infinity=True
        )
    else:  # An epoch's last step may leave a rank no utterance, but the other ranks wait for its gradients.
        loss = scores.sum()
    # Ranks have different numbers of tokens, so each sums its loss and all divide by the total.
    totals = torch.tensor([loss.item(), token_counts.sum()])
    dist.all_reduce(totals)
    optimizer.zero_grad()
    (loss * dist.get_world_size() / totals[1]).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 5)
    optimizer.step()
    return float(totals[0] / totals[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a data dir with wav.scp and text: a path or a kio:// URL")
    parser.add_argument("exp", type=Path, help="the folder for the checkpoint and the logs")
    parser.add_argument("--rirs", help="a data dir of room impulse responses")
    parser.add_argument("--noise", help="a data dir of noises")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--max-seconds", type=float, default=200, help="padded audio in a batch")
    parser.add_argument("--workers", type=int, default=0, help="DataLoader workers for each rank")
    parser.add_argument("--save-every", type=int, default=100, help="steps between checkpoints")
    parser.add_argument("--stop-after", type=int, help="save and stop after so many steps")
    args = parser.parse_args()
    args.exp.mkdir(parents=True, exist_ok=True)
    dist.init_process_group("gloo")

    data, symbols = front_end(args)
    loader = TorchLoader(data.batches(max_seconds=args.max_seconds, seed=17), num_workers=args.workers)

    torch.manual_seed(17)
    model = nn.parallel.DistributedDataParallel(CtcNet(len(symbols)))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    parts = {"model": model.module, "optimizer": optimizer, "loader": loader}
    checkpoint = args.exp / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)

    def save() -> None:
        # Every rank has the same state, so one writes it. The rename keeps a kill from leaving half a file.
        if dist.get_rank() == 0:
            torch.save({name: part.state_dict() for name, part in parts.items()}, args.exp / "checkpoint.new")
            (args.exp / "checkpoint.new").replace(checkpoint)

    def batches() -> Iterator[TensorBatch]:
        for epoch in range(loader.epoch, args.epochs):
            loader.set_epoch(epoch)
            yield from loader

    with open(args.exp / f"rank{dist.get_rank()}.jsonl", "a", buffering=1) as log:
        for step, batch in enumerate(islice(batches(), args.stop_after), 1):
            loss = train_step(model, optimizer, batch)
            drawn = dict(zip(batch.keys, batch["speed"].tolist(), strict=True))
            print(json.dumps({"epoch": loader.epoch, "loss": loss, "speeds": drawn}), file=log)
            if step % args.save_every == 0:
                save()
                if dist.get_rank() == 0:
                    print(f"epoch {loader.epoch}: loss {loss:.3f}, {json.dumps(loader.stats())}", flush=True)
    save()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
