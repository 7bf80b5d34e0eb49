import pickle
import sys

import numpy as np
import pytest
import sentencepiece

import kio_client as kio
from tests.support.data_dirs import write_lines

TEXT = {"a": "the cat sat", "b": "a café", "c": "the the the the dog sat on a mat", "d": "猫"}
SPEAKERS = {"a": "zoe", "b": "Émile", "c": "bob", "d": "zoe"}
WORDS = {word: 10 + n for n, word in enumerate(dict.fromkeys(" ".join(TEXT.values()).split()))}


@pytest.fixture
def data(root):
    write_lines(root / "text", [f"{key} {text}" for key, text in TEXT.items()])
    write_lines(root / "utt2spk", [f"{key} {speaker}" for key, speaker in SPEAKERS.items()])
    with kio.create(f"ark,scp:{root}/feats.ark,{root}/feats.scp", "float_matrix") as table:
        for key in TEXT:
            table[key] = np.ones((20, 2), np.float32)
    return kio.Dataset(root)


def train_model(folder, size):
    settings = {"model_type": "bpe", "vocab_size": size, "minloglevel": 2, "num_threads": 1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT.values()), model_prefix=folder / f"bpe{size}", **settings
    )
    return folder / f"bpe{size}.model"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train_model(tmp_path_factory.mktemp("model"), 30)


def tokens_of(data):
    return [example["tokens"].tolist() for example in data]


def upper(words):
    return [word.upper() for word in words]


@pytest.mark.parametrize("form", ["{}", "\ufeff{}", "crlf", "\n{}\n\n", "tabs"])
def test_a_symbol_table_as_people_save_it(data, root, reach, form):
    text = "\n".join(f"{word} {number}" for word, number in WORDS.items())
    saved = {"crlf": text.replace("\n", "\r\n"), "tabs": text.replace(" ", "\t")}.get(form, form.format(text))
    (root / "words.txt").write_bytes(saved.encode())
    tokenized = data.tokenize(reach(root / "words.txt"))
    assert tokens_of(tokenized) == [[WORDS[word] for word in text.split()] for text in TEXT.values()]
    state = data.tokenize(WORDS).batches(batch_size=2).state_dict()
    assert tokenized.batches(batch_size=2).state_dict() == state


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1\nb 2\na 3\n", "'a' is listed twice"),
        (b"a\nb\n", "'a' is followed by nothing"),
        (b"<unk>\t0\nab\t-1\n", "'ab' is followed by '-1'"),
        (b"cat k ae t\n", "'cat' is followed by 'k ae t'"),
        ("a 1\n".encode("utf-16"), "UTF-16"),
        (b"", "empty"),
    ],
)
def test_a_file_that_is_no_symbol_table(data, root, content, message):
    (root / "words.txt").write_bytes(content)
    with pytest.raises(kio.DataError, match=f"words.txt.*{message}"):
        data.tokenize(root / "words.txt")


def test_symbols_reserve_the_first_ids(data):
    reserved = {"<blk>": 0, "<unk>": 1, "<sos/eos>": 2}
    some = data.subset(["b"])
    assert some.symbols() == {**reserved, "a": 3, "café": 4}
    assert some.symbols(unit="char") == {**reserved, "<space>": 3, "a": 4, "c": 5, "f": 6, "é": 7}
    assert some.symbols(unit="char", allow="abc") == {**reserved, "<space>": 3, "a": 4, "c": 5}
    assert data.symbols(allow=["cat", "cow"]) == {**reserved, "cat": 3}
    assert some.map(lambda _: "<unk> b", "text").symbols() == {**reserved, "b": 3}
    assert tokens_of(some.tokenize(some.symbols(unit="char"), unit="char")) == [[4, 3, 5, 4, 6, 7]]


@pytest.mark.parametrize(("space", "gap"), [("▁", [9]), ("|", [9]), (" ", [9]), ("_", [])])
def test_the_gap_between_words_has_the_name_that_the_table_gives_it(data, space, gap):
    table = {"a": 1, "c": 2, "f": 3, "é": 4, space: 9}
    assert data.tokenize(table, unit="char")["b"]["tokens"].tolist() == [1, *gap, 2, 1, 3, 4]


def test_an_unknown_word_is_named_or_replaced(data):
    table = data.subset(["a"]).symbols()
    for read in (lambda each: each["b"], lambda each: each.batches(max_tokens=9)):
        with pytest.raises(kio.DataError, match="key 'b': 'a' is not in the table"):
            read(data.tokenize(table))
    assert tokens_of(data.tokenize(table, unknown="<unk>"))[:2] == [[5, 3, 4], [1, 1]]
    assert len(data.tokenize(table).subset(["a"]).batches(max_tokens=9)) == 1


def test_sentencepiece(data, model):
    processor = sentencepiece.SentencePieceProcessor(str(model))
    assert tokens_of(pickle.loads(pickle.dumps(data.tokenize(model)))) == processor.encode([*TEXT.values()])
    with pytest.raises(kio.DataError, match="key 'a': 'THE' has characters that the model lacks"):
        data.map(upper, "text").tokenize(model)[0]
    assert tokens_of(data.map(upper, "text").tokenize(model, unknown="<unk>"))[0] == processor.encode(
        "THE CAT SAT"
    )


def test_a_cut_model_and_a_missing_extra(data, model, root, monkeypatch):
    (root / "cut.model").write_bytes(model.read_bytes()[:200])
    with pytest.raises(kio.DataError, match=r"cut\.model: the SentencePiece model is cut"):
        data.tokenize(root / "cut.model")
    with pytest.raises(kio.MissingFileError):
        data.tokenize(root / "absent.model")
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    with pytest.raises(kio.UsageError, match=r"kio\[text\]"):
        data.tokenize(model)


def test_a_function_gets_the_transcript_and_runs_once_for_the_plan_and_only_if_needed(data):
    calls = []

    def code_points(text):
        calls.append(text)
        return list(map(ord, text))

    tokenized = data.map(upper, "text").tokenize(code_points)
    assert len(tokenized.batches(batch_size=2)) == 2 and not calls
    loader = tokenized.batches(max_tokens=24, pad={"tokens": -1})
    loader.set_epoch(1)
    assert len(loader) == 3 and calls == [text.upper() for text in TEXT.values()]
    for batch in loader:
        assert batch["tokens"].size <= 24 or len(batch) == 1
        for key, row, length in zip(batch.keys, batch["tokens"], batch.lengths["tokens"], strict=True):
            assert "".join(map(chr, row[:length])) == TEXT[key].upper() and (row[length:] == -1).all()


def test_text_that_cannot_be_known_in_advance_is_not_planned_on(data):
    for mapped in (data.map(dict), data.map(lambda words, _: words, "text", random=True)):
        assert tokens_of(mapped.tokenize(WORDS)) == tokens_of(data.tokenize(WORDS))
        for ask in (mapped.symbols, lambda each=mapped: each.tokenize(WORDS).batches(max_tokens=9)):
            with pytest.raises(kio.UsageError, match="needs 'text' in advance"):
                ask()


def test_labels_are_numbered_in_sorted_order_and_the_table_is_reused(data):
    encoded = data.encode("utt2spk")
    [batch] = encoded.batches(batch_size=4, shuffle=False)
    table = {"bob": 0, "zoe": 1, "Émile": 2}
    assert data.labels("utt2spk") == encoded.subset(["a"]).labels("utt2spk") == table
    assert batch["utt2spk"].tolist() == [table[SPEAKERS[key]] for key in batch.keys]
    assert batch["utt2spk"].dtype == np.int64
    assert data.subset(["b"]).encode("utt2spk", table)[0]["utt2spk"] == 2
    assert data.map(len, "utt2spk").labels("utt2spk") == {3: 0, 5: 1}
    assert data.subset(["a"]).encode("text")[0]["text"].tolist() == [2, 0, 1]
    with pytest.raises(kio.DataError, match="key 'c': 'bob' is not in the table"):
        data.encode("utt2spk", {"zoe": 0})["c"]


def test_integer_labels_are_found_in_a_table_file(data, root):
    write_lines(root / "numbers.txt", ["3 0", "5 1"])
    encoded = data.map(len, "utt2spk").encode("utt2spk", root / "numbers.txt")
    assert [example["utt2spk"] for example in encoded] == [0, 1, 0, 0]


def test_a_state_notices_another_model_or_table(data, model, root):
    pairs = [
        (data.tokenize(model), data.tokenize(train_model(root, 31))),
        (data.tokenize(WORDS), data.tokenize({**WORDS, "cat": 99})),
        (data.encode("utt2spk"), data.encode("utt2spk", {"bob": 1, "zoe": 0, "Émile": 2})),
    ]
    for saved, other in pairs:
        with pytest.raises(kio.UsageError, match="saved on other data"):
            other.batches(batch_size=2).load_state_dict(saved.batches(batch_size=2).state_dict())


def test_wrong_options_are_refused(data, model, root, shared_server):
    mistakes = {
        "unit must be": lambda: data.tokenize(WORDS, unit="phone"),
        "unknown must be a symbol of the table": lambda: data.tokenize(WORDS, unknown="<unk>"),
        "unknown must be a symbol, such as": lambda: data.tokenize(WORDS, unknown=1),
        "for what is unknown": lambda: data.tokenize(model, unknown="<UNK>"),
        "units of its own": lambda: data.tokenize(model, unit="char"),
        "must be a local file": lambda: data.tokenize(f"{shared_server.url}/bpe.model"),
        "do not apply to a function": lambda: data.tokenize(list, unit="char"),
        "must return a list of integers": lambda: data.tokenize(str.split)[0],
        "a path, a URL or a dict": lambda: data.tokenize(["a", "b"]),
        "the id of 0 must be a whole number": lambda: data.tokenize({0: "a"}),
        "has already": lambda: data.tokenize(WORDS).tokenize(WORDS),
        "no field 'text'": lambda: kio.Dataset(root, ["feats"]).tokenize(WORDS),
        "a collection of words": lambda: data.symbols(allow="words.txt"),
        "'feats' holds float_matrix": lambda: data.encode("feats"),
        "no field 'speaker'": lambda: data.labels("speaker"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(kio.UsageError, match=message):
            mistake()
