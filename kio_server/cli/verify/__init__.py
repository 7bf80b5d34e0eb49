"""`kio verify`."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import TextIO

import click
from tqdm import tqdm

from kio_client.core.errors import UsageError
from kio_client.core.specifiers import is_url, names_table, parse_read
from kio_server.cli import corpora, terminal
from kio_server.cli.verify import data_dirs, manifests
from kio_server.cli.verify.data_dir_tables import tables_in
from kio_server.cli.verify.problems import Defect, Defects
from kio_server.cli.verify.sums import (
    SINGLE_TABLE,
    RecordedSums,
    SumsWriter,
    check_replaceable,
    read_sums,
    writing_sums,
)
from kio_server.cli.verify.table_checks import TableCheck


@click.command()
@click.argument("target", metavar="RSPEC|DIR|CORPUS")
@terminal.kind_option
@corpora.format_option
@click.option("--sums", metavar="FILE", help="Check each entry against the SHA-256 recorded here.")
@click.option("--write-sums", metavar="FILE", help="Record the SHA-256 of each entry here.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def verify(
    target: str, kind: str | None, format: str | None, sums: str | None, write_sums: str | None, as_json: bool
) -> None:
    """Read all of a table, a data dir or a corpus, and list every problem. With one, the exit status is 1.

    A served table is read and hashed on its server.
    """
    corpus = corpora.corpus_spec(target, format)
    is_dir = not (corpus or names_table(target))
    if is_dir and kind:
        raise UsageError("--kind is for one table; the names of a data dir's files give their kinds")
    if is_url(sums or "") or is_url(write_sums or ""):
        raise UsageError("sums are kept on this machine; give a local file")
    if write_sums:
        check_replaceable(write_sums, sums)
    recorded = read_sums(sums, is_dir) if sums else None
    if is_dir:
        tables = tables_in(target)
        of_dataset = data_dirs.dataset_problems(target, [table.name for table in tables])
    elif corpus:
        tables = [TableCheck(target, corpus, kind or "wave")]
        of_dataset = manifests.dataset_problems(target, format)
    else:
        tables, of_dataset = [TableCheck(target, target, kind or "")], iter(())

    stream = sys.stderr if write_sums == "-" else sys.stdout
    problems = []
    with writing_sums(write_sums) if write_sums else nullcontext() as writer:
        for problem in _problems(_checks(target if is_dir else None, tables, recorded, writer), of_dataset):
            problems.append(problem)
            if not as_json:
                with tqdm.external_write_mode():
                    terminal.show(f"{problem.type}: {' '.join(problem.message.splitlines())}", stream)
    (_print_json if as_json else _print_summary)(tables, problems, stream)
    stream.flush()
    sys.exit(1 if problems else 0)


def _problems(checks: Defects, of_dataset: Defects) -> Defects:
    """`Dataset` is asked only if nothing else is wrong, since it would repeat the other problems."""
    sound = True
    for problem in checks:
        sound = False
        yield problem
    if sound:
        yield from of_dataset


def _checks(
    folder: str | None,
    tables: list[TableCheck],
    recorded: Mapping[str, bytes] | None,
    writer: SumsWriter | None,
) -> Defects:
    """Takes out of `tables` those of a data dir that cannot be checked for want of a kind."""
    for table in tables[:]:
        name = table.name if folder else SINGLE_TABLE
        if writer:
            writer.begin(name)
        try:
            yield from table.run(None if recorded is None else RecordedSums(recorded.get(name, b"")), writer)
        except UsageError:
            if not folder or table.kind:
                raise
            tables.remove(table)
            terminal.complain(f"{name} is not checked. For that, run: kio verify {table.spec} --kind KIND")
    if folder:
        by_name = {table.name: table for table in tables}
        for name, lines in (recorded or {}).items():
            if lines and name not in by_name:
                yield Defect("checksum", name, None, f"{folder}: {name} has recorded sums, but is not there")
        yield from data_dirs.disagreements(folder, by_name)
    elif parse_read(tables[0].spec).corpus:
        yield from manifests.disagreements(tables[0])


def _print_json(tables: Sequence[TableCheck], problems: Sequence[Defect], stream: TextIO) -> None:
    report = {
        "ok": not problems,
        "tables": [
            {"name": each.name, "kind": each.kind or None, "entries": len(each.keys)} for each in tables
        ],
        "problems": [problem._asdict() for problem in problems],
    }
    terminal.show(json.dumps(report), stream)


def _print_summary(tables: Sequence[TableCheck], problems: Sequence[Defect], stream: TextIO) -> None:
    verdict = terminal.counted(len(problems), "problem", "problems") if problems else "no problems"
    entries = terminal.counted(sum(len(table.keys) for table in tables), "entry", "entries")
    terminal.show(f"{verdict} in {entries} of {', '.join(table.name for table in tables)}", stream)
