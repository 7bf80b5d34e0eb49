"""How the commands take a manifest, a Shar folder or tars in place of a table."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import click

from kio_client.core.backend import FORMATS, CorpusView, FileInfo
from kio_client.core.errors import UsageError
from kio_client.core.specifiers import corpus_specifier, names_table
from kio_client.corpora.manifests import data_dir_files
from kio_client.tables import routing

_BROWSE = partial(routing.browse, options=None)

format_option = click.option(
    "--format", type=click.Choice(FORMATS), help="That of a manifest or of tars, if the files do not say."
)


def corpus_spec(
    target: str,
    format: str | None,
    permissive: bool = False,
    browse: Callable[[str], list[FileInfo]] = _BROWSE,
) -> str | None:
    """The rspecifier of the target's audio. None if the target is a table or a data dir."""
    if names_table(target):
        if format:
            raise UsageError(f"{target} is a table, and --format is for a manifest or for tars")
        return None
    if not format and data_dir_files(target, browse) is not None:
        return None
    return corpus_specifier(target, CorpusView(format or ""), permissive)
