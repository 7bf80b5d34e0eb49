"""The token file and certificates as people make them."""

import pytest

import kio_client as kio
from kio_server.service.credentials.tls import read_tls
from kio_server.service.credentials.tokens import digest_of, read_tokens
from tests.support.certificates import Authority

TOKENS = "# the team\nversion = 1\n\n  a#1=  \nb\tread-write # Ann's\nc prefix=x ro prefix='y z'"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_token_files_as_people_save_them(tmp_path, encoding, line_end):
    (tmp_path / "tokens").write_bytes(TOKENS.replace("\n", line_end).encode(encoding))
    assert read_tokens(str(tmp_path / "tokens")) == [
        (4, digest_of("a#1="), False, None),
        (5, digest_of("b"), True, None),
        (6, digest_of("c"), False, ("x", "y z")),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# sesame\n", "holds no token"),
        ("open sesame", "line 1: after the token"),
        ("sesame rw ro", "line 1: after the token"),
        ("sesame prefix=", "line 1: after the token"),
        ("sesame prefix='x", "line 1: after the token"),
        ("read-write sesame", "comes first"),
        ("sesame\nsesame rw", "line 2: the token is also on line 1"),
        ("sesame\u200b", "printable ASCII"),
        ("version=2\nsesame", "version 1"),
    ],
)
def test_a_bad_token_file_is_not_quoted(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tokens").write_bytes(text.encode())
    with pytest.raises(kio.UsageError, match=message) as caught:
        read_tokens("tokens")
    assert "sesame" not in str(caught.value)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (("a.pem", "", ""), "needs both"),
        (("", "", "ca.pem"), "needs both"),
        (("a.pem", "gone.key", ""), "--tls-key: gone.key: no such file"),
        (("a.key", "a.pem", ""), "a.key holds no PEM certificate"),
        (("a.pem", "b.key", ""), "b.key is no PEM key that fits a.pem"),
        (("a.pem", "a.key", "a.key"), "--tls-client-ca: a.key holds no PEM certificate"),
        (("locked.pem", "locked.key", ""), "is encrypted"),
    ],
)
def test_certificates_that_cannot_work(tmp_path, monkeypatch, files, message):
    monkeypatch.chdir(tmp_path)
    authority = Authority(tmp_path, "ca")
    for name, password in (("a", None), ("b", None), ("locked", b"password")):
        authority.issue(name, password=password)
    with pytest.raises(kio.UsageError, match=message):
        read_tls(*files)
