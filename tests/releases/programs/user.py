"""A user's program, which runs unchanged on each version. It works in the current folder, and prints JSON.

user.py store       writes a corpus, loader states and checksums, and then does as `reopen` does
user.py reopen      reads all of those
user.py call URL    uses a server of that corpus
"""

import contextlib
import hashlib
import io
import json
import sys
import uuid
from pathlib import Path
from unittest import mock

import command
import numpy as np
import soundfile

import kio_client as kio

KEYS = [f"s{n % 3}-utt{n:02}" for n in range(24)]
RATE = 8000


def matrix(n):
    return np.random.default_rng(n).standard_normal((20 + 3 * n, 5), dtype="float32")


def samples(n):
    return np.random.default_rng(n).integers(-9000, 9000, RATE, dtype="int16")


VALUES = {
    "float_matrix": matrix,
    "double_matrix": lambda n: matrix(n).astype(float) / 3,
    "compressed_matrix": matrix,
    "float_vector": lambda n: matrix(n)[0],
    "int32_vector": lambda n: np.arange(n + 1),
    "int32_vector_vector": lambda n: [[n], [1, 2]],
    "int32": lambda n: n,
    "token_vector": lambda n: ["grüß", str(n)],
    "posterior": lambda n: [[(n, 0.25), (7, 0.75)]],
    "wave": lambda n: kio.WaveData(sample_freq=RATE, data=samples(n)[None].astype("float32")),
    "blob": lambda n: bytes(range(n + 1)),
}
TEXT_KINDS = ["float_matrix", "float_vector", "int32_vector", "posterior"]


def add_noise(feats, rng):
    return feats + rng.standard_normal(feats.shape, dtype="float32")


def loaders(prefix="", **rank):
    feats = kio.Dataset(f"{prefix}data", fields=["feats", "text", "utt2spk"])
    audio = kio.Dataset(f"{prefix}data", fields=["wav"])
    return {
        "max_frames": feats.batches(max_frames=200, seed=17, **rank),
        "unshuffled": feats.batches(batch_size=3, shuffle=False, **rank),
        "filter": feats.filter(max_frames=75).batches(batch_size=2, seed=1, **rank),
        "crop": feats.crop(25).batches(batch_size=3, seed=2, **rank),
        "map": feats.map(add_noise, "feats", random=True).batches(batch_size=3, seed=3, **rank),
        "cmvn": feats.cmvn(norm_vars=True).deltas().batches(max_frames=200, seed=4, **rank),
        "splice": feats.sliding_cmvn()
        .splice()
        .transform(np.eye(45))
        .subsample(2)
        .batches(**rank, batch_size=3),
        "segments": audio.batches(max_frames=RATE, seed=5, **rank),
        "cropped segments": audio.crop(900).batches(batch_size=3, seed=6, **rank),
    }


def plain(value):
    """Returns JSON data that is equal only for equal values."""
    if isinstance(value, kio.training.Minibatch):
        return plain([value.keys, value.fields, value.lengths, value.sample_rates])
    if isinstance(value, kio.WaveData):
        return plain([value.sample_freq, value.data])
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype}{value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:16]}"
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value.hex() if isinstance(value, bytes) else value


def exit_status(*arguments):
    output = io.TextIOWrapper(io.BytesIO())
    with mock.patch.object(sys, "argv", ["kio", *arguments]), contextlib.redirect_stdout(output):
        try:
            command.main()
        except SystemExit as stop:
            return stop.code or 0
    return 0


def write_table(wspecifier, kind, entries):
    with kio.create(wspecifier, kind=kind) as table:
        for key, value in entries:
            table[key] = value


def write_lines(path, lines):
    Path(path).write_text("".join(f"{line}\n" for line in sorted(lines)))


def store_data_dir():
    feats = [(key, matrix(KEYS.index(key))) for key in sorted(KEYS)]
    stats = [(f"s{n}", [[n] * 5 + [100], [150] * 5 + [0]]) for n in range(3)]
    write_table("ark,scp:data/feats.ark,data/feats.scp", "compressed_matrix", feats)
    write_table("ark,scp:data/cmvn.ark,data/cmvn.scp", "double_matrix", stats)
    write_lines("data/text", (f"{key} hello {key}" for key in KEYS))
    write_lines("data/utt2spk", (f"{key} {key[:2]}" for key in KEYS))
    for n, extension in enumerate(["wav", "flac"]):
        soundfile.write(f"data/rec{n}.{extension}", samples(n), RATE)
    write_lines("data/wav.scp", ["rec0 data/rec0.wav", "rec1 data/rec1.flac"])
    segments = (f"{key} rec{n % 2} {n / 100} {0.2 + n / 50:.2f}" for n, key in enumerate(KEYS))
    write_lines("data/segments", segments)


def store():
    for folder in ("data", "tables", "out"):
        Path(folder).mkdir()
    store_data_dir()
    for kind, value in VALUES.items():
        entries = [(key, value(n)) for n, key in enumerate(KEYS[:4])]
        write_table(f"ark,scp:tables/{kind}.ark,tables/{kind}.scp", kind, entries)
        if kind in TEXT_KINDS:
            write_table(f"ark,t:tables/{kind}.txt", kind, entries)
    kio.save("tables/one.mat", matrix(0))
    Path("tables/cut.ark").write_bytes(Path("tables/float_matrix.ark").read_bytes()[:-9])
    states = {}
    for name, loader in loaders(rank=0, world_size=1).items():
        loader.set_epoch(1)
        batches = iter(loader)
        next(batches), next(batches)
        states[name] = loader.state_dict()
    Path("states.json").write_text(json.dumps(states))
    assert exit_status("verify", "data", "--write-sums", "data.sums") == 0
    assert exit_status("verify", "tables/wave.ark", "--write-sums", "wave.sums.gz") == 0
    return reopen()


def read_tables(prefix=""):
    tables = {"one.mat": kio.load(f"{prefix}tables/one.mat")}
    for kind in VALUES:
        for extension in ["ark", "scp"] + ["txt"] * (kind in TEXT_KINDS):
            rspecifier = f"{'scp' if extension == 'scp' else 'ark'}:{prefix}tables/{kind}.{extension}"
            tables[f"{kind}.{extension}"] = list(kio.read(rspecifier, kind))
    return tables


def resume(prefix="", **rank):
    """Returns the rest of each stored state's epoch, and the whole next epoch."""
    states, batches = json.loads(Path("states.json").read_text()), {}
    for name, loader in loaders(prefix, **rank).items():
        loader.load_state_dict(states[name], strict=True)
        rest = list(loader)
        assert rest, name
        loader.set_epoch(2)
        batches[name] = [rest, list(loader)]
    return batches


def reopen():
    return {
        "tables": read_tables(),
        "resumed": resume(rank=0, world_size=1),
        "resumed on three ranks": {f"rank {rank}": resume(rank=rank, world_size=3) for rank in range(3)},
        "checksums": {
            "data dir": exit_status("verify", "data", "--sums", "data.sums"),
            "table": exit_status("verify", "tables/wave.scp", "--sums", "wave.sums.gz"),
            "other table": exit_status("verify", "tables/float_matrix.ark", "--sums", "wave.sums.gz"),
        },
    }


def error_of(action):
    try:
        action()
    except kio.KioError as error:
        return type(error).__name__
    return None


def call(url):
    feats, audio = kio.open(f"scp:{url}/data/feats.scp"), kio.open(f"scp:{url}/data/wav.scp")
    out, entries = f"{url}/out/{uuid.uuid4().hex}", [(key, matrix(n)) for n, key in enumerate(KEYS)]
    write_table(f"ark,scp:{out}.ark,{out}.scp", "compressed_matrix", entries)
    kio.save(f"{out}.mat", matrix(1))
    permissive = kio.read(f"ark,p:{url}/tables/cut.ark")
    reader, stranger = kio.Options(token="r" * 32), kio.Options(token="x" * 32)
    return {
        "streams": read_tables(f"{url}/") | {"permissive": [list(permissive), permissive.skipped]},
        "lookups": [list(feats), feats[KEYS[5]], feats.get_many(KEYS[::-2]), feats.shapes(), "no" in feats],
        "ranges": kio.load(f"{url}/tables/one.mat[2:9,1:3]"),
        "audio": [dict(audio.items()), audio["rec1"], audio.shapes()],
        "writes": [list(kio.read(f"scp:{out}.scp")), kio.load(f"{out}.mat")],
        "datasets": resume(f"{url}/", rank=1, world_size=2),
        "commands": [
            exit_status("ls", f"{url}/data"),
            exit_status("verify", f"{url}/data", "--sums", "data.sums"),
        ],
        "errors": [
            error_of(lambda: feats["no"]),
            error_of(lambda: kio.open(f"ark:{url}/no.ark")),
            error_of(lambda: list(kio.read(f"ark:{url}/tables/cut.ark"))),
            error_of(lambda: kio.save(f"{url}/data/x.mat", matrix(0))),
            error_of(lambda: kio.save(f"{out}.mat", matrix(0), options=reader)),
            error_of(lambda: kio.load(f"{out}.mat", options=reader)),
            error_of(lambda: kio.load(f"{url}/tables/one.mat", options=stranger)),
            error_of(lambda: kio.load(f"{url}/tables/one.mat", options=reader)),
        ],
    }


if __name__ == "__main__":
    action = {"store": store, "reopen": reopen, "call": call}[sys.argv[1]]
    print(json.dumps(plain(action(*sys.argv[2:]))))
