import gzip
import pickle

import kaldi_native_io as knio
import numpy as np
import pytest

import kio_client as kio
from kio_client import transforms
from tests.support.data_dirs import DIM, assert_padded, make_data_dir, read_matrices, write_table

CMVN = "apply-cmvn --utt2spk=ark:utt2spk scp:cmvn.scp ark:- ark:-"
OWN_STATS = "'ark:compute-cmvn-stats scp:feats.scp ark:- |'"
GLOBAL_STATS = "'matrix-sum scp:cmvn.scp - |'"

# The folder's files are named as Kaldi's programs see them, from inside it.
PIPELINES = {
    CMVN: lambda data: data.cmvn(),
    CMVN.replace("--", "--norm-vars --"): lambda data: data.cmvn("scp:cmvn.scp", norm_vars=True),
    f"apply-cmvn {OWN_STATS} ark:- ark:-": lambda data: data.cmvn(by="utterance"),
    f"apply-cmvn --norm-vars {OWN_STATS} ark:- ark:-": lambda data: data.cmvn(by="utterance", norm_vars=True),
    f"apply-cmvn {GLOBAL_STATS} ark:- ark:-": lambda data: data.cmvn(by="global"),
    "apply-cmvn --norm-vars global.mat ark:- ark:-": lambda data: data.cmvn("global.mat", norm_vars=True),
    "apply-cmvn-sliding ark:- ark:-": lambda data: data.sliding_cmvn(),
    "apply-cmvn-sliding --norm-vars ark:- ark:-": lambda data: data.sliding_cmvn(norm_vars=True),
    "apply-cmvn-sliding --center --cmn-window=31 --norm-vars ark:- ark:-": lambda data: data.sliding_cmvn(
        center=True, window=31, norm_vars=True
    ),
    "apply-cmvn-sliding --cmn-window=20 --min-cmn-window=7 ark:- ark:-": lambda data: data.sliding_cmvn(
        window=20, min_window=7
    ),
    "add-deltas ark:- ark:-": lambda data: data.deltas(),
    "add-deltas --delta-order=3 --delta-window=3 ark:- ark:-": lambda data: data.deltas(3, 3),
    "splice-feats ark:- ark:-": lambda data: data.splice(),
    "splice-feats --left-context=0 --right-context=2 ark:- ark:-": lambda data: data.splice(0, 2),
    "transform-feats --utt2spk=ark:utt2spk ark:fmllr.ark ark:- ark:-": lambda data: data.transform(
        "fmllr.ark"
    ),
    "transform-feats scp:own.scp ark:- ark:-": lambda data: data.transform("scp:own.scp", by="utterance"),
    "select-voiced-frames ark:- scp:vad.scp ark:-": lambda data: data.select_voiced(),
    "subsample-feats ark:- ark:-": lambda data: data.subsample(),
    "subsample-feats --n=3 --offset=1 ark:- ark:-": lambda data: data.subsample(3, 1).filter(min_frames=1),
    "subsample-feats --n=-2 ark:- ark:-": lambda data: data.subsample(-2),
    f"{CMVN} | add-deltas ark:- ark:-": lambda data: data.cmvn().deltas(),
    f"{CMVN} | splice-feats ark:- ark:- | transform-feats lda.mat ark:- ark:-": lambda data: (
        data.cmvn().splice().transform("lda.mat")
    ),
}


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """Has utterances that are shorter than each window, and one that is longer than all."""
    folder = make_data_dir(tmp_path_factory.mktemp("recipe") / "train", [1, 2, 3, 8, 40, 99, 101, 350, 750])
    random = np.random.default_rng(0)

    def matrices(keys, *shape):
        return {key: random.normal(0, 0.3, shape).astype(np.float32) for key in keys}

    knio.FloatMatrix(random.normal(0, 0.3, (7, 9 * DIM))).write(f"{folder.path}/lda.mat", True)
    knio.DoubleMatrix([[120] * DIM + [10], [1500] * DIM + [0]]).write(f"{folder.path}/global.mat", True)
    write_table(knio.FloatMatrixWriter, folder.path / "fmllr", matrices(["s0", "s1", "s2"], DIM, DIM + 1))
    write_table(knio.FloatMatrixWriter, folder.path / "own", matrices(folder.keys, 3, DIM))
    return folder


@pytest.mark.parametrize("programs", PIPELINES)
def test_transforms_match_kaldis_programs(recipe, kaldi, monkeypatch, programs):
    monkeypatch.chdir(recipe.path)
    kaldi(f"copy-feats scp:feats.scp ark:- | {programs} > expected.ark")
    expected = read_matrices("ark:expected.ark")
    data = pickle.loads(pickle.dumps(PIPELINES[programs](kio.Dataset(recipe.path))))
    assert data.keys() == list(expected)
    for example, matrix, planned in zip(data, expected.values(), data.lengths, strict=True):
        feats = example["feats"]
        assert (feats.shape, feats.dtype, feats.flags.c_contiguous) == (matrix.shape, np.float32, True)
        np.testing.assert_allclose(feats, matrix, rtol=0, atol=1e-4)
        assert planned >= len(feats) if "voiced" in programs else planned == len(feats)


@pytest.mark.parametrize(("name", "pack"), [("cmvn.ark", bytes), ("cmvn.ark.gz", gzip.compress)])
def test_a_bare_archive_may_be_one_matrix_of_global_statistics(recipe, tmp_path, monkeypatch, name, pack):
    monkeypatch.chdir(recipe.path)
    (tmp_path / name).write_bytes(pack((recipe.path / "global.mat").read_bytes()))
    data = kio.Dataset(recipe.path)
    for got, wanted in zip(data.cmvn(tmp_path / name, by="global"), data.cmvn("global.mat"), strict=True):
        np.testing.assert_array_equal(got["feats"], wanted["feats"])


@pytest.mark.parametrize(
    "function",
    [
        transforms.cmvn,
        transforms.sliding_cmvn,
        transforms.deltas,
        transforms.splice,
        transforms.subsample,
        lambda feats: transforms.crop(feats, 100),
        lambda feats: transforms.transform(feats, np.eye(DIM)),
        lambda feats: transforms.select_voiced(feats, np.ones(len(feats))),
    ],
)
@pytest.mark.parametrize("frames", [0, 20])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_return_new_arrays(function, frames, dtype):
    feats = np.asfortranarray(np.arange(frames * DIM, dtype=dtype).reshape(frames, DIM))
    feats.flags.writeable = False
    result = function(feats)
    assert (len(result), result.dtype) == (frames, dtype)
    assert result.flags.c_contiguous and result.flags.writeable


@pytest.mark.parametrize(
    "narrow",
    [
        lambda data: data.crop(20),
        lambda data: data.subsample(3, 2),
        lambda data: data.select_voiced(),
        lambda data: data.select_voiced().subsample(2).crop(7),
    ],
)
def test_labels_stay_with_their_frames(train, with_ali, narrow):
    batches = list(narrow(with_ali()).batches(max_frames=100))
    assert sum(batch.lengths["feats"].sum() for batch in batches) < sum(map(len, train.feats.values()))
    for batch in batches:
        chosen = zip(batch.keys, batch["ali"], batch.lengths["ali"], strict=True)
        assert_padded(batch, "feats", {key: train.feats[key][ali[:n]] for key, ali, n in chosen})
        assert batch["text"] == [train.text[key] for key in batch.keys]


def test_a_vad_field_is_cut_with_the_frames_it_judges(train):
    data = kio.Dataset(train.path, ["feats", "vad"]).subsample(2).select_voiced()
    np.testing.assert_array_equal(data[1]["feats"], train.feats[train.keys[1]][[0, 2, 6, 8]])


def test_a_first_crop_fetches_only_its_rows_and_changes_nothing(train, reach, fetches):
    data = kio.Dataset(reach(train.path))
    expected = {key: transforms.crop(x, 20, seed=5, epoch=2, key=key) for key, x in train.feats.items()}
    for cropped in (data.splice(0, 0).crop(20), data.crop(20)):
        loader = cropped.batches(batch_size=12, seed=5)
        loader.set_epoch(2)
        [batch] = loader
        assert_padded(batch, "feats", expected)
    whole, shapes, rows = (entries for _, entries in fetches)
    assert (max(whole.rows), max(rows.rows), sum(map(len, shapes.data))) == (70, 20, 0)

    data = data.crop(20, seed=5)
    data.set_epoch(2)
    np.testing.assert_array_equal(data[train.keys[6]]["feats"], expected[train.keys[6]])


def test_a_crop_can_start_anywhere_and_moves_with_seed_epoch_and_key():
    for cause, values in (("seed", range(60)), ("epoch", range(60)), ("key", map(str, range(60)))):
        starts = {transforms.crop(np.arange(10), 7, **{cause: value})[0] for value in values}
        assert starts == {0, 1, 2, 3}


def test_map_changes_examples_or_one_field(train):
    data = kio.Dataset(train.path).map(lambda example: {"x": example["feats"][:4], "n": len(example["text"])})
    [batch] = data.map(np.negative, "x").deltas(0, field="x").batches(batch_size=12)
    assert_padded(batch, "x", {key: -feats[:4] for key, feats in train.feats.items()})
    assert batch["n"].tolist() == [len(train.text[key]) for key in batch.keys]


def test_a_random_map_depends_only_on_seed_epoch_and_key(train):
    data = kio.Dataset(train.path).map(lambda _, rng: rng.random(), "text", random=True)

    def drawn(epoch=0, **settings):
        loader = data.batches(**settings)
        loader.set_epoch(epoch)
        return {pair for batch in loader for pair in zip(batch.keys, batch["text"], strict=True)}

    first = drawn(batch_size=5)
    assert len({number for _, number in first}) == 12
    assert first == drawn(max_frames=80, shuffle=False)
    assert not first & (drawn(batch_size=5, seed=1) | drawn(1, batch_size=5))


def test_each_data_dir_has_its_own_speakers(root, train, reach):
    other = make_data_dir(root / "other", [20, 30], prefix="o", seed=1, speakers=1)
    other.rewrite("utt2spk", lambda lines: [line.replace(" os0", " s0") for line in lines])
    other.rewrite("cmvn.scp", lambda lines: [line[1:] for line in lines])
    data = kio.Dataset([reach(train.path), reach(other.path)], ["feats"]).cmvn()
    for keys in (train.keys[:4], other.keys):
        spoken = np.concatenate([data[key]["feats"] for key in keys])
        np.testing.assert_allclose(spoken.mean(0), 0, atol=1e-4)


def test_speakers_without_statistics_are_reported(train):
    train.rewrite("cmvn.scp", lambda lines: lines[1:])
    with pytest.raises(kio.DataError, match=r"4 whose speaker is not in .*cmvn\.scp: 's0-0000'"):
        kio.Dataset(train.path).cmvn()
    data = kio.Dataset(train.path, missing="drop").cmvn()
    assert (data.keys(), data.report.dropped) == (train.keys[4:], 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: data.deltas(window=0), "window must be at least 1"),
        (lambda data: data.subsample(0), "n must be positive"),
        (lambda data: data.crop(0), "length must be at least 1"),
        (lambda data: data.splice(field="text"), "needs a field of matrices"),
        (lambda data: data.cmvn(by="spk"), "'speaker' or"),
        (lambda data: data.cmvn(np.ones((2, 6)), by="speaker"), "rspecifier of a table"),
        (lambda data: data.deltas().cmvn()[0], r"key 's0-0000'.*shape \(2, 16\), not \(2, 6\)"),
        (lambda data: data.cmvn(np.zeros((2, 6)))[0], "count 0 frames"),
        (lambda data: data.transform(np.eye(45))[0], "5 or 6 columns"),
        (lambda data: data.subsample(2).select_voiced()[0], "16 frames, but the VAD"),
        (lambda data: data.map(len)[0], "must return a dict"),
    ],
)
def test_mistakes_get_clear_errors(train, call, message):
    with pytest.raises(kio.UsageError, match=message):
        call(kio.Dataset(train.path))
