"""Which files of a Kaldi data dir are tables, and of which kinds."""

from __future__ import annotations

from collections.abc import Callable

from kio_client.core.backend import KINDS_FILE, Batches, FileInfo
from kio_client.core.errors import AccessError, MissingFileError
from kio_client.corpora.fields import SCRIPT_KINDS, kinds_in
from kio_client.tables.routing import browse, read_batches
from kio_server.cli.verify.table_checks import TableCheck
from kio_server.engine.writers.folders import KALDI_LISTS

_SCRIPTS = {f"{field}.scp": kind for field, kind in SCRIPT_KINDS.items()}
_USUAL = (*_SCRIPTS, "text", "segments", "utt2spk", "spk2utt", "utt2num_frames")


def tables_in(
    folder: str,
    list_files: Callable[[str], list[FileInfo]] = lambda path: browse(path, None),
    read_tokens: Callable[[str], Batches] = lambda path: read_batches([f"ark:{path}"], "token", None),
) -> list[TableCheck]:
    """Raises MissingFileError if it has none."""
    names = {file.name for file in list_files(folder) if not file.folder}
    folder = folder.rstrip("/")
    for name in set(_USUAL) - names:
        # A listing leaves out a link that a server would not follow.
        try:
            list_files(f"{folder}/{name}")
        except AccessError:
            names.add(name)
        except MissingFileError:
            pass
    scripts = [name for name in sorted(names) if name.endswith(".scp")]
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
