"""Which files of a Kaldi data dir are tables, and of which kinds."""

from __future__ import annotations

import logging
from collections.abc import Callable

from kio_client.core.backend import KINDS_FILE, Batches, FileInfo
from kio_client.core.errors import AccessError, KioError, MissingFileError
from kio_client.corpora.fields import SCRIPT_KINDS, kinds_in
from kio_client.tables.routing import browse, read_batches
from kio_server.cli.verify.table_checks import TableCheck
from kio_server.engine.writers.folders import KALDI_LISTS

_SCRIPTS = {f"{field}.scp": kind for field, kind in SCRIPT_KINDS.items()}
_USUAL = (*_SCRIPTS, "text", "segments", "utt2spk", "spk2utt", "utt2num_frames")

_log = logging.getLogger("kio")


def is_usual(name: str) -> bool:
    """Whether the file has a fixed meaning in a data dir, so that it must not be left out."""
    return name in (*_SCRIPTS, KINDS_FILE, "frame_shift") or bool(KALDI_LISTS.fullmatch(name))


def tables_in(
    folder: str,
    list_files: Callable[[str], list[FileInfo]] = lambda path: browse(path, None),
    read_tokens: Callable[[str], Batches] = lambda path: read_batches([f"ark:{path}"], "token", None),
) -> list[TableCheck]:
    """Raises MissingFileError if it has none."""
    sizes = {file.name: file.size for file in list_files(folder) if not file.folder}
    names, folder = set(sizes), folder.rstrip("/")
    for name in set(_USUAL) - names:
        # Released servers leave a link that they would not follow out of a listing.
        if isinstance(_fault_of(f"{folder}/{name}", list_files), AccessError):
            names.add(name)
    scripts = []
    for name in sorted(each for each in names if each.endswith(".scp")):
        # A link that cannot be followed is listed as an empty file.
        if is_usual(name) or sizes[name] or not _fault_of(f"{folder}/{name}", list_files):
            scripts.append(name)
        else:
            _log.warning("%s/%s is a link that cannot be followed, so it is left out", folder, name)
    kinds = kinds_in(folder, read_tokens(f"{folder}/{KINDS_FILE}")) if KINDS_FILE in names else {}
    kinds |= _SCRIPTS
    tables = [
        TableCheck(name, f"scp:{folder}/{name}", kinds.get(name, ""), has_segments="segments" in names)
        for name in scripts
    ]
    # As lines of any tokens, so that a malformed line does not hide the ones after it.
    tables += [
        TableCheck(name, f"ark:{folder}/{name}", "token_vector")
        for name in sorted(names)
        if KALDI_LISTS.fullmatch(name)
    ]
    if not tables:
        raise MissingFileError(f"{folder} is no data dir: it has none of {', '.join(_USUAL)}")
    return tables


def _fault_of(path: str, list_files: Callable[[str], list[FileInfo]]) -> KioError | None:
    try:
        list_files(path)
    except (AccessError, MissingFileError) as error:
        return error
    return None
