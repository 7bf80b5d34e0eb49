"""The manual's Python examples run as they stand, page by page, against a served recipe."""

import gzip
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import kio_client as kio
from kio_server.cli.demo import SAMPLE
from tests.support.corpora import write_lines
from tests.support.ray_switches import ray_on_loopback
from tests.support.servers import Server

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
HOSTS = re.compile(r"""(kios?://)([^/\s"']*)""")
# As api.md tells users to, this comes before the first use of a URL.
START_RAY = """
import kio_client, ray
ray.init(num_cpus=2, object_store_memory=100 << 20, include_dashboard=False)
"""


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


def redirected(code, address):
    """Every host of every URL becomes `address`, so that an example reaches no other server."""
    return HOSTS.sub(lambda url: url[1] + "+".join(address for _ in url[2].split("+")), code)


def with_examples():
    for page in filter(examples, PAGES):
        is_heavy = any(sign in examples(page) for sign in ("adapters", "import ray"))
        yield pytest.param(page, id=page.name, marks=[pytest.mark.heavy] * is_heavy)


def cut_of(path):
    whole = {"start": 0, "duration": soundfile.info(path).duration}
    sources = [{"type": "file", "channels": [0], "source": str(path)}]
    recording = whole | {"sources": sources, "sampling_rate": 16000}
    return whole | {
        "id": path.stem,
        "type": "MonoCut",
        "recording": recording,
        "supervisions": [whole | {"text": "a"}],
    }


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    root = tmp_path_factory.mktemp("recipe")
    train = Path(shutil.copytree(SAMPLE, root / "data/train"))
    feats = dict(kio.read(SAMPLE / "feats.ark"))
    speakers = {key: f"speaker{number % 2}" for number, key in enumerate(feats)}
    (train / "utt2spk").write_text("".join(f"{key} {speaker}\n" for key, speaker in speakers.items()))
    with kio.create(f"ark,scp:{train}/cmvn.ark,{train}/cmvn.scp", "double_matrix") as out:
        for speaker in sorted(set(speakers.values())):
            frames = np.vstack([feats[key] for key in feats if speakers[key] == speaker])
            out[speaker] = [[*frames.sum(0), len(frames)], [*(frames**2).sum(0), 0]]
    with kio.create(f"ark,scp:{train}/wav.ark,{train}/wav.scp", "wave") as out:
        for key, matrix in feats.items():
            out[key] = kio.WaveData(16000, np.zeros((1, 160 * len(matrix)), np.float32))
    for name, keys in {"musan": ["music-1", "noise-1"], "rirs": ["room-1"]}.items():
        (folder := root / "data" / name).mkdir()
        with kio.create(f"ark,scp:{folder}/wav.ark,{folder}/wav.scp", "wave") as out:
            for key in keys:
                out[key] = kio.WaveData(16000, np.linspace(999, 0, 1000, dtype=np.float32)[None])
    flacs = SAMPLE.glob("*.flac")
    cuts = [cut_of(train / flac.name) for flac in sorted(flacs)]
    write_lines(root / "data/cuts.jsonl", cuts)
    (root / "exp").mkdir()
    lines = "".join(f"{key}{' 7' * len(matrix)}\n" for key, matrix in feats.items())
    (root / "exp/ali.1.gz").write_bytes(gzip.compress(lines.encode()))
    server = Server(root, "--writable", "out")
    yield server
    server.stop()


@pytest.mark.parametrize("page", list(with_examples()))
def test_the_examples_run(page, recipe, tmp_path):
    code = redirected(examples(page), recipe.address)
    if re.search(r"\bray\b", code):
        code = START_RAY + code
    command = [sys.executable, "-c", f"__name__ = 'example'\n{code}"]
    with ray_on_loopback() as environment:
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)


def test_every_host_is_redirected():
    code = 'f("scp:kio://127.0.0.1/a+b", "kio://127.0.0.1:7150", "kios://data1+[::1]:80/c")'
    assert redirected(code, "h:1") == 'f("scp:kio://h:1/a+b", "kio://h:1", "kios://h:1+h:1/c")'


def test_the_readme_reads_from_the_server_that_it_starts():
    assert {hosts for _, hosts in HOSTS.findall(examples(ROOT / "README.md"))} == {"127.0.0.1"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_files_that_the_architecture_page_names_exist():
    named = re.findall(r"`([\w/]+(?:\.(?:py|pyi|c|proto)|/))`", (ROOT / "docs/architecture.md").read_text())
    folders = ("kio_client", "kio_server", "proto", "tests", "fuzz", "benchmarks")
    paths = [
        f"{path}/" if path.is_dir() else str(path) for each in folders for path in (ROOT / each).glob("**/*")
    ]
    paths += [f"{ROOT / each}/" for each in folders]
    assert len(named) > 30
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []
