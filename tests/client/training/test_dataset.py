import pickle
import shutil

import kaldi_native_io as knio
import numpy as np
import pytest

import kio_client as kio
from tests.support.data_dirs import LENGTHS, assert_padded, make_data_dir, write_lines, write_table


def assert_holds(data, *folders):
    assert data.keys() == [key for folder in folders for key in folder.keys]
    for folder in folders:
        for key, example in zip(folder.keys, data.__getitems__(folder.keys), strict=True):
            np.testing.assert_array_equal(example["feats"], folder.feats[key])
            assert (example["text"], example["utt2spk"]) == (folder.text[key], folder.utt2spk[key])


def problems(data):
    return {problem.reason: (problem.count, problem.examples) for problem in data.report.problems}


@pytest.mark.parametrize("preload", [False, True])
def test_a_data_dir_is_joined_by_key(train, reach, preload):
    train.rewrite("text", reversed)
    data = kio.Dataset(reach(train.path), preload=preload)
    assert_holds(data, train)
    assert (len(data), data.fields, tuple(data.lengths)) == (12, ["feats", "text", "utt2spk"], LENGTHS)
    assert [example["text"] for example in data] == list(train.text.values())
    assert data[-1]["text"] == data[np.int64(11)]["text"] == data[train.keys[11]]["text"]
    assert data[0]["feats"].flags.writeable
    assert train.keys[0] in data
    assert "other" not in data
    with pytest.raises(kio.MissingKeyError, match="'other'"):
        data["other"]
    with pytest.raises(IndexError):
        data[12]


def test_data_dirs_on_different_nodes_are_one_dataset(train, shared_server, tmp_path):
    near = make_data_dir(tmp_path / "near", [8, 40, 22], prefix="n", seed=1)
    data = kio.Dataset([f"{shared_server.url}/{train.path.relative_to(shared_server.root)}", near.path])
    assert_holds(data, train, near)
    [batch] = data.batches(batch_size=100)
    assert_padded(batch, "feats", train.feats | near.feats)


def test_named_tables_detect_their_kinds(train, reach):
    vectors = {key: np.full(30, number, np.float32) for number, key in enumerate(train.keys)}
    write_table(knio.FloatVectorWriter, train.path / "xvector", vectors)
    write_lines(train.path / "label", (f"{key} {number}" for number, key in enumerate(train.keys)))
    folder = reach(train.path)
    data = kio.Dataset(
        {
            "xvector": f"{folder}/xvector.scp",
            "fbank": [f"scp:{folder}/feats.scp"],
            "text": f"ark:{folder}/text",
            "label": kio.Field(f"ark:{folder}/label", kind="int32"),
        }
    )
    assert tuple(data.lengths) == LENGTHS
    [batch] = data.batches(batch_size=12)
    assert_padded(batch, "fbank", train.feats)
    assert_padded(batch, "xvector", vectors)
    assert batch["label"].tolist() == list(map(train.keys.index, batch.keys))
    assert batch["text"] == [train.text[key] for key in batch.keys]


def test_every_problem_of_a_join_is_reported_at_once(train, with_ali):
    keys = train.keys
    train.rewrite("text", lambda lines: [*lines[2:], "stray word"])
    train.rewrite("text", lambda lines: [keys[2], *lines[1:]])
    train.rewrite("feats.scp", lambda lines: [*lines, lines[3]])
    labels = {key: [0] * (len(feats) - (key == keys[4])) for key, feats in train.feats.items()}
    write_table(knio.Int32VectorWriter, train.path / "ali", labels)

    with pytest.raises(
        kio.DataError, match=r'(?s)6 of 13 keys.*2 without \'text\': \'s0-0000\'.*missing="drop"'
    ):
        with_ali()
    data = with_ali(missing="drop")
    assert data.keys() == keys[5:]
    assert keys[0] not in data
    assert str(data.report).startswith("7 kept, 6 dropped")
    assert problems(data) == {
        "without 'feats'": (1, ("stray",)),
        "without 'utt2spk'": (1, ("stray",)),
        "without 'ali'": (1, ("stray",)),
        "without 'text'": (2, (keys[0], keys[1])),
        "with an empty transcript": (1, (keys[2],)),
        "more than once in 'feats'": (1, (keys[3],)),
        "whose 'ali' and 'feats' differ in length": (1, (keys[4],)),
    }
    loader = data.batches(batch_size=4)
    for batch in loader:
        assert_padded(batch, "feats", train.feats)
    assert loader.stats()["dropped"] == 6
    assert with_ali(missing="drop", allow_empty_text=True)[keys[2]]["text"] == []


def test_a_key_in_two_data_dirs_is_a_duplicate(train):
    with pytest.raises(kio.DataError, match=r"(?s)12 more than once in 'feats'.*leaves 0 keys"):
        kio.Dataset([train.path, train.path], missing="drop")


@pytest.mark.parametrize(
    ("change", "hint"),
    [
        (lambda line: line.replace(" ", "\xa0", 1), r"'s0-0001' and 's0-0001\\xa0.*U\+00A0 no-break space"),
        (lambda line: "\u200b" + line, r"U\+200B zero width space"),
        (str.upper, "'s0-0001' and 'S0-0001' look alike"),
    ],
)
def test_a_failed_join_points_out_keys_that_look_alike(train, change, hint):
    train.rewrite("text", lambda lines: [lines[0], change(lines[1]), *lines[2:]])
    with pytest.raises(kio.DataError, match=hint):
        kio.Dataset(train.path)


def test_labels_follow_the_frames_if_their_lengths_say_so(train):
    def opened(length, **options):
        labels = {key: [7] * length(len(feats)) for key, feats in train.feats.items()}
        write_table(knio.Int32VectorWriter, train.path / "ids", labels)
        field = kio.Field(train.path / "ids.ark", "int32_vector", **options)
        return kio.Dataset(train.path, tables={"ids": field})

    for length in (lambda frames: frames + 3, lambda frames: frames * 10 // 9):
        with pytest.raises(kio.DataError, match="12 whose 'ids' and 'feats' differ in length"):
            opened(length)
    with pytest.raises(kio.DataError, match="12 whose 'ids'"):
        opened(lambda frames: frames // 3, per_frame=True)
    with pytest.raises(kio.UsageError, match="per_frame=False"):
        opened(lambda frames: frames // 3).crop(5)
    assert len(opened(lambda frames: frames // 3, per_frame=False).crop(5)[0]["ids"]) == 10
    assert len(opened(lambda frames: frames // 3).subsample(3)[0]["ids"]) == 10


def test_labels_in_a_text_file_follow_the_frames(train):
    lines = (" ".join([key, *map(str, range(len(feats)))]) for key, feats in train.feats.items())
    write_lines(train.path / "phones", lines)
    example = kio.Dataset(train.path, ["phones", "feats", "text"]).crop(5)[0]
    np.testing.assert_array_equal(example["feats"], train.feats["s0-0000"][list(map(int, example["phones"]))])
    assert example["text"] == train.text["s0-0000"]


def test_what_a_crop_cannot_keep_aligned_is_refused(root, train):
    slow = {key: feats[::10] for key, feats in train.feats.items()}
    write_table(knio.FloatMatrixWriter, root / "slow", slow)
    with pytest.raises(kio.UsageError, match="cannot keep 'ivector' aligned"):
        kio.Dataset(train.path, tables={"ivector": root / "slow.scp"}).crop(5)
    with pytest.raises(kio.UsageError, match="'copy' comes from map"):
        kio.Dataset(train.path).map(lambda example: {**example, "copy": example["feats"]}).crop(5)[0]

    chunks = make_data_dir(root / "chunks", [20] * 3).path
    with pytest.raises(kio.UsageError, match="cannot keep 'pitch' aligned"):
        kio.Dataset(chunks, tables={"pitch": chunks / "vad.scp"}).crop(5)
    assert kio.Dataset(chunks, ["feats", "vad"]).crop(5)[0]["vad"].shape == (5,)


@pytest.mark.parametrize(
    ("dtype", "fitting", "unfit"),
    [("int32", -100, -0.5), ("int32", -1.0, 2**40), ("uint8", 255, np.int64(-100)), ("bool", 1, -100)],
)
def test_an_added_field_is_padded_only_with_what_it_can_hold(root, dtype, fitting, unfit):
    data = kio.Dataset(make_data_dir(root / "two", [3, 2]).path)
    data = data.map(lambda example: {**example, "y": np.zeros(len(example["feats"]), dtype)})
    [batch] = data.batches(batch_size=2, shuffle=False, pad={"y": fitting})
    assert sorted(batch["y"][:, -1].tolist()) == sorted([0, fitting])
    with pytest.raises(kio.UsageError, match=f"'y' holds {dtype} values"):
        list(data.batches(batch_size=2, pad={"y": unfit}))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: data.subset([True, False]), "not a mask"),
        (lambda data: data.batches(batch_size=1, pad={"ali": 0.5}), "holds whole numbers"),
        (lambda data: data.batches(batch_size=1, pad={"ali": np.nan}), "holds whole numbers"),
        (lambda data: data.batches(batch_size=1, pad={"feats": "0"}), "a number for each field"),
    ],
)
def test_arguments_that_would_be_misread_are_refused(train, call, message):
    ali = kio.Field(train.path / "ali.ark", "int32_vector")
    with pytest.raises(kio.UsageError, match=message):
        call(kio.Dataset(train.path, tables={"ali": ali}))


@pytest.mark.parametrize("error", [-5, 5])
@pytest.mark.parametrize("preload", [False, True])
def test_a_stale_utt2num_frames_is_an_error(train, reach, with_ali, error, preload):
    train.rewrite("utt2num_frames", lambda lines: [f"s0-0000 {31 + error}", *lines[1:]])
    stale = pytest.raises(
        kio.DataError, match=f"utt2num_frames, key 's0-0000'.* {31 + error} frames.* has 31"
    )
    data = kio.Dataset(reach(train.path), preload=preload)
    for each in (data, data.crop(10), data.deltas()):
        with stale:
            list(each.batches(max_frames=200))
    with stale:
        with_ali(missing="drop")
    assert tuple(with_ali(exact_lengths=True).lengths) == LENGTHS


@pytest.mark.parametrize("length", ["many", "-3", "inf"])
def test_a_malformed_utt2num_frames_is_named(train, length):
    train.rewrite("utt2num_frames", lambda lines: [lines[0] + " \r", f"s0-0001 {length}", *lines[2:]])
    with pytest.raises(kio.DataError, match=f"utt2num_frames, key 's0-0001': '{length}' is not a length"):
        kio.Dataset(train.path)


def test_lengths_that_utt2num_frames_lacks_come_from_the_headers(train, reach):
    train.rewrite("utt2num_frames", lambda lines: lines[5:])
    assert tuple(kio.Dataset(reach(train.path)).lengths) == LENGTHS
    (train.path / "utt2num_frames").unlink()
    assert tuple(kio.Dataset(reach(train.path)).lengths) == LENGTHS


def test_a_permissive_table_reports_what_it_cannot_read(train, reach):
    train.rewrite("feats.scp", lambda lines: [lines[0].replace("feats.ark", "gone.ark"), *lines[1:]])
    data = kio.Dataset({"feats": f"scp,p:{reach(train.path)}/feats.scp"}, missing="drop")
    assert (data.keys(), tuple(data.lengths)) == (train.keys[1:], LENGTHS[1:])


def test_a_long_text_file_stays_on_its_node(train, reach, monkeypatch):
    monkeypatch.setattr("kio_client.corpora.fields._HELD_TEXT_BYTES", 10)
    data = kio.Dataset(reach(train.path))
    assert_holds(data, train)
    assert "größe".encode() not in pickle.dumps(data)


def test_subset_and_filter(train):
    data = kio.Dataset(train.path)
    few = data.subset([train.keys[5], 2, 0])
    assert (few.keys(), few.lengths.tolist()) == ([train.keys[n] for n in (5, 2, 0)], [23, 57, 31])
    assert few[1]["text"] == train.text[train.keys[2]]
    assert train.keys[1] in data
    assert train.keys[1] not in data.subset([0])
    assert data.filter(min_frames=12, max_frames=23).lengths.tolist() == [12, 23, 18, 15]
    assert data.subsample(2).filter(max_frames=6).lengths.tolist() == [6, 5]
    nothing = data.filter(min_frames=1000).batches(batch_size=2)
    assert (len(nothing), list(nothing)) == (0, [])
    with pytest.raises(kio.UsageError, match="'s0-0000' twice"):
        data.subset([0, train.keys[0]])


@pytest.mark.parametrize("bound", [{"min_frames": 50}, {"min_seconds": 0.5}])
def test_a_filter_after_select_voiced_warns_that_it_counts_all_frames(train, bound):
    data = kio.Dataset(train.path)
    with pytest.warns(UserWarning, match="counts the frames before select_voiced") as caught:
        assert data.select_voiced().filter(**bound).keys() == data.filter(**bound).keys()
    assert [each.filename for each in caught] == [__file__]


def test_split(root):
    folder = make_data_dir(root / "many", [10] * 100, speakers=10)
    data = kio.Dataset(folder.path, ["feats"])
    for by_speaker in (False, True):
        train, valid = data.split(0.2, seed=1, by_speaker=by_speaker)
        assert len(valid) == 20
        assert sorted(train.keys() + valid.keys()) == folder.keys
        assert valid.keys() == data.split(20, seed=1, by_speaker=by_speaker)[1].keys()
        assert valid.keys() != data.split(20, seed=2, by_speaker=by_speaker)[1].keys()
        shared = {folder.utt2spk[key] for key in train.keys()} & {folder.utt2spk[key] for key in valid.keys()}  # noqa: SIM118
        assert bool(shared) != by_speaker
    with pytest.raises(kio.UsageError, match="1 speakers"):
        data.subset(range(10)).split(0.5, by_speaker=True)


def test_a_pickle_reconnects_and_stays_pinned_to_its_files(train, reach):
    data = kio.Dataset(reach(train.path))
    assert train.keys[0] in data
    pickled = pickle.dumps(data)
    assert (train.path / "feats.ark").read_bytes()[60:120] not in pickled
    assert_holds(pickle.loads(pickled), train)
    shutil.rmtree(train.path)
    make_data_dir(train.path, seed=5)
    with pytest.raises(kio.ChangedError):
        pickle.loads(pickled)[0]


def test_a_preloaded_pickle_has_its_data_still_compressed(root, reach):
    folder = make_data_dir(root / "big", [400] * 10, dim=40)
    data = kio.Dataset(reach(folder.path), preload=True)
    pickled, normalized = pickle.dumps(data), pickle.dumps(data.cmvn().select_voiced())
    shutil.rmtree(folder.path)
    assert len(pickled) < 1.1 * 400 * 10 * 40
    assert_holds(pickle.loads(pickled), folder)
    assert pickle.loads(normalized)[0]["feats"].shape == (267, 40)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda path: kio.Dataset(path / "none"), kio.MissingFileError, "none"),
        (lambda path: kio.Dataset(path, ["wav"]), kio.MissingFileError, r"no wav\.scp.*feats\.scp"),
        (lambda path: kio.Dataset(path / "feats.scp"), kio.UsageError, "is a table"),
        (lambda path: kio.Dataset(path / "feats.ark.gz"), kio.UsageError, "is a table"),
        (lambda path: kio.Dataset([]), kio.UsageError, "a data dir"),
        (lambda path: kio.Dataset({}), kio.UsageError, "at least one"),
        (lambda path: kio.Dataset(path, missing="skip"), kio.UsageError, "'error' or 'drop'"),
        (lambda path: kio.Dataset({"ali": path / "ali.ark"}), kio.KioError, "int32_vector"),
        (lambda path: kio.Dataset({"x": [path / "feats.scp", path / "vad.scp"]}), kio.DataError, "one kind"),
        (lambda path: kio.Dataset(path)[1:3], kio.UsageError, "subset"),
        (lambda path: kio.Dataset(path).split(1.5), kio.UsageError, "validation"),
    ],
)
def test_mistakes_get_clear_errors(train, call, error, message):
    with pytest.raises(error, match=message):
        call(train.path)
