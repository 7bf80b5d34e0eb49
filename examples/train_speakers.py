"""Trains a small speaker classifier on Kaldi data dirs, with checkpoints that resume on any number of ranks.

    torchrun --standalone --nproc-per-node 2 examples/train_speakers.py kio://data1+data2/data/train exp/spk

Stop it at any time and run it again, with more or fewer processes: it goes on from its last checkpoint.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import kio_client as kio
from kio_client.adapters.torch import TensorBatch, TorchLoader


class SpeakerNet(nn.Module):
    def __init__(self, dim: int, speakers: int) -> None:
        super().__init__()
        self.frames = nn.Sequential(nn.Linear(dim, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())
        self.output = nn.Linear(64, speakers)

    def forward(self, feats: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        real = torch.arange(feats.shape[1]) < lengths[:, None]
        pooled = (self.frames(feats) * real[..., None]).sum(1) / lengths.clamp(min=1)[:, None]
        return self.output(pooled)


def train_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, batch: TensorBatch, speakers: dict[str, int]
) -> float:
    """Returns the mean loss over all ranks."""
    targets = torch.tensor([speakers[name] for name in batch["utt2spk"]], dtype=torch.long)
    scores = model(batch["feats"], batch.lengths["feats"])
    # Ranks have different numbers of utterances, so each sums its loss and all divide by the total.
    loss = nn.functional.cross_entropy(scores, targets, reduction="sum")
    totals = torch.tensor([loss.item(), len(batch)])
    dist.all_reduce(totals)
    optimizer.zero_grad()
    (loss * dist.get_world_size() / totals[1]).backward()
    optimizer.step()
    return float(totals[0] / totals[1])


def save(path: Path, parts: dict) -> None:
    """Every rank has the same state, so one writes it. The rename keeps a kill from leaving half a file."""
    if dist.get_rank() == 0:
        torch.save({name: part.state_dict() for name, part in parts.items()}, path.with_suffix(".new"))
        path.with_suffix(".new").replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", help="data dirs with feats.scp and utt2spk: paths or kio:// URLs")
    parser.add_argument("exp", type=Path, help="the folder for the checkpoint and the logs")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--max-frames", type=int, default=4000, help="padded frames in a batch")
    parser.add_argument("--workers", type=int, default=0, help="DataLoader workers for each rank")
    parser.add_argument("--save-every", type=int, default=100, help="steps between checkpoints")
    parser.add_argument("--stop-after", type=int, help="save and stop after so many steps")
    args = parser.parse_args()
    args.exp.mkdir(parents=True, exist_ok=True)
    dist.init_process_group("gloo")

    data = kio.Dataset(args.data, fields=["feats", "utt2spk"]).crop(300).sliding_cmvn(window=300, center=True)
    loader = TorchLoader(data.batches(max_frames=args.max_frames, seed=17), num_workers=args.workers)
    names = {name for _, name in kio.read([f"ark:{folder}/utt2spk" for folder in args.data], kind="token")}
    speakers = {name: number for number, name in enumerate(sorted(names))}

    torch.manual_seed(17)
    model = nn.parallel.DistributedDataParallel(SpeakerNet(data[0]["feats"].shape[1], len(speakers)))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    parts = {"model": model.module, "optimizer": optimizer, "loader": loader}
    checkpoint = args.exp / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)

    steps = 0
    with open(args.exp / f"rank{dist.get_rank()}.jsonl", "a", buffering=1) as log:
        for epoch in range(loader.epoch, args.epochs):
            loader.set_epoch(epoch)
            for batch in loader:
                loss = train_step(model, optimizer, batch, speakers)
                print(json.dumps({"epoch": epoch, "loss": loss, "keys": batch.keys}), file=log)
                steps += 1
                if steps == args.stop_after:
                    break
                if steps % args.save_every == 0:
                    save(checkpoint, parts)
            save(checkpoint, parts)
            if dist.get_rank() == 0:
                print(f"epoch {epoch}: {json.dumps(loader.stats())}", flush=True)
            if steps == args.stop_after:
                break
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
