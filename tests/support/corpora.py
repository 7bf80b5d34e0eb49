"""One small corpus, written in each layout of manifests and tars."""

import gzip
import io
import json
import tarfile
from pathlib import Path

import numpy as np
import soundfile

RATE = 8000
SAMPLES = {
    f"u{i}": np.random.default_rng(i).integers(-9000, 9000, 2400 + 400 * i, np.int16) for i in range(12)
}
SHARDS = [list(SAMPLES)[:5], list(SAMPLES)[5:]]


def text_of(key):
    return f"naïve words of {key}"


def speaker_of(key):
    return f"s{int(key[1:]) % 3}"


def encoded(samples, format="WAV"):
    file = io.BytesIO()
    soundfile.write(file, samples, RATE, format=format, subtype="PCM_16")
    return file.getvalue()


def write_tar(path, members, format=tarfile.PAX_FORMAT):
    """`members` has pairs of a name and its bytes, or else a TarInfo."""
    with tarfile.open(path, "w", format=format) as tar:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                tar.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size = len(member[1])
                tar.addfile(info, io.BytesIO(member[1]))


def write_lines(path, records):
    text = "".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in records).encode()
    Path(path).write_bytes(gzip.compress(text) if str(path).endswith(".gz") else text)


def write_waves():
    Path("audio").mkdir(exist_ok=True)
    for key, samples in SAMPLES.items():
        Path(f"audio/{key}.wav").write_bytes(encoded(samples))


def cut(key, source=None, type="file", **changes):
    seconds = len(SAMPLES[key]) / RATE
    sources = [{"type": type, "channels": [0], "source": f"audio/{key}.wav" if source is None else source}]
    recording = {"id": key, "sources": sources, "sampling_rate": RATE, "duration": seconds}
    supervision = {"start": 0, "duration": changes.get("duration", seconds), "language": "en"}
    supervision |= {"text": text_of(key), "speaker": speaker_of(key)}
    whole = {"id": key, "start": 0, "duration": seconds, "channel": 0, "type": "MonoCut"}
    return whole | {"supervisions": [supervision], "recording": recording} | changes


def nemo_line(key, path, **more):
    seconds = len(SAMPLES[key]) / RATE
    return {
        "audio_filepath": path,
        "duration": seconds,
        "text": text_of(key),
        "speaker": speaker_of(key),
    } | more


def sample(key, name=None):
    name = name or key
    texts = [(f"{name}.txt", text_of(key).encode()), (f"{name}.spk", speaker_of(key).encode())]
    return [(f"{name}.flac", encoded(SAMPLES[key], "FLAC")), *texts]


def lhotse():
    write_waves()
    write_lines("cuts.jsonl.gz", map(cut, SAMPLES))
    return "cuts.jsonl.gz", "{}"


def shar():
    Path("shar").mkdir()
    for number, keys in enumerate(SHARDS):
        write_lines(f"shar/cuts.{number:06}.jsonl.gz", [cut(key, "", "shar", id=f"a.{key}") for key in keys])
        members = [each for key in keys for each in (sample(key, f"a.{key}")[0], (f"a.{key}.json", b"{}"))]
        write_tar(f"shar/recording.{number:06}.tar", members)
    return "shar", "a.{}"


def nemo():
    write_waves()
    write_lines("train.json", [nemo_line(key, f"audio/{key}.wav") for key in SAMPLES])
    return "train.json", "audio/{}.wav"


def nemo_tarred():
    Path("tarred/sharded_manifests").mkdir(parents=True)
    for number, keys in enumerate(SHARDS):
        write_tar(f"tarred/audio_{number}.tar", [sample(key)[0] for key in reversed(keys)])
        lines = [nemo_line(key, f"{key}-sub1.flac", shard_id=number) for key in keys]
        write_lines(f"tarred/sharded_manifests/manifest_{number}.json", lines)
    return "tarred/sharded_manifests/manifest__OP_0..1_CL_.json", "{}-sub1.flac"


def wenet():
    write_waves()
    lines = [
        {"key": key, "wav": f"audio/{key}.wav", "txt": text_of(key), "spk": speaker_of(key)}
        for key in SAMPLES
    ]
    write_lines("data.list", lines)
    return "data.list", "{}"


def write_shards(pattern):
    Path("shards").mkdir()
    for number, keys in enumerate(SHARDS):
        write_tar(
            f"shards/{number:03}.tar", [each for key in keys for each in sample(key, pattern.format(key))]
        )


def wenet_shards():
    write_shards("a.{}")
    write_lines("data.list", ["shards/000.tar", "shards/001.tar"])
    return "data.list", "a.{}"


def webdataset_glob():
    write_shards("folder.1/{}")
    return "shards/*.tar", "folder.1/{}"


def webdataset_braces():
    write_shards("{}")
    return "shards/{000..001}.tar", "{}"


LAYOUTS = [lhotse, shar, nemo, nemo_tarred, wenet, wenet_shards, webdataset_glob, webdataset_braces]
"""Each writes into the working directory, and returns the corpus's path and the pattern of its keys."""


def samples_of(wave):
    return wave.data.numpy()
