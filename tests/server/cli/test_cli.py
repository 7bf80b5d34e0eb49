"""`kio demo`, `serve`, `ls`, `info` and `copy`, as processes."""

import fcntl
import json
import os
import pty
import shlex
import shutil
import struct
import subprocess
import termios
import time
from pathlib import Path

import pytest
import soundfile

import kio_client as kio
from kio_server.cli.demo import SAMPLE
from tests.support.archives import assert_same, matrices, write_table
from tests.support.servers import KIO, Server, run_kio


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """The sample, served as a recipe that was made somewhere else."""
    root = tmp_path_factory.mktemp("recipe")
    (root / "data").mkdir()
    shutil.copy(SAMPLE / "feats.ark", root)
    lines = (SAMPLE / "feats.scp").read_text()
    (root / "data/feats.scp").write_text(lines.replace("feats.ark", "/export/s5/feats.ark"))
    (root / "data/part.scp").write_text(lines.replace("\n", "[5:70,0:39]\n"))
    server = Server(root, "--map", f"/export/s5={root}", "--writable", "out")
    yield server
    server.stop()


def succeeds(*arguments, **options):
    done = run_kio(*arguments, **options)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def test_the_demo():
    output = succeeds("demo")
    assert b"cards-004  348 x 80 float32" in output and b"has the shape (2, 348, 80)" in output
    picture = [line[3:-1] for line in output.splitlines() if line.startswith(b"  |")]
    longer, padded = picture[:8], picture[8:]
    assert len(padded) == 8 and all(line[:40].strip() and not line[45:].strip() for line in padded)
    assert all(line[45:].strip() for line in longer)
    advice_for_trainers = output.partition(b"trainer")[2]
    assert b"--host" in advice_for_trainers and b"kio://127.0.0.1" not in advice_for_trainers


def test_served_features_are_bit_identical_to_kaldis(recipe, kaldi):
    for name, theirs in (("feats", "ark:feats.ark"), ("part", "scp:data/part.scp")):
        Path("kaldi.ark").write_bytes(kaldi(f"cd {recipe.root} && copy-feats {theirs} ark:-"))
        expected, url = dict(kio.read("kaldi.ark")), f"{recipe.url}/data/{name}.scp"
        assert_same(kio.read(url), expected)
        assert_same(zip(expected, kio.open(url).get_many(expected), strict=True), expected)
        assert succeeds("copy", url, "ark:-", "--compress", "none") == Path("kaldi.ark").read_bytes()


def test_kaldis_programs_read_from_a_server(recipe, kaldi):
    lengths = kaldi(
        f'feat-to-len "ark:{shlex.join(KIO)} copy scp:{recipe.url}/data/feats.scp ark:- |" ark,t:-'
    )
    assert lengths.split() == (SAMPLE / "utt2num_frames").read_bytes().split()


def test_copy_keeps_entries_as_stored_in_every_direction(recipe):
    stored = (SAMPLE / "feats.ark").read_bytes()
    succeeds("copy", f"{recipe.url}/data/feats.scp", "ark,scp:x.ark,x.scp")
    assert Path("x.ark").read_bytes() == stored
    succeeds("copy", "ark:-", f"ark,scp:{recipe.url}/out/x.ark,{recipe.url}/out/x.scp", input=stored)
    succeeds("copy", f"{recipe.url}/out/x.scp", f"{recipe.url}/out/y.ark")
    assert (recipe.root / "out/y.ark").read_bytes() == stored


def test_copy_compresses_as_kaldi_does(kaldi):
    write_table("x.ark", matrices(4, 20))
    theirs = kaldi("copy-feats --compress=true --compression-method=2 ark:x.ark ark:-")
    assert succeeds("copy", "x.ark", "ark:-", "--compress", "2") == theirs


def test_a_failed_copy_leaves_the_old_target():
    write_table("cut.ark", matrices(3))
    os.truncate("cut.ark", 200)
    Path("old.ark").write_bytes(b"old")
    done = run_kio("copy", "cut.ark", "old.ark")
    assert done.returncode == 1 and done.stderr.startswith(b"kio: cut.ark, byte")
    assert sorted(os.listdir()) == ["cut.ark", "old.ark"] and Path("old.ark").read_bytes() == b"old"
    done = run_kio("copy", "ark,p:cut.ark", "old.ark")
    assert done.returncode == 0 and b"skipped" in done.stderr and len(kio.open("old.ark")) == 2


def test_a_terminated_copy_leaves_nothing():
    write_table("x.ark", matrices(2))
    with subprocess.Popen([*KIO, "copy", "ark:-", "y.ark"], stdin=subprocess.PIPE) as copy:
        copy.stdin.write(Path("x.ark").read_bytes())
        copy.stdin.flush()
        while copy.poll() is None and not os.path.getsize(next(Path().glob("*.kio-new"), os.devnull)):
            time.sleep(0.01)
        copy.terminate()
        assert copy.wait() == 143
    assert os.listdir() == ["x.ark"]


def test_info_and_ls(recipe):
    url = f"{recipe.url}/data/feats.scp"
    size = sum((recipe.root / name).stat().st_size for name in ("feats.ark", "data/feats.scp"))
    facts = {"kind": "float_matrix", "count": 5, "dimensions": [80], "total_frames": 955, "size_bytes": size}
    assert json.loads(succeeds("info", url, "--json")).items() >= facts.items()
    assert b"955 (108 to 348 an entry)" in succeeds("info", url)
    assert succeeds("ls", recipe.url).split() == b"data/ 79.8 kB feats.ark out/".split()
    for table in (url, f"scp:{url}"):
        assert succeeds("ls", table, "--shapes").startswith(b"cards-000 108 80\n")


def test_info_of_scalars_from_a_pipe_has_no_frames_and_no_size():
    assert (
        succeeds("info", "ark:-", "--kind", "int32", input=b"a 7\n").split()
        == b"kind int32 entries 1".split()
    )


def test_copy_says_once_that_fine_audio_becomes_16_bit():
    soundfile.write("whole.wav", [0.5], 8000, "FLOAT")
    soundfile.write("loud.wav", [1.5], 8000, "FLOAT")
    done = run_kio("copy", "scp:-", "x.ark", input=b"a whole.wav\nb loud.wav\nc loud.wav\n")
    assert done.returncode == 0 and done.stderr.endswith(b"first in 'b'\n") and done.stderr.count(b"\n") == 1
    assert [wave.data.item() for _, wave in kio.read("x.ark")] == [16384, 32767, 32767]


def test_a_full_stdout_gets_a_message():
    with open("/dev/full", "wb") as full:
        environment = os.environ | {"PYTHONUNBUFFERED": ""}
        done = subprocess.run([*KIO, "ls", SAMPLE], stdout=full, stderr=subprocess.PIPE, env=environment)
    assert (done.returncode, done.stderr) == (1, b"kio: stdout: no space left on device\n")


def test_keys_reach_a_pipe_as_they_are_under_an_ascii_locale():
    Path("nặng").write_bytes(text := "Іван_selі_001 nặng\n".encode() + b"caf\xe9 x\n")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert succeeds("copy", "ark:nặng", "ark:-", "--kind", "token", env=ascii_only) == text
    assert succeeds("ls", "ark:nặng", "--kind", "token", env=ascii_only).split() == text.split()[::2]


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    size = struct.pack("4H", 24, 100, 0, 0)
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, size)
    subprocess.run([*KIO, *arguments], stdout=theirs, stderr=theirs, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen:
        return screen.read(1 << 16)


def test_a_terminal_gets_a_progress_bar_and_no_control_characters():
    write_table("x.ark", matrices(2))
    assert b"copying" in on_a_terminal("copy", "x.ark", "y.ark")
    Path("x.scp").write_text("red\x1b[31m x.ark:9\n")
    assert on_a_terminal("ls", "scp:x.scp") == b"red\\x1b[31m\r\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("info gone.ark", 1, "gone.ark: no such file"),
        ("info ark,x:a", 2, "unknown option 'x'"),
        ("serve gone --port 0", 2, "gone cannot be served"),
        ("serve . --port {port}", 1, "address already in use"),
        ("ls {url}/../..", 1, "outside the served root"),
        ("copy {url}/feats.ark {url}/data/x.ark", 1, "--writable data"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(recipe, arguments, status, message):
    done = run_kio(*arguments.format(port=recipe.port, url=recipe.url).split())
    assert (done.returncode, done.stdout) == (status, b"")
    assert message in done.stderr.decode() and b"Traceback" not in done.stderr
    assert len(kio.open(f"{recipe.url}/feats.ark")) == 5
