"""The data side of a trainer: goes twice through the Kaldi data dir at the URL that it is given."""

import sys

import kio_client as kio

loader = kio.Dataset(sys.argv[1], fields=["feats", "text"]).batches(max_frames=20_000, seed=17)
for epoch in range(2):
    loader.set_epoch(epoch)
    utterances = frames = 0
    for batch in loader:
        utterances += len(batch.keys)
        frames += batch.lengths["feats"].sum()
    print(f"epoch {epoch}: {utterances} utterances, {frames} frames", flush=True)
