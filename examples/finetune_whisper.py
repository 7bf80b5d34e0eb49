"""Fine-tunes Whisper on a Kaldi data dir with transformers' Trainer, and transcribes a few utterances.

    torchrun --standalone --nproc-per-node 2 examples/finetune_whisper.py kio://data1/data/train exp/whisper

Stop it at any time and run it again, with more or fewer processes: it goes on from its last checkpoint.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import torch
from transformers import TrainingArguments, WhisperForConditionalGeneration, WhisperTokenizer
from transformers.trainer_utils import get_last_checkpoint

import kio_client as kio
from kio_client.adapters.torch import TensorBatch, TorchLoader
from kio_client.adapters.transformers import KioTrainer

IGNORED = -100
"""The label that the loss leaves out."""


def front_end(data_dir: str, model: WhisperForConditionalGeneration) -> kio.Dataset:
    audio = kio.Dataset(data_dir, fields=["wav", "text"]).filter(max_seconds=30).mono().resample(16000)
    return audio.pad_to(30).fbank(model.config.num_mel_bins, style="whisper")


def input_features(batch: TensorBatch) -> torch.Tensor:
    """Whisper takes (utterances, bins, frames)."""
    return batch["feats"].transpose(1, 2)


def transcribe(
    model: WhisperForConditionalGeneration, tokenizer: WhisperTokenizer, data: kio.Dataset
) -> dict[str, str]:
    model.eval()
    texts = {}
    for batch in TorchLoader(data.batches(batch_size=8, shuffle=False, world_size=1), device=model.device):
        tokens = model.generate(input_features(batch), language=tokenizer.language, max_new_tokens=100)
        texts.update(zip(batch.keys, tokenizer.batch_decode(tokens, skip_special_tokens=True), strict=True))
    return texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_dir", help="a path or URL, with wav.scp and text")
    parser.add_argument("exp", type=Path, help="the folder for checkpoints")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--language", default="en")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=4, help="for each process")
    args = parser.parse_args()

    model = WhisperForConditionalGeneration.from_pretrained(args.model)
    model.freeze_encoder()
    tokenizer = WhisperTokenizer.from_pretrained(args.model, language=args.language, task="transcribe")
    data = front_end(args.data_dir, model)
    # The model puts the first token, which starts every transcript, before the labels itself.
    labelled = data.tokenize(lambda text: tokenizer(f" {text}").input_ids[1:])

    trainer = KioTrainer(
        model,
        TrainingArguments(
            args.exp,
            max_steps=args.steps,
            learning_rate=1e-5,
            logging_steps=1,
            save_steps=10,
            save_total_limit=2,
            use_cpu=not torch.cuda.is_available(),
        ),
        train_dataset=labelled.batches(batch_size=args.batch_size, drop_last=True, pad={"tokens": IGNORED}),
        inputs=lambda batch: {"input_features": input_features(batch), "labels": batch["tokens"]},
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint(args.exp) if args.exp.exists() else None)

    if trainer.is_world_process_zero():
        for key, text in transcribe(model, tokenizer, data.subset(range(min(len(data), 5)))).items():
            print(key, text.strip())


if __name__ == "__main__":
    main()
