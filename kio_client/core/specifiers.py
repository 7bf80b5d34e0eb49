"""Rspecifiers, wspecifiers and URLs: the strings that say where a table is."""

from __future__ import annotations

import os
import re
import socket
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote

from kio_client.core.arguments import described
from kio_client.core.backend import CorpusView
from kio_client.core.errors import UsageError

DEFAULT_PORT = 7150

PathLike = str | os.PathLike[str]

# Only `p` changes anything. The rest are promises and hints that a reader with an index can do without.
_READ_OPTIONS = ("ark", "scp", "p", "np", "b", "t", "o", "no", "s", "ns", "cs", "ncs", "bg")
_CORPUS_OPTIONS = ("corpus", "format=", "field=", "member=")
_WRITE_OPTIONS = ("ark", "scp", "b", "t", "f", "nf", "p")
_BARE = re.compile(r"\.(ark|scp)(\.gz)?\Z")
_OPTIONS = re.compile(r"([^:/]*[, ])?(ark|scp)([, ][^:/]*)?:")
_PAIR = re.compile(r"[^|]*\.ark,.*\.scp")
_HOST = re.compile(r"(?:\[([0-9A-Za-z:.%]+)\]|([\w.-]+))(?::([0-9]{1,5}))?")


class ReadSpecifier(NamedTuple):
    container: Literal["ark", "scp"]
    path: str
    permissive: bool = False
    corpus: CorpusView | None = None


class WriteSpecifier(NamedTuple):
    ark: str | None
    scp: str | None
    text: bool = False
    flush: bool = False
    permissive: bool = False


class Host(NamedTuple):
    name: str
    port: int

    def __str__(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"

    def ips(self) -> list[str]:
        """Looks up its IP addresses, and puts IPv4 first. Raises OSError if the name does not resolve."""
        try:
            found = socket.getaddrinfo(*self, type=socket.SOCK_STREAM)
        except UnicodeError as error:  # a label is empty or too long
            raise OSError(str(error)) from None
        return sorted({str(address[0]) for *_, address in found}, key=lambda ip: (":" in ip, ip))


class Url(NamedTuple):
    tls: bool
    hosts: tuple[Host, ...]
    path: str


def is_url(path: str) -> bool:
    return path.startswith(("kio://", "kios://"))


def is_specifier(text: str) -> bool:
    return _OPTIONS.match(text) is not None


def names_table(text: str) -> bool:
    """Whether it is a specifier, or a name that can go without ark: or scp:."""
    return is_specifier(text) or _BARE.search(text) is not None


def parse_url(url: str) -> Url:
    scheme, _, rest = url.partition("://")
    authority, _, path = rest.partition("/")
    hosts = []
    for host in authority.split("+"):
        match = _HOST.fullmatch(host)
        if not is_url(url) or not match or not 0 < (port := int(match[3] or DEFAULT_PORT)) < 65536:
            raise UsageError(f"{url!r} is not of the form kio://HOST[:PORT][+HOST[:PORT]...]/PATH")
        hosts.append(Host(match[1] or match[2], port))
    return Url(scheme == "kios", tuple(hosts), path)


def as_text(path: PathLike) -> str:
    try:
        text = os.fspath(path)
    except TypeError:
        raise UsageError(f"expected a specifier or a path, but got {described(path)}") from None
    # Paths are UTF-8 with surrogateescape throughout, like keys, so that the locale changes nothing.
    return text.decode("utf-8", "surrogateescape") if isinstance(text, bytes) else text


def parse_read(rspecifier: PathLike) -> ReadSpecifier:
    options, path = _split(as_text(rspecifier), "rspecifier", _READ_OPTIONS + _CORPUS_OPTIONS)
    if "ark" in options and "scp" in options:
        raise UsageError(f"the rspecifier {rspecifier!r} has both ark and scp; reading takes one of them")
    container: Literal["ark", "scp"] = "ark" if "ark" in options else "scp"
    return ReadSpecifier(container, path, _last(options, "p", "np"), _corpus_view(options))


def corpus_specifier(path: str, view: CorpusView, permissive: bool = False) -> str:
    """The rspecifier of a manifest or of tars, such as `scp,corpus,format=wenet:shards/*.tar`."""
    named = [("format", view.format), *(("field", name) for name in view.fields), ("member", view.member)]
    options = [f"{option}={quote(value, safe='')}" for option, value in named if value]
    return f"{','.join(['scp', *['p'] * permissive, 'corpus', *options])}:{path.rstrip('/')}"


def _corpus_view(options: list[str]) -> CorpusView | None:
    def values(option: str) -> list[str]:
        return [unquote(each.removeprefix(option)) for each in options if each.startswith(option)]

    view = CorpusView("".join(values("format=")[-1:]), (*values("field="),), "".join(values("member=")[-1:]))
    if "corpus" in options and "scp" in options:
        return view
    if "corpus" in options or any(view):
        raise UsageError("the rspecifier of a manifest or of tars begins with scp,corpus")
    return None


def parse_write(wspecifier: PathLike) -> WriteSpecifier:
    text = as_text(wspecifier)
    options, target = _split(text, "wspecifier", _WRITE_OPTIONS)
    ark: str | None = target if "ark" in options else None
    scp: str | None = target if "scp" in options else None
    if ark is not None and scp is not None:
        ark, comma, scp = target.partition(",")
        swapped = ark.endswith(".scp") and scp.endswith(".ark")
        malformed = not comma or scp.startswith(" ") or swapped or options.index("scp") < options.index("ark")
    else:
        # Kaldi would make one file with a comma in its name, or write over every file that x.scp lists.
        malformed = bool(_PAIR.fullmatch(target)) or (scp is not None and not is_specifier(text))
    if malformed:
        raise UsageError(
            f"{text!r} is no wspecifier: an archive and its script are written with ark,scp:ARK,SCP"
        )
    return WriteSpecifier(ark, scp, _last(options, "t", "b"), _last(options, "f", "nf"), "p" in options)


def _split(text: str, role: str, known: tuple[str, ...]) -> tuple[list[str], str]:
    if text != text.rstrip(" \t\n\r"):
        raise UsageError(f"the {role} {text!r} ends in white space")
    if not is_specifier(text):
        if bare := _BARE.search(text):
            return [bare[1]], text
        raise UsageError(
            f"{text!r} is no {role}: put ark: or scp: in front of it. "
            f"Only a name that ends in {'.ark or .scp' if role == 'rspecifier' else '.ark'} can go without"
        )
    prefix, _, target = text.partition(":")
    options = re.split("[, ]", prefix)
    for option in options:
        if "".join(option.partition("=")[:2]) not in known:
            raise UsageError(
                f"the {role} {text!r} has the unknown option {option!r}; the options are {', '.join(known)}"
            )
    return options, target


def _last(options: list[str], on: str, off: str) -> bool:
    """Of two contradictory options the later wins."""
    return next((option == on for option in reversed(options) if option in (on, off)), False)
