"""Lists, nested commands, scripts and URLs among the arguments of real programs."""

import socket

import numpy as np
import pytest
import soundfile

import kio_client as kio
from tests.support.servers import Server

PROGRAMS = ("wav-reverberate", "wav-copy", "sox", "ffmpeg", "cat", "sed", "sh")
NOISY = "wav-reverberate --additive-signals={} --start-times={} --snrs={} corpus/speech.wav -"
TO_WAV = "-f wav -bitexact -"


def noisy(*signals):
    times, snrs = ",".join("0" * len(signals)), ",".join("9" * len(signals))
    return NOISY.format(f"'{','.join(signals)}'", times, snrs)


@pytest.fixture(scope="module")
def server(tmp_path_factory, kaldi):
    """The recipe's folder is not ROOT, so a relative path that the server does not map leads nowhere."""
    root = tmp_path_factory.mktemp("arguments") / "root"
    (corpus := root / "recipe/corpus").mkdir(parents=True)
    (root / "recipe/data").mkdir()
    random = np.random.default_rng(0)
    for name in ("speech", "noise1", "noise2", "a,b", "../../../outside"):
        soundfile.write(corpus / f"{name}.wav", random.integers(-3000, 3000, 2000, np.int16), 16000)
    (root / "x,y").symlink_to("../outside.wav")
    flags = [f"--allow-command={program}" for program in PROGRAMS]
    server = Server(root, *flags, "--map", f"/export/a01={root}/recipe")
    yield server
    server.stop()


def samples(server, command):
    (server.root / "recipe/data/wav.scp").write_text(f"u {command} |\n")
    return dict(kio.read(f"scp:{server.url}/recipe/data/wav.scp"))["u"].data.numpy()


@pytest.mark.parametrize(
    "command",
    [
        noisy('wav-reverberate --duration=0.1 "corpus/noise1.wav" - |'),
        noisy("corpus/noise1.wav", "corpus/noise2.wav"),
        noisy("corpus/noise1.wav", "cat corpus/noise2.wav | sox -D - -t wav - vol 2 |", "corpus/noise2.wav"),
        noisy('wav-reverberate --impulse-response="cat corpus/noise2.wav |" corpus/noise1.wav - |'),
        "cat corpus/speech.wav | wav-reverberate --impulse-response='sox corpus/a,b.wav -t wav - |' - -",
        "sox -D -m '|sox corpus/noise1.wav -p' corpus/a,b.wav -b 16 -t wav -",
        "wav-copy 'cat corpus/speech.wav |' - | sed 's|no such text||'",
        f"ffmpeg -i file:corpus/speech.wav -af 'pan=mono|c0=c0' {TO_WAV} 2>/dev/null",
        "cat corpus/speech.wav 2> /dev/null|cat",
        "ffmpeg -f s16le -i 'concat:corpus/speech.wav|corpus/noise1.wav' -f wav pipe:1 </dev/null",
    ],
)
def test_the_samples_are_kaldis(server, kaldi, monkeypatch, command):
    served = samples(server, command)
    monkeypatch.chdir(server.root / "recipe")
    kaldi("wav-copy scp:data/wav.scp ark:kaldi.ark")
    expected = dict(kio.read("ark:kaldi.ark"))["u"].data.numpy()
    np.testing.assert_array_equal(served, expected)
    np.testing.assert_array_equal(dict(kio.read("scp:data/wav.scp"))["u"].data.numpy(), expected)


def test_a_long_list_of_another_machines_paths_is_mapped(server):
    mapped = samples(server, noisy(*["/export/a01/corpus/noise1.wav"] * 150))
    np.testing.assert_array_equal(mapped, samples(server, noisy(*["corpus/noise1.wav"] * 150)))


@pytest.mark.parametrize(
    ("inner", "cause"),
    [
        ("wav-reverberate --duration=1 corpus/absent.wav - |", "in wav-reverberate"),
        ('sh -c "cat recipe/corpus/noise1.wav; exit 3" |', "in sh with exit status 3"),
    ],
)
def test_an_inner_failure_is_not_hidden(server, inner, cause):
    with pytest.raises(kio.CommandError, match=cause):
        samples(server, noisy(inner))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (noisy("touch ran |"), "--allow-command touch "),
        (noisy("corpus/noise1.wav", "cat corpus/noise2.wav | tee ran |"), "--allow-command tee "),
        ("sox '|touch ran' -t wav -", "--allow-command touch "),
        ("wav-copy 'p,ark,s:touch ran|' ark:-", "--allow-command touch "),
        ("wav-copy 'touch ran |[0:1]' -", "--allow-command touch "),
        (noisy("cat corpus/noise1.wav > ran |"), "no shell"),
        ("wav-copy corpus/speech.wav '| tee ran'", "through a shell"),
        ("wav-copy 'scp:cat data/wav.scp |' ark:-", "cannot check"),
        ("wav-copy scp:data/wav.scp ark:-", "line 1: wav-copy would run"),
        (noisy("cat ../outside.wav |"), "--also"),
        (noisy("corpus/noise1.wav", "../outside.wav"), "--also"),
        ("wav-copy x,y -", "--also"),
        (f"ffmpeg -i file:../outside.wav {TO_WAV}", "--also"),
        (f"ffmpeg -i 'concat:corpus/speech.wav|../outside.wav' {TO_WAV}", "--also"),
        ("cat corpus/speech.wav | cat </dev/null", "no shell"),
        ("cat corpus/speech.wav 2>/dev/null.log", "no shell"),
    ],
)
def test_refusals(server, command, cause):
    with pytest.raises(kio.AccessError, match=cause):
        samples(server, command)
    assert not list(server.root.rglob("ran"))


def test_a_command_of_too_many_programs(server):
    with pytest.raises(kio.LimitError, match="over 500 programs"):
        samples(server, noisy(*["cat corpus/noise1.wav |"] * 500))


def test_the_lines_of_a_script_are_mapped_and_confined(server):
    command = "wav-copy scp:data/inner.scp ark:- | sed '1s/^k //'"
    (inner := server.root / "recipe/data/inner.scp").write_text("k /export/a01/corpus/speech.wav\n")
    np.testing.assert_array_equal(samples(server, command), samples(server, "cat corpus/speech.wav"))
    inner.write_text("k corpus/speech.wav\nl ../outside.wav\n")
    with pytest.raises(kio.AccessError, match=r"inner.scp, line 2.*--also"):
        samples(server, command)


@pytest.mark.parametrize(
    "command",
    [
        f"ffmpeg -i http://{{}}/a.wav {TO_WAV}",
        f"ffmpeg -i cache:http://{{}}/a.wav {TO_WAV}",
        f"ffmpeg -i 'concat:corpus/speech.wav|tcp://{{}}' {TO_WAV}",
        "sox http:{}/a.wav -t wav -",
        noisy(f"ffmpeg -i http://{{}}/a.wav {TO_WAV} |"),
    ],
)
def test_no_url_is_fetched(server, command):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with pytest.raises(kio.AccessError, match="URL"):
            samples(server, command.format(f"127.0.0.1:{listener.getsockname()[1]}"))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_command_runs_again_when_a_file_in_its_list_changes(server):
    (changing := server.root / "recipe/corpus/changing.wav").symlink_to("noise1.wav")
    command = noisy("corpus/noise1.wav", "corpus/changing.wav")
    before = samples(server, command)
    table = kio.open(f"scp:{server.url}/recipe/data/wav.scp")
    np.testing.assert_array_equal(table["u"].data.numpy(), before)
    changing.unlink()
    changing.symlink_to("noise2.wav")
    assert (table["u"].data.numpy() != before).any()
