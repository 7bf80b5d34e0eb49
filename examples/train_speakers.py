"""Trains a small speaker model from Kaldi data dirs, and writes an embedding for each utterance.

    torchrun --standalone --nproc-per-node 2 examples/train_speakers.py kio://data1+data2/data/train exp/spk

Stop it at any time and run it again, with more or fewer processes: it goes on from its last checkpoint.
When it has finished, kio.read("scp:exp/spk/embeddings.*.scp") gives the embeddings of all ranks.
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

SPEEDS = [0.9, 1.0, 1.1]


class SpeakerNet(nn.Module):
    def __init__(self, dim: int, classes: int) -> None:
        super().__init__()
        self.frames = nn.Sequential(nn.Linear(dim, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())
        self.output = nn.Linear(64, classes)

    def embed(self, feats: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        real = torch.arange(feats.shape[1]) < lengths[:, None]
        return (self.frames(feats) * real[..., None]).sum(1) / lengths.clamp(min=1)[:, None]

    def forward(self, feats: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return self.output(self.embed(feats, lengths))


def open_data(folders: list[str], stored: bool) -> tuple[kio.Dataset, kio.Dataset]:
    """Chunks of two seconds to train on, and the whole utterances."""
    data = kio.Dataset(folders, fields=["feats" if stored else "wav", "utt2spk"]).encode("utt2spk")
    if stored:
        chunks, whole = data.crop(seconds=2, pad="repeat"), data
    else:
        audio = data.mono().resample(16000)
        chunks, whole = audio.speed(SPEEDS).crop(seconds=2, pad="repeat").fbank(40), audio.fbank(40)
    return chunks.cmvn(by="utterance"), whole.cmvn(by="utterance")


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: TensorBatch) -> float:
    """Returns the mean loss over all ranks, whose batches all have the same size."""
    # A change of speed moves the pitch too, so each speed of a speaker is a class of its own.
    speeds = batch["speed"].tolist() if "speed" in batch else [1.0] * len(batch)
    targets = batch["utt2spk"] * len(SPEEDS) + torch.tensor([SPEEDS.index(speed) for speed in speeds])
    loss = nn.functional.cross_entropy(model(batch["feats"], batch.lengths["feats"]), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    dist.all_reduce(total := loss.detach())
    return float(total) / dist.get_world_size()


def save(path: Path, parts: dict) -> None:
    """Every rank has the same state, so one writes it. The rename keeps a kill from leaving half a file."""
    if dist.get_rank() == 0:
        torch.save({name: part.state_dict() for name, part in parts.items()}, path.with_suffix(".new"))
        path.with_suffix(".new").replace(path)


def train(net: SpeakerNet, chunks: kio.Dataset, args: argparse.Namespace) -> bool:
    """Returns whether it has finished the last epoch."""
    batches = chunks.batches(speakers=args.speakers, per_speaker=args.per_speaker, seed=17)
    loader = TorchLoader(batches, num_workers=args.workers)
    model = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    parts = {"model": net, "optimizer": optimizer, "loader": loader}
    checkpoint = args.exp / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)

    steps = 0
    with open(args.exp / f"rank{dist.get_rank()}.jsonl", "a", buffering=1) as log:
        for epoch in range(loader.epoch, args.epochs):
            loader.set_epoch(epoch)
            for batch in loader:
                loss = train_step(model, optimizer, batch)
                print(json.dumps({"epoch": epoch, "loss": loss, "keys": batch.keys}), file=log)
                steps += 1
                if steps % args.save_every == 0 or steps == args.stop_after:
                    save(checkpoint, parts)
                if steps == args.stop_after:
                    return False
            save(checkpoint, parts)
            if dist.get_rank() == 0:
                print(f"epoch {epoch}: {json.dumps(loader.stats())}", flush=True)
    return True


@torch.no_grad()
def write_embeddings(net: SpeakerNet, data: kio.Dataset, exp: Path) -> None:
    """Each rank writes a table of its own. Together they have every utterance once."""
    if dist.get_rank() == 0:
        # An earlier run may have had more ranks.
        for old in exp.glob("embeddings.*"):
            old.unlink()
    dist.barrier()
    stem = exp.resolve() / f"embeddings.{dist.get_rank()}"
    with kio.create(f"ark,scp:{stem}.ark,{stem}.scp", "float_vector") as table:
        for batch in TorchLoader(data.batches(max_seconds=200, shuffle=False)):
            embeddings = net.embed(batch["feats"], batch.lengths["feats"]).numpy()
            for key, embedding in zip(batch.keys, embeddings, strict=True):
                table[key] = embedding


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", help="data dirs with wav.scp and utt2spk: paths or kio:// URLs")
    parser.add_argument("exp", type=Path, help="the folder for the checkpoint, the logs and the embeddings")
    parser.add_argument("--feats", action="store_true", help="use feats.scp, and so no change of speed")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--speakers", type=int, default=4, help="different speakers in a batch")
    parser.add_argument("--per-speaker", type=int, default=2, help="utterances of each of them")
    parser.add_argument("--workers", type=int, default=0, help="DataLoader workers for each rank")
    parser.add_argument("--save-every", type=int, default=100, help="steps between checkpoints")
    parser.add_argument("--stop-after", type=int, help="save and stop after so many steps")
    args = parser.parse_args()
    args.exp.mkdir(parents=True, exist_ok=True)
    dist.init_process_group("gloo")

    chunks, whole = open_data(args.data, args.feats)
    torch.manual_seed(17)
    net = SpeakerNet(chunks[0]["feats"].shape[1], len(chunks.labels("utt2spk")) * len(SPEEDS))
    if train(net, chunks, args):
        write_embeddings(net.eval(), whole, args.exp)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
