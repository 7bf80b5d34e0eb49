"""Nothing outside the served folders, or outside a token's prefixes, is read, written or given away."""

import os
import socket
import stat
import sys
from pathlib import Path

import numpy as np
import pytest

import kio_client as kio
from kio_client.tables.routing import browse
from tests.support.archives import assert_same, matrices, write_table


def ways_to_read(url, options):
    return [
        lambda: list(kio.read(f"ark:{url}", options=options)),
        lambda: list(kio.read(f"scp:{url}", options=options)),
        lambda: kio.open(f"ark:{url}", options=options),
        lambda: kio.load(f"{url}:9", options=options),
    ]


def refusal(attempt, error=kio.AccessError):
    with pytest.raises(error) as caught:
        attempt()
    return str(caught.value)


def upload_script(guarded, name, target, options):
    """Returns a function that reads the script."""
    with kio.create(f"ark,t:{guarded.url}/{name}", "token_vector", options=options) as script:
        script["utt"] = target.split()
    return lambda: list(kio.read(f"scp:{guarded.url}/{name}", options=options))


@pytest.fixture(scope="module")
def links(guarded):
    folder = guarded.root / "team/links"
    folder.mkdir()
    targets = {"file": guarded.outside / "x.ark", "folder": "../../../outside", "loop": "loop"}
    targets |= {"gone": guarded.outside / "gone.ark", "private": "../../private", "also": "../../../also"}
    for name, target in targets.items():
        (folder / name).symlink_to(target)


@pytest.mark.parametrize(
    "path",
    [
        "../outside/x.ark",
        "team/../../outside/x.ark",
        "../root/x.ark",
        "../also/x.ark",
        "{outside}/x.ark",
        "{root}/x.ark",
        "../outside/*.ark",
        "../*/x.ark",
        "{outside}/*.ark",
        "team/links/file",
        "team/links/loop",
        "team/links/folder/x.ark",
        "team/links/folder/*.ark",
        "team/links/folder/../outside/x.ark",
        "tokens",
        "server.key",
    ],
)
def test_paths_that_lead_outside(guarded, links, path):
    url = f"{guarded.url}/{path.format(**vars(guarded))}"
    for attempt in ways_to_read(url, guarded.writer):
        refusal(attempt)
    refusal(lambda: kio.save(url, np.eye(2), options=guarded.writer))
    assert sorted(os.listdir(guarded.outside)) == ["x.ark", "x.scp"]


def test_a_glob_that_matches_a_link_to_outside(guarded, links):
    refusal(lambda: list(kio.read(f"ark:{guarded.url}/team/links/fil?", options=guarded.reader)))


def test_a_link_may_lead_into_also_but_not_out_of_a_prefix(guarded, links):
    for name in ("also", "private"):
        url = f"{guarded.url}/team/links/{name}/x.ark"
        assert_same(kio.read(url, options=guarded.reader), matrices(3))
        refusal(lambda url=url: list(kio.read(url, options=guarded.team)))


def test_a_prefix_may_lie_in_also(guarded, links):
    assert_same(kio.read(f"{guarded.url}/team/links/also/x.ark", options=guarded.guest), matrices(3))
    refusal(lambda: list(kio.read(f"{guarded.url}/team/links/private/x.ark", options=guarded.guest)))


def test_listings_tell_nothing_of_what_is_not_served(guarded, links):
    def names(path, options):
        return [file.name for file in browse(f"{guarded.url}/{path}", options)]

    every = ["also", "file", "folder", "gone", "loop", "private"]
    for options, followed in ((guarded.reader, ["also", "private"]), (guarded.team, [])):
        assert browse(f"{guarded.url}/team/links", options) == [(name, name in followed, 0) for name in every]
    assert not {"tokens", "server.key"} & {*names("", guarded.reader)}
    for path in ("", "private", "..", "team/links/folder"):
        refusal(lambda path=path: names(path, guarded.team))


def test_a_write_follows_no_link_out_of_a_writable_folder(guarded):
    for name, target in (("to_outside", guarded.outside), ("to_private", "../private")):
        (guarded.root / "out" / name).symlink_to(target)
        url = f"{guarded.url}/out/{name}/new/x.mat"
        refusal(lambda url=url: kio.save(url, np.eye(2), options=guarded.writer))
        assert not (guarded.root / "out" / name / "new").exists()


def test_fifos_and_sockets(guarded, monkeypatch):
    monkeypatch.chdir(guarded.root / "out")
    os.mkfifo("fifo")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    for name in ("fifo", "socket"):
        attempts = ways_to_read(f"{guarded.url}/out/{name}", guarded.writer)
        attempts.append(upload_script(guarded, "out/special.scp", f"out/{name}", guarded.writer))
        assert all("no regular file" in refusal(attempt) for attempt in attempts)
    refusal(lambda: kio.save(f"{guarded.url}/out/fifo", np.eye(2), options=guarded.writer), kio.KioError)
    assert stat.S_ISFIFO(os.stat("fifo").st_mode)


@pytest.mark.heavy
def test_devices(guarded):
    try:
        os.mknod(guarded.root / "zero", stat.S_IFCHR | 0o600, os.stat("/dev/zero").st_rdev)
    except PermissionError:
        pytest.skip("only root can make a device")
    for attempt in ways_to_read(f"{guarded.url}/zero", guarded.reader):
        assert "no regular file" in refusal(attempt)


@pytest.mark.parametrize("target", ["/dev/zero", "-", "{url}/x.ark:9", "{outside}/x.ark:9", "tokens"])
def test_an_uploaded_script_leads_nowhere_else(guarded, target):
    refusal(upload_script(guarded, "out/leads.scp", target.format(**vars(guarded)), guarded.writer))


@pytest.mark.parametrize("target", ["private/x.ark:9", "../../private/x.ark:9", "{root}/private/x.ark:9"])
def test_an_uploaded_script_stays_within_the_tokens_prefix(guarded, target):
    read = upload_script(guarded, "team/out/leads.scp", target.format(**vars(guarded)), guarded.team_writer)
    assert len(list(kio.read(f"{guarded.url}/team/out/leads.scp", options=guarded.reader))) == 1
    assert "token allows" in refusal(read)


def test_no_command_runs_from_a_request_or_an_uploaded_script(guarded):
    for command in ("touch ran |", "cat x.ark |"):
        assert "writable folder" in refusal(upload_script(guarded, "out/run.scp", command, guarded.writer))
        refusal(
            lambda command=command: list(kio.read(f"ark:{guarded.url}/{command}", options=guarded.writer))
        )
    (guarded.root / "linked.scp").symlink_to("out/run.scp")
    refusal(lambda: list(kio.read(f"{guarded.url}/linked.scp", options=guarded.writer)))
    refusal(lambda: kio.save(f"{guarded.url}/| touch ran", np.eye(2), options=guarded.writer))
    assert not (guarded.root / "ran").exists()


@pytest.mark.parametrize("target", ["private/made.mat", "{outside}/made.mat", "| touch made.mat"])
def test_an_uploaded_list_of_destinations_is_confined(guarded, target):
    upload_script(guarded, "team/out/to.scp", target.format(**vars(guarded)), guarded.team_writer)
    url, options = f"scp:{guarded.url}/team/out/to.scp", guarded.team_writer
    with pytest.raises(kio.AccessError), kio.create(url, "float_matrix", options=options) as out:
        out["utt"] = np.eye(2)
    assert not list(guarded.root.parent.rglob("made.mat"))


@pytest.mark.parametrize(
    ("hidden", "token", "way"),
    [
        ("outside", "writer", "../outside/NAME"),
        ("outside", "writer", "team/links/folder/NAME"),
        ("outside", "writer", "team/links/folder/NAME/x.ark"),
        ("outside", "writer", "team/links/folder/NAME/*.ark"),
        ("outside", "writer", "team/links/folder/NAME/../../root/x.ark"),
        ("root/private", "team_writer", "private/NAME"),
        ("root/private", "team_writer", "private/NAME/../../team/x.ark"),
    ],
)
def test_a_refusal_is_the_same_whatever_lies_outside(guarded, links, hidden, token, way):
    options, probe = getattr(guarded, token), guarded.root.parent / hidden / "NAME"
    url = f"{guarded.url}/{way}"
    attempts = [
        *ways_to_read(url, options),
        lambda: browse(url, options),
        lambda: kio.save(url, np.eye(2), options=options),
        upload_script(guarded, "team/out/probe.scp", f"{guarded.root}/{way}:9", options),
    ]
    absent = [refusal(attempt) for attempt in attempts]
    for make in (Path.touch, Path.mkdir, os.mkfifo, lambda path: path.symlink_to("a/b/c")):
        make(probe)
        try:
            assert [refusal(attempt) for attempt in attempts] == absent
        finally:
            probe.rmdir() if probe.is_dir() else probe.unlink()


@pytest.mark.parametrize(
    "content",
    [
        b"hunter2",
        b"hunter2 hunter2\nhunter2 hunter2\n",
        b"hunter2:x:0:0\n",
        b"hunter2 [ hunter2 ]\n",
        b"x hunter2 |\n",
    ],
)
@pytest.mark.parametrize("path", ["notes", "a.ark.scp/notes", "a.ark.scp/../notes"])
def test_an_error_does_not_quote_a_file_that_is_no_table(guarded, content, path):
    (guarded.root / "a.ark.scp").mkdir(exist_ok=True)
    (guarded.root / path).write_bytes(content)
    url, options = f"{guarded.url}/{path}", guarded.writer

    def write_to_its_lines():
        with kio.create(f"scp:{url}", "float_matrix", options=options) as out:
            out["unlisted"] = np.eye(2)

    attempts = [
        *ways_to_read(url, options)[:2],
        lambda: list(kio.read(f"ark:{url}", "float_matrix", options=options)),
        lambda: kio.open(f"ark:{url}", "float_vector", options=options),
        lambda: kio.load(url, "float_matrix", options=options),
        upload_script(guarded, "out/quote.scp", path, options),
        write_to_its_lines,
    ]
    for attempt in attempts:
        assert "hunter2" not in refusal(attempt, kio.KioError)


@pytest.mark.parametrize("path", ["*/" * 2000 + "x", "*" * 100_000, "x\0y", "x" * 300], ids=len)
def test_absurd_paths_get_a_plain_answer(guarded, path):
    message = refusal(
        lambda: list(kio.read(f"ark:{guarded.url}/team2/{path}", options=guarded.reader)), kio.KioError
    )
    assert "the server failed" not in message


SWAPPING = """
import os, sys
from kio_server.cli import main
from kio_server.engine.storage.sites import served

def swap(path, moment):
    # What is moved outside keeps its inode and its times, so only the refusal to follow a link can tell.
    for part in (path, os.path.dirname(path)):
        moved = os.path.join(os.environb[b"OUTSIDE"], os.path.basename(part))
        if os.path.basename(part).startswith(moment) and not os.path.exists(moved):
            os.rename(part, moved)
            os.symlink(moved, part)
    return path

resolve, open_file = served.resolve, served._open
served.resolve = lambda *arguments: swap(resolve(*arguments), b"after_check")
served._open = lambda path: open_file(swap(path, b"before_open"))
del sys.argv[1:4]
main()
"""


def test_a_link_swapped_in_between_the_check_and_the_open(serve, tmp_path):
    root, outside = tmp_path / "root", tmp_path / "outside"
    paths = [f"{when}{what}" for when in ("after_check", "before_open") for what in ("/x.ark", ".ark")]
    outside.mkdir()
    for path in [*paths, "after_check_list/x.ark", "after_check_write/x.ark", "untouched.ark"]:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        write_table(root / path, matrices(3))
    url = serve(
        root, "--writable", ".", prefix=[sys.executable, "-c", SWAPPING], env={"OUTSIDE": str(outside)}
    ).url
    assert_same(kio.read(f"{url}/untouched.ark"), matrices(3))

    attempts = [lambda path=path: next(kio.read(f"{url}/{path}")) for path in paths]
    attempts.append(lambda: browse(f"{url}/after_check_list/x.ark", None)[0])
    attempts.append(lambda: kio.save(f"{url}/after_check_write/made.mat", np.eye(2)))
    for number, attempt in enumerate(attempts, 1):
        refusal(attempt, (kio.AccessError, kio.MissingFileError))
        assert len(os.listdir(outside)) == number
    assert os.listdir(outside / "after_check_write") == ["x.ark"]
