"""The files that a corpus's path stands for, and the format of each."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from math import prod

import msgspec

from kio_client.core.backend import BRACES
from kio_client.core.errors import DataError, LimitError, MissingFileError, UsageError
from kio_server.engine.limits import Limits
from kio_server.engine.readers.manifests import lhotse, nemo, webdataset, wenet
from kio_server.engine.readers.manifests.json_lines import NOT_JSON, numbered_lines
from kio_server.engine.readers.manifests.utterances import CorpusFile, Utterance
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Input

Reader = Callable[[CorpusFile], Iterator[Utterance]]

_MANIFESTS: dict[str, tuple[set[str], Reader]] = {
    "lhotse": (lhotse.KEYS, lhotse.read),
    "nemo": (nemo.KEYS, nemo.read),
    "wenet": (wenet.KEYS, wenet.read),
}
"""For each format of JSON lines, the keys by which its first line is known, and its reader."""
_TARS: dict[str, Reader] = {"": webdataset.read, "webdataset": webdataset.read, "wenet": wenet.read_tar}
_TAR_NAME = re.compile(r"\.(tar|tar\.gz|tgz)\Z")
_RANGE = re.compile(r"([0-9]{1,18})\.\.([0-9]{1,18})")
_LONGEST_PATH = 4096
MAX_NAMES = 100_000
"""How many names the braces of one path may stand for."""


def is_tar(path: str) -> bool:
    return _TAR_NAME.search(path) is not None


def corpus_paths(site: Site, path: str) -> list[str]:
    """The manifests or the tars that the path names, and after any manifests the tars that go with them."""
    paths = [match for name in _without_braces(path) for match in site.glob(name)]
    if len(paths) == 1 and site.status(paths[0]).is_folder:
        paths = [posixpath.join(paths[0], file.name) for file in site.browse(paths[0])]
        if not (paths := list(filter(lhotse.shar_tar, paths))):
            raise MissingFileError(f"{path} is no Shar folder: it has no cuts.000000.jsonl.gz or the like")
    if len({is_tar(each) for each in paths}) > 1:
        raise UsageError(f"{path} matches both tars and other files. Name the manifests alone, or the tars")
    if is_tar(paths[0]):
        return paths
    tars = []
    for tar in filter(None, map(lhotse.shar_tar, paths)):
        with suppress(MissingFileError):  # Cuts that are only split into numbered files have no tars.
            site.status(tar)
            tars.append(tar)
    for manifest in {posixpath.dirname(each): each for each in paths if not lhotse.shar_tar(each)}.values():
        if (file := site.file(Filename(manifest))) and "shard_id" in _keys(_first_line(file, site.limits)[1]):
            tars += nemo.companions(site, manifest)
    return paths + tars


def reader_of(file: CorpusFile) -> Reader:
    """Errors quote nothing of the file, which may be no manifest at all."""
    name, format = file.input.name, file.view.format
    if is_tar(name):
        if format not in _TARS:
            raise UsageError(f"{name} is a tar, and the format {format!r} is opened by its manifest")
        return _TARS[format]
    number, line = _first_line(file.input, file.limits)
    if format in ("", "wenet") and not line.startswith(b"{") and is_tar(line.decode("latin-1")):
        return wenet.read_shards
    if file.view.member:
        raise UsageError(f"{name} lists no samples of tars, so it has no member {file.view.member!r}")
    if format:
        if format not in _MANIFESTS:
            raise UsageError(f"{name} is no tar, so its format must be one of {', '.join(_MANIFESTS)}")
        return _MANIFESTS[format][1]
    if not line:
        return lambda file: iter(())
    keys = _keys(line)
    fitting = [format for format, (known_by, _) in _MANIFESTS.items() if known_by <= keys]
    if len(fitting) == 1:
        return _MANIFESTS[fitting[0]][1]
    choices = " or ".join(f'format="{format}"' for format in fitting or _MANIFESTS)
    if fitting:
        raise UsageError(f"{name} has the keys of several formats. Pass {choices}")
    if not line.startswith(b"{"):
        raise UsageError(f"{name} is a file, but no manifest. If it is a table, put ark: or scp: in front")
    raise DataError(
        f"{name}, line {number}: this is not a JSON object with a Lhotse cut, with NeMo's audio_filepath, or "
        f"with WeNet's key and wav. If only this line is bad, pass {choices}"
    )


def _first_line(manifest: Input, limits: Limits) -> tuple[int, bytes]:
    with closing(numbered_lines(manifest, limits)) as lines:
        return next(lines, (0, b""))


def _keys(line: bytes) -> set[str]:
    try:
        return set(msgspec.json.decode(line, type=dict[str, msgspec.Raw]))
    except NOT_JSON:
        return set()


def _without_braces(path: str) -> list[str]:
    """Expands `{000..123}` and `{a,b}` as a shell does. NeMo writes _OP_ and _CL_ for the braces."""
    if len(path) > _LONGEST_PATH:
        raise UsageError(f"{path[:100]!r} is no path: it is too long")
    pieces = BRACES.split(path)
    texts, ranges = pieces[::2], [_RANGE.fullmatch(inside) for inside in pieces[1::2]]
    sizes = (abs(int(each[2]) - int(each[1])) + 1 for each in ranges if each)
    if prod(sizes) * prod(inside.count(",") + 1 for inside in pieces[1::2]) > MAX_NAMES:
        raise LimitError(f"{path[:200]} is past the limit of {MAX_NAMES:,} names")
    names = texts[:1]
    for inside, numbers, text in zip(pieces[1::2], ranges, texts[1:], strict=True):
        choices = _numbers(numbers[1], numbers[2]) if numbers else inside.split(",")
        names = [name + choice + text for name in names for choice in choices]
    return names


def _numbers(first: str, last: str) -> list[str]:
    is_padded = any(len(end) > 1 and end.startswith("0") for end in (first, last))
    width, step = max(len(first), len(last)) * is_padded, 1 if int(first) <= int(last) else -1
    return [str(number).zfill(width) for number in range(int(first), int(last) + step, step)]
