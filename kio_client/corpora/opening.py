"""From the arguments of `Dataset` to the corpus that they name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from kio_client.core.arguments import check_choice
from kio_client.core.backend import FORMATS
from kio_client.core.errors import UsageError
from kio_client.core.options import Options
from kio_client.core.specifiers import names_table
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.fields import DataDir, Field, Specs, names
from kio_client.corpora.manifests import Manifest, data_dir_files
from kio_client.corpora.transcripts import check_encoding
from kio_client.tables.routing import browse

Tables = Mapping[str, Specs | Field]


def open_corpus(
    source: Specs | Tables,
    fields: Sequence[str] | None,
    format: str | None,
    tables: Tables | None,
    options: Options | None,
    drop: bool,
    exact_lengths: bool,
    encoding: str | None,
) -> Corpus:
    check_encoding(encoding)
    if format is not None:
        check_choice("format", format, *FORMATS)
    if isinstance(source, Mapping):
        if fields is not None or tables is not None or format:
            raise UsageError(
                "fields, format and tables go with a data dir; named tables are the fields themselves"
            )
        folders, fields, tables = [], [], source
    else:
        asked = [] if fields is None else names(fields, "a field name")
        folders = [_open_folder(path, asked, format, options, drop) for path in names(source, "a data dir")]
        fields = asked or folders[0].usual_fields()
    named = {name: each if isinstance(each, Field) else Field(each) for name, each in (tables or {}).items()}
    if not fields and not named:
        raise UsageError("a dataset needs at least one table")
    if twice := named.keys() & set(fields):
        raise UsageError(f"{min(twice)!r} is in both fields and tables")
    return Corpus(folders, fields, named, options, exact_lengths, encoding)


def _open_folder(
    path: str, fields: Sequence[str], format: str | None, options: Options | None, drop: bool
) -> DataDir:
    """A data dir, or a Manifest that is ready to give `fields`."""
    if names_table(path):
        raise UsageError(f"{path} is a table, not a data dir. Give it a name: Dataset({{'feats': ...}})")
    files = None if format else data_dir_files(path, partial(browse, options=options))
    if files is None:
        return Manifest(path, fields, format or "", options, drop)
    return DataDir(path, options, drop, files)
