import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kio_client.core import cancellation
from kio_client.core.errors import AccessError, CommandError, LimitError, UsageError
from kio_client.core.keys import to_bytes
from kio_server.engine.limits import Limits
from kio_server.engine.storage.commands import AllowedCommands, decoded_file, read_shell
from kio_server.engine.storage.commands.words import stages_of
from tests.support.children import eventually, exit_status, fork, has_ended

FAMILY = "sleep 300 & echo $$ $!; wait"


def drain(stream):
    return b"".join(iter(lambda: stream.read(1 << 16), b""))


def abandoned(work):
    event = threading.Event()
    event.set()
    context = copy_context()
    context.run(cancellation.abandoned.set, event)
    with pytest.raises(cancellation.Abandoned):
        context.run(work)


@pytest.fixture
def shell(tmp_path):
    return lambda command: read_shell(command, bytes(tmp_path))


@pytest.fixture
def allowed(tmp_path):
    def reader(*programs, argument=to_bytes, **limits):
        commands = AllowedCommands(programs, Limits(**limits))
        return lambda command: commands.read(command, bytes(tmp_path), argument)

    return reader


def program(path, line):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
    return str(path)


class TestShell:
    def test_runs_in_its_folder_and_stays_ended(self, shell, tmp_path):
        (tmp_path / "f").write_bytes(b"abc")
        stream = shell("cat f | tr a x")
        assert drain(stream) == b"xbc"
        assert stream.read(1) == b""

    def test_a_failure_comes_after_the_output_with_status_and_stderr(self, shell, capfd):
        stream = shell("printf good; printf 'no %s' luck >&2; exit 3")
        assert stream.read(100) == b"good"
        with pytest.raises(CommandError, match=r"exit status 3.*no luck"):
            stream.read(100)
        assert capfd.readouterr().err == "no luck"
        with pytest.raises(UsageError):
            stream.read(100)

    @pytest.mark.parametrize(
        ("command", "cause"),
        [
            ("kill -9 $$", "signal 9"),
            ("no-such-program", "status 127.*not found"),
            ("exec >&-; sleep 0.1; exit 4", "status 4"),
            ("exec >&- 2>&-; sleep 0.1; exit 5", "status 5"),
            ("echo \0", "could not be started"),
        ],
    )
    def test_failures(self, shell, command, cause):
        with pytest.raises(CommandError, match=cause):
            drain(shell(command))

    def test_a_flood_on_stderr_does_not_block_and_only_its_tail_is_quoted(self, shell, capfd):
        with pytest.raises(CommandError, match=r"100000$") as caught:
            drain(shell("seq 100000 >&2; echo out; exit 1"))
        assert len(str(caught.value)) < 2000
        assert capfd.readouterr().err.count("\n") == 100000

    @pytest.mark.parametrize("how", ["close", "collect", "abandon"])
    def test_no_child_is_left(self, shell, how):
        descriptors = psutil.Process().num_fds()
        streams = [shell(FAMILY)]
        child, grandchild = map(int, streams[0].read(100).split())
        {
            "close": lambda: streams[0].close(),
            "collect": streams.clear,
            "abandon": lambda: abandoned(lambda: streams[0].read(1)),
        }[how]()
        assert not psutil.pid_exists(child)
        eventually(lambda: has_ended(grandchild))
        assert psutil.Process().num_fds() <= descriptors

    def test_a_forked_child_cannot_read_and_spares_the_command(self, shell):
        stream = shell("seq 100000")

        def child():
            with pytest.raises(UsageError, match="process that opened it"):
                stream.read(1)
            stream.close()

        assert exit_status(fork(child)) == 0
        assert drain(stream).count(b"\n") == 100000

    def test_ascii_locale(self):
        code = (
            "import sys; from kio_server.engine.storage.commands import read_shell\n"
            "assert sys.getfilesystemencoding() == 'ascii'\n"
            "sys.stdout.buffer.write(read_shell('printf n\\u1eb7ng\\udce9', b'/').read(99))"
        )
        environment = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
        assert (
            subprocess.check_output([sys.executable, "-c", code], env=environment)
            == "nặng".encode() + b"\xe9"
        )


@pytest.mark.parametrize(
    "command",
    [
        "flac -c -d -s 'a b'",
        "/usr/bin/flac -scd 'a b'",
        'flac --decode "a b" --stdout --totally-silent',
        "flac -dc -- a\\ b",
        "gunzip -c 'a b'",
        "gzip -dc 'a b'",
        "zcat\t'a b'",
        "cat 'a b'",
    ],
)
def test_decoded_file(command):
    assert decoded_file(command) == "a b"


@pytest.mark.parametrize(
    "command",
    [
        *("flac -c -s a", "flac -d a", "flac -cds --skip=10 a", "flac -cds a | sox - -t wav -", "gzip -c a"),
        *("gunzip a", "cat a b", "cat", "cat -", "cat a -", "cat -n a", "cat *.wav", "cat $x", "cat ~/a"),
        *("cat a; true", "cat <a", "cat take(1).wav", "cat 'a", "tac a", ""),
    ],
)
def test_what_is_not_plain(command):
    assert decoded_file(command) is None


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("a \t'\"\\$#~*;=é", max_size=8))
def test_words_that_are_accepted_mean_what_they_do_to_the_shell(text):
    try:
        [[_, *words]] = stages_of(f"program {text}")
    except AccessError:
        return
    output = subprocess.check_output([b"/bin/sh", b"-c", to_bytes(f"printf '%s/' x {text}")])
    assert output.decode().split("/")[1:-1] == words


class TestAllowed:
    def test_a_pipeline(self, allowed):
        assert drain(allowed("echo", "tr")("echo 'a|b;' \"\\$c\"|tr a x")) == b"x|b; $c\n"

    @pytest.mark.parametrize(
        "rest",
        [
            "; echo",
            "&& echo",
            "|| echo",
            "&",
            "> f",
            "< f",
            "$(echo)",
            "`echo`",
            '"$HOME"',
            "*",
            "'",
            "\n",
            "|",
        ],
    )
    def test_shell_syntax_is_refused(self, allowed, rest):
        with pytest.raises(AccessError, match="runs no shell"):
            allowed("echo")(f"echo a {rest}")

    def test_an_assignment_is_refused(self, allowed):
        with pytest.raises(AccessError, match="runs no shell"):
            allowed("echo")("A=1 echo")

    def test_the_refusal_names_every_missing_flag_and_nothing_runs(self, allowed, tmp_path):
        with pytest.raises(AccessError, match="serve --allow-command cat --allow-command tr would"):
            allowed("touch")("cat f | touch ran | tr a b")
        assert not (tmp_path / "ran").exists()

    @pytest.mark.parametrize("name", ["seq", shutil.which("seq")])
    @pytest.mark.parametrize("word", ["seq", shutil.which("seq"), "/on/another/machine/seq"])
    def test_a_program_by_name_or_path(self, allowed, name, word):
        assert drain(allowed(name)(f"{word} 1")) == b"1\n"

    def test_another_file_of_an_allowed_name_needs_its_own_flag(self, allowed, tmp_path):
        path = program(tmp_path / "other" / "seq", "echo other")
        with pytest.raises(AccessError, match="--allow-command ROOT/other/seq "):
            allowed("seq")("./other/seq 1")
        with pytest.raises(AccessError, match=f"--allow-command {path} "):
            allowed("seq")(f"{path} 1")
        assert drain(allowed("seq", path)("./other/seq 1")) == b"other\n"

    def test_the_served_folder_is_not_searched(self, allowed, tmp_path, monkeypatch):
        program(tmp_path / "seq", "echo other")
        monkeypatch.setenv("PATH", ".:" + os.environ["PATH"])
        assert drain(allowed("seq")("seq 1")) == b"1\n"

    def test_a_program_that_is_not_installed(self, allowed, caplog):
        read = allowed("no-such-program")
        assert "no-such-program" in caplog.text
        with pytest.raises(CommandError, match="not installed"):
            read("no-such-program")

    def test_paths_within_arguments_are_translated(self, allowed):
        read = allowed("echo", argument=lambda word: None if word.endswith(":12") else f"<{word}>".encode())
        assert drain(read("echo a --config=b scp,p:c d/e.ark:12 1:30")) == (
            b"<a> --config=<b> scp,p:<c> <d/e.ark>:12 <1:30>\n"
        )

    def test_every_status_counts(self, allowed):
        with pytest.raises(CommandError, match=r"in cat with exit status 1.*missing"):
            drain(allowed("cat", "tr")("cat missing | tr a b"))

    def test_a_stage_may_stop_reading(self, allowed):
        assert drain(allowed("seq", "head")("seq 1000000 | head -1")) == b"1\n"

    def test_it_gets_no_setting_no_stdin_and_no_say_in_the_log(self, allowed, monkeypatch, capfd):
        monkeypatch.setenv("KIO_TOKEN", "made-up")
        monkeypatch.setenv("KALDI_ROOT", "kept")
        read = allowed("sh")
        assert drain(read("sh -c 'cat; echo $KIO_TOKEN$KALDI_ROOT; echo log >&2'")) == b"kept\n"
        assert capfd.readouterr().err == ""

    def test_the_output_limit(self, allowed):
        read = allowed("seq", max_command_bytes=6)
        assert drain(read("seq 3")) == b"1\n2\n3\n"
        with pytest.raises(LimitError, match="--max-command-bytes"):
            drain(read("seq 4"))

    @pytest.mark.parametrize("command", ["sleep 300", "sh -c 'sleep 300 &'", "sh -c 'exec sleep 300 >&-'"])
    def test_the_time_limit(self, allowed, command):
        with pytest.raises(LimitError, match="--max-command-seconds"):
            drain(allowed("sleep", "sh", max_command_seconds=0.1)(command))

    def test_a_stalled_reader_loses_its_slot(self, allowed):
        read = allowed("sleep", max_commands=1, max_command_seconds=0.1)
        stalled = read("sleep 300")
        read("sleep 300").close()
        with pytest.raises(LimitError):
            stalled.read(1)

    def test_others_wait_for_a_slot(self, allowed):
        read = allowed("sh", max_commands=1)
        command = "sh -c 'mkdir turn && sleep 0.02 && rmdir turn && echo alone'"
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda _: drain(read(command)), range(4))) == [b"alone\n"] * 4

    def test_cancelling_ends_a_wait_and_a_command(self, allowed):
        read = allowed("sh", "echo", max_commands=1)
        stream = read(f"sh -c '{FAMILY}'")
        child, grandchild = map(int, stream.read(100).split())
        abandoned(lambda: read("echo"))
        abandoned(lambda: stream.read(1))
        assert not psutil.pid_exists(child)
        eventually(lambda: has_ended(grandchild))
        assert drain(read("echo")) == b"\n"

    def test_a_failed_start_and_a_dropped_stream_give_their_slot_back(self, allowed, tmp_path):
        broken = program(tmp_path / "broken", "")
        (tmp_path / "broken").write_bytes(b"\0")
        read = allowed("sleep", "echo", broken, max_commands=1)
        with pytest.raises(CommandError, match="could not be started"):
            read("sleep 300 | broken")
        read("sleep 300")
        assert drain(read("echo")) == b"\n"
