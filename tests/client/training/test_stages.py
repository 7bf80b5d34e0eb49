"""A dataset goes by what its stages declare. The stages here exist only to prove that."""

from dataclasses import replace

import numpy as np
import pytest

import kio_client as kio
from kio_client.core.keys import to_texts
from kio_client.core.rng import draw
from kio_client.corpora.schema import FieldDescription
from kio_client.training._stages.base import Stage
from tests.support.data_dirs import assert_padded, write_lines

HOP = 80
SAMPLES = {"a": 16000, "b": 8000, "c": 4040, "d": 4000}


class Framing(Stage):
    """Turns "wav" into "feats", with a frame for each HOP samples."""

    name = "framing()"

    def __init__(self, given, keep=False):
        fields = {name: replace(each, per_frame=False) for name, each in given.fields.items()}
        if not keep:
            del fields["wav"]
        feats = FieldDescription("float_matrix", per_frame=True, rate=100, dim=HOP)
        self.schema = replace(given, fields={"feats": feats, **fields}, main="feats")

    def lengths(self, field, before):
        return before.of("wav") // HOP if field == "feats" else before.of(field)

    def apply(self, example, operand, context):
        wave = example["wav"] if "wav" in self.schema.fields else example.pop("wav")
        example["feats"] = framed(wave.samples[0].astype(np.float32))


class Repeating(Stage):
    """Repeats each frame a number of times that is drawn for each utterance and epoch."""

    name = "repeating()"

    def __init__(self, given):
        self.schema = given

    def lengths(self, field, before):
        keys = to_texts(before.corpus.keys.take(before.rows))
        return before.of(field) * [1 + draw(before.seed, before.epoch, key) % 3 for key in keys]

    def apply(self, example, operand, context):
        example["feats"] = example["feats"].repeat(1 + draw(*context[:3]) % 3, axis=0)


def framed(samples):
    return samples[: len(samples) // HOP * HOP].reshape(-1, HOP)


@pytest.fixture
def samples():
    return {key: np.arange(length, dtype=np.float32) for key, length in SAMPLES.items()}


@pytest.fixture
def audio(tmp_path, samples):
    with kio.create(f"ark,scp:{tmp_path}/wav.ark,{tmp_path}/wav.scp", "wave") as writer:
        for key, each in samples.items():
            writer.write(key, kio.WaveData(8000, each[None]))
    write_lines(tmp_path / "text", [f"{key} some words" for key in samples])
    return kio.Dataset(tmp_path)


@pytest.fixture
def feats(audio):
    return audio._then(Framing(audio._schema))


def test_filter_and_batches_count_the_new_field(feats, samples):
    assert (feats.fields, feats.lengths.tolist()) == (["feats", "text"], [200, 100, 50, 50])
    assert feats.filter(min_frames=51, max_frames=100).keys() == ["b"]
    loader = feats.batches(max_frames=200, shuffle=False, pad={"feats": 0.0})
    batches = list(loader)
    assert [batch.keys for batch in batches] == [["a"], ["b", "c"], ["d"]]
    for batch in batches:
        assert_padded(batch, "feats", {key: framed(each) for key, each in samples.items()})
    assert loader.stats()["frames"] == 400


def test_a_crop_counts_samples_before_the_stage_and_frames_after_it(audio, samples):
    late = audio._then(Framing(audio._schema, keep=True)).crop(60)
    assert late.lengths.tolist() == [len(example["feats"]) for example in late] == [60, 60, 50, 50]
    np.testing.assert_array_equal(late["a"]["feats"], kio.transforms.crop(framed(samples["a"]), 60, key="a"))
    assert late["a"]["wav"].data.shape == (1, 16000)

    early = audio.crop(4800)
    early = early._then(Framing(early._schema))
    assert early.lengths.tolist() == [len(example["feats"]) for example in early] == [60, 60, 50, 50]


def test_descriptions_pass_through_later_stages(audio, feats):
    assert audio._schema.fields["wav"] == FieldDescription("wave", per_frame=True, scale=32768)
    data = feats.deltas().subsample(4).splice(1, 0).transform(np.ones((7, 6 * HOP))).cmvn(by="utterance")
    assert data._schema.fields["feats"] == FieldDescription("float_matrix", per_frame=True, rate=25, dim=7)
    assert data["a"]["feats"].shape == (50, 7)

    mapped = data.map(np.negative, "feats")._schema.fields
    assert mapped == {
        "feats": FieldDescription(per_frame=True, rate=25),
        "text": FieldDescription("token_vector"),
    }


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (lambda audio, feats: audio.deltas(), "needs a field of matrices, which 'wav' is not"),
        (lambda audio, feats: feats.map(abs, "wav"), "no field 'wav'; the fields are feats, text"),
        (lambda audio, feats: feats.deltas().transform(np.eye(HOP)), "transform.*240 or 241 columns"),
        (lambda audio, feats: feats.cmvn(np.ones((2, 41))), r"cmvn.*shape \(2, 81\)"),
    ],
)
def test_a_chain_that_makes_no_sense_is_refused_when_it_is_built(audio, feats, chain, message):
    with pytest.raises(kio.UsageError, match=message):
        chain(audio, feats)


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_plan_knows_lengths_that_are_drawn_for_each_epoch(feats, shuffle):
    loader = feats._then(Repeating(feats._schema)).batches(max_frames=600, seed=3, shuffle=shuffle)
    totals = set()
    for epoch in range(8):
        loader.set_epoch(epoch)
        batches = list(loader)
        assert max(batch["feats"][..., 0].size for batch in batches) <= 600
        totals.add(sum(batch.lengths["feats"].sum() for batch in batches))
    assert len(totals) > 1
