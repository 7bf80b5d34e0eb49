"""`kio pack` and `kio features`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click

from kio_client import CompressionMethod, Dataset
from kio_client.core.errors import UsageError
from kio_client.core.specifiers import names_table
from kio_client.corpora.manifests import data_dir_files
from kio_client.tables.routing import browse
from kio_server.cli import corpora, terminal

_SHARED_PARAMETERS = [
    click.argument("sources", metavar="SOURCE...", nargs=-1, required=True),
    click.argument("folder"),
    click.option(
        "--shards", type=click.IntRange(1), metavar="N", help="Archives. By default, one for a GiB."
    ),
    click.option("--overwrite", is_flag=True, help="Replace the data dir FOLDER."),
    click.option("--drop", is_flag=True, help="Leave out faulty utterances, and report them."),
    click.option("--exact-lengths", is_flag=True, help="Ignore the source's utt2dur and utt2num_frames."),
    click.option("--encoding", metavar="NAME", help="That of the transcripts, if it is not UTF-8."),
    corpora.format_option,
]


def _saving_command(function: Callable[..., None]) -> click.Command:
    for parameter in reversed(_SHARED_PARAMETERS):
        function = parameter(function)
    return click.command()(function)


@_saving_command
@click.option("--field", "fields", metavar="NAME", multiple=True, help="A field to keep. May be repeated.")
@click.option("--compress", is_flag=True, help="Compress features that are not compressed yet.")
@click.option(
    "--jobs", type=click.IntRange(1), default=1, metavar="N", help="Read in N threads, as for pipes."
)
def pack(sources: Sequence[str], fields: Sequence[str], compress: bool, jobs: int, **arguments: Any) -> None:
    """Save a corpus as a sorted data dir with a few archives and a stored index.

    SOURCE is a data dir, a manifest, tar shards, or one table such as a wav.scp. Compressed audio and
    features keep their bytes. The fields are by default feats (or else wav), text and utt2spk.
    """
    _save(sources, fields, lambda data: data, compress, jobs=jobs, **arguments)


@_saving_command
@click.option("--config", metavar="FILE", help="A Kaldi config file, such as conf/fbank.conf.")
@click.option("--mfcc", is_flag=True, help="Compute MFCCs in place of filterbanks.")
@click.option("--resample", "rate", type=int, metavar="RATE", help="Bring all audio to this rate first.")
@click.option("--compress/--no-compress", default=True, help="As Kaldi's scripts, it compresses by default.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="The cores to use. By default, all.")
def features(
    sources: Sequence[str],
    config: str | None,
    mfcc: bool,
    rate: int | None,
    compress: bool,
    jobs: int | None,
    **arguments: Any,
) -> None:
    """Compute features and their CMVN statistics, and save them as a data dir.

    It does the job of make_fbank.sh or make_mfcc.sh, and then compute_cmvn_stats.sh. Unless the config file
    says otherwise, there is no dither, and a filterbank has 80 bins.
    """

    def computed(data: Dataset) -> Dataset:
        data = data if rate is None else data.resample(rate)
        return data.mfcc(config=config) if mfcc else data.fbank(config=config)

    jobs = jobs or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())
    _save(sources, _audio_fields(sources[0]), computed, compress, jobs=jobs, cmvn=True, **arguments)


def _audio_fields(source: str) -> list[str]:
    """The fields to open in a data dir that has features already. Other sources give audio by default."""
    found = None if names_table(source) else data_dir_files(source, partial(browse, options=None))
    files = {file.name for file in found or ()}
    return ["wav", *(name for name in ("text", "utt2spk") if name in files)] if "feats.scp" in files else []


def _save(
    sources: Sequence[str],
    fields: Sequence[str],
    transform: Callable[[Dataset], Dataset],
    compress: bool,
    *,
    folder: str,
    drop: bool,
    exact_lengths: bool,
    encoding: str | None,
    format: Any,
    **settings: Any,
) -> None:
    terminal.exit_on_sigterm()
    is_table = names_table(sources[0])
    if is_table and fields:
        raise UsageError(f"{sources[0]} is one table, so it has no fields to choose from")
    data = transform(
        Dataset(
            {"wav": sources} if is_table else sources,  # A table of matrices is saved as feats.scp anyway.
            fields or None,
            missing="drop" if drop else "error",
            exact_lengths=exact_lengths,
            encoding=encoding,
            format=format,
        )
    )
    compression = CompressionMethod.kAutomaticMethod if compress else None
    with terminal.progress(folder, len(data)) as bar:
        data.save(folder, compression=compression, progress=bar.update, **settings)
    terminal.show(f"{len(data):,} utterances in {folder}")
