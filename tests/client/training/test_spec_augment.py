import random

import numpy as np
import pytest

import kio_client as kio

NO_MASKS = {"p": 1, "freq_masks": 0, "time_masks": 0}


def dataset(folder, feats, **tables):
    """Each table is a list of arrays, one for each utterance."""
    fields = {}
    for name, arrays in {"feats": feats, **tables}.items():
        kind = "int32_vector" if name == "ali" else "float_matrix"
        fields[name] = kio.Field(f"ark:{folder}/{name}.ark", kind)
        with kio.create(f"ark:{folder}/{name}.ark", kind) as table:
            for number, array in enumerate(arrays):
                table[f"u{number}"] = array
    return kio.Dataset(fields, preload=True)


def ramp(frames, bins=4):
    """Each frame holds its own number."""
    return np.repeat(np.arange(frames, dtype=np.float32)[:, None], bins, axis=1)


def noise(frames, bins=80):
    return np.random.default_rng(frames).normal(3, 1, (frames, bins)).astype(np.float32)


def test_masks_are_whole_bins_and_frames_of_the_utterances_own_mean(tmp_path):
    feats = [noise(frames) for frames in range(700, 1500, 40)]
    [batch] = (
        dataset(tmp_path, feats).spec_augment(p=1, time_warp=0).batches(batch_size=20, pad={"feats": -9})
    )
    counts = []
    for key, row in zip(batch.keys, batch["feats"], strict=True):
        old = feats[int(key[1:])]
        changed = row[: len(old)] != old
        frames, bins = changed.all(1), changed.all(0)
        assert np.array_equal(changed, frames[:, None] | bins)
        assert (row[: len(old)][changed] == old.mean()).all() and (row[len(old) :] == -9).all()
        counts.append((frames.mean(), bins.sum()))
    assert (np.max(counts, axis=0) <= (0.15, 52)).all() and (np.mean(counts, axis=0) > (0.04, 15)).all()


def test_the_warp_moves_the_labels_with_the_frames(tmp_path):
    lengths = range(150, 450, 10)
    data = dataset(tmp_path, map(ramp, lengths), ali=map(np.arange, lengths), pitch=map(ramp, lengths))
    shifts = []
    for frames, example in zip(lengths, data.spec_augment(**NO_MASKS), strict=True):
        assert abs(example["feats"][:, 0] - example["ali"]).max() < 0.6
        assert np.array_equal(example["pitch"][:, 0], example["ali"])
        shifts.append(abs(example["ali"] - np.arange(frames)).max())
    assert shifts[:2] == [0, 0] and 60 < max(shifts) <= 80


def test_labels_that_cannot_follow_the_warp_are_refused(tmp_path):
    data = dataset(tmp_path, [ramp(300), ramp(600)], ali=[np.arange(100), np.arange(200)])
    with pytest.raises(kio.UsageError, match="unless time_warp=0, cannot keep 'ali' aligned"):
        data.spec_augment()
    assert data.spec_augment(time_warp=0)[0]["ali"].tolist() == list(range(100))
    data = dataset(tmp_path, [ramp(300)]).map(lambda example: {**example, "loud": example["feats"][:, 0] > 9})
    with pytest.raises(kio.UsageError, match=r"'loud' comes from map\(\)"):
        data.spec_augment(p=1)[0]


def test_any_size_of_matrix_is_taken(tmp_path):
    shapes = [(0, 0), (1, 1), (2, 80), (6, 13), (7, 13), (161, 3), (162, 3)]
    data = dataset(tmp_path, [np.ones(shape, np.float32) for shape in shapes]).spec_augment(p=1)
    for shape, example in zip(shapes, data, strict=True):
        np.testing.assert_allclose(example["feats"], np.ones(shape), rtol=1e-5)


def test_what_is_stored_or_kept_by_a_function_is_not_written_to(tmp_path):
    kept = noise(300)
    data = dataset(tmp_path, [kept])
    for source in (data, data.map(lambda _: kept, "feats")):
        [batch] = source.spec_augment(p=1).batches(batch_size=1)
        assert not np.array_equal(batch["feats"][0], noise(300))
        assert np.array_equal(source[0]["feats"], noise(300))


def test_wrong_options_are_refused(tmp_path):
    data = dataset(tmp_path, [noise(9)])
    wrong = {"p": 2, "time_warp": -1, "freq_masks": 1.5, "time_mask_width": 0, "time_mask_fraction": 15}
    for name, value in wrong.items():
        with pytest.raises(kio.UsageError, match=f"^{name} must be"):
            data.spec_augment(**{name: value})
    with pytest.raises(kio.UsageError, match="must be a matrix of floats"):
        data.map(np.ravel, "feats").spec_augment()[0]


@pytest.mark.heavy
@pytest.mark.parametrize("frames", [100, 400, 1500])
def test_the_defaults_have_the_statistics_of_lhotses(tmp_path, frames):
    import torch
    from lhotse.dataset import SpecAugment
    from scipy.stats import ks_2samp

    def statistics(feats):
        # A mask has one value, while any two bins of an unmasked frame differ.
        masked_frames = (feats == feats[:, :1]).all(1)
        masked_bins = (feats == feats[:1]).all(0)
        shifts = (feats - old)[~masked_frames][:, masked_bins.argmin()]
        places = masked_frames.argmax(), masked_bins.argmax()
        return (
            masked_frames.sum(),
            masked_bins.sum(),
            *places,
            shifts.mean().round(),
            abs(shifts).max().round(),
        )

    old = ramp(frames, 80) + np.arange(80, dtype=np.float32)
    data, ours = dataset(tmp_path, [old]).spec_augment(), []
    for epoch in range(1000):
        data.set_epoch(epoch)
        ours.append(statistics(data[0]["feats"]))
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    theirs = [statistics(SpecAugment()(torch.from_numpy(old)[None])[0].numpy()) for _ in range(1000)]
    assert ks_2samp(ours, theirs).pvalue.min() > 0.001


@pytest.mark.heavy
def test_the_interpolation_is_torchs_bicubic():
    import torch

    from kio_client.kernels import interpolate_rows

    feats = noise(200)
    expected = torch.nn.functional.interpolate(torch.from_numpy(feats)[None, None], (250, 80), mode="bicubic")
    interpolate_rows(feats, (np.arange(200) + 0.5) * 0.8 - 0.5)
    # torch extrapolates the first row, whose position lies before the matrix.
    np.testing.assert_allclose(feats[1:], expected[0, 0, 1:200], atol=1e-3)
