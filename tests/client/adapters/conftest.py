from dataclasses import dataclass

import numpy as np
import pytest

from kio_client.wire import batches
from kio_client.wire.channels import Channel
from tests.support.data_dirs import make_data_dir, read_matrices
from tests.support.servers import Server


@pytest.fixture
def corpus(tmp_path, kaldi):
    """A data dir whose keys and speakers are not ASCII. Its `feats` are what copy-feats makes of them."""
    corpus = make_data_dir(tmp_path / "corpus", prefix="Jürgen话")
    kaldi(f"copy-feats scp:{corpus.path}/feats.scp ark:{tmp_path}/copied.ark")
    corpus.feats = read_matrices(f"ark:{tmp_path}/copied.ark")
    return corpus


@pytest.fixture
def corpus_url(corpus, serve):
    return serve(corpus.path).url


@pytest.fixture(scope="module")
def twenty_utterances(tmp_path_factory):
    """The URL of a data dir."""
    lengths = np.random.default_rng(0).integers(9, 70, 20)
    server = Server(make_data_dir(tmp_path_factory.mktemp("corpus") / "train", lengths).path)
    yield server.url
    server.stop()


@dataclass
class Call:
    method: str
    received: int = 0


@pytest.fixture
def calls(monkeypatch):
    """The calls that this process makes to any server, with the bytes of their answers."""
    calls, call, ask = [], Channel.call, Channel.ask

    def noted(channel, method, request):
        calls.append(note := Call(method))
        for answer in call(channel, method, request):
            note.received += len(answer)
            yield answer

    def asked(channel, method, request):
        # A Get that answers in full stands for a Fetch. After any other, the Fetch follows.
        if (answer := ask(channel, method, request)) and not batches.whole(answer).cursor:
            calls.append(Call("Fetch", len(answer)))
        return answer

    monkeypatch.setattr(Channel, "call", noted)
    monkeypatch.setattr(Channel, "ask", asked)
    return calls
