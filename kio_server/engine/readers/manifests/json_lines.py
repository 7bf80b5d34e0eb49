"""The lines of a manifest. A bad line is one faulty utterance, but a line past a limit ends the reading."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator
from operator import itemgetter
from typing import Any, TypeVar

import msgspec
import numpy as np

from kio_client.core.errors import LimitError, located
from kio_server.engine.limits import Limits
from kio_server.engine.readers.manifests.utterances import BadUtteranceError, CorpusFile, Utterance
from kio_server.engine.readers.scripts import whole_lines
from kio_server.engine.storage.sources import Input

_Record = TypeVar("_Record")

MAX_NESTING = 100
NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError)
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_NOT_OPENINGS = bytes(set(range(256)) - set(b"[{\n"))
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1


def numbered_lines(manifest: Input, limits: Limits) -> Generator[tuple[int, bytes], None, None]:
    """The lines that are not blank, each with its number. Raises LimitError for one that is past a limit."""
    first = 1
    for text in whole_lines(manifest, limits):
        text = text.removesuffix(b"\n")
        lines = text.split(b"\n")
        openings = text.translate(None, _NOT_OPENINGS).split(b"\n")
        if max(map(len, lines)) > limits.max_line_bytes or max(map(len, openings)) > MAX_NESTING:
            for number, line in enumerate(lines, first):
                try:
                    limits.enforce("max_line_bytes", len(line), "the line")
                    enforce_nesting(line)
                except LimitError as error:
                    raise located(error, f"{manifest.name}, line {number}") from None
        yield from filter(itemgetter(1), enumerate(map(bytes.strip, lines), first))
        first += len(lines)


def enforce_nesting(text: bytes) -> None:
    if text.count(b"{") + text.count(b"[") <= MAX_NESTING:
        return
    outside_strings = b"".join(_ESCAPE.sub(b"", text).split(b'"')[::2])
    if _STEPS[np.frombuffer(outside_strings, np.uint8)].cumsum(dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise LimitError(f"the JSON is nested past the limit of {MAX_NESTING} levels")


def read_json_lines(
    file: CorpusFile,
    record_type: type[_Record],
    convert: Callable[[_Record], Utterance | None],
    scopes: Callable[[dict[str, Any]], list[Any]] = lambda record: [record],
) -> Iterator[Utterance]:
    """What `convert` makes of each line. The view's other fields are looked up in the line's `scopes`."""
    decode, others = msgspec.json.Decoder(record_type).decode, file.view.fields
    for number, line in numbered_lines(file.input, file.limits):
        try:
            utterance = convert(decode(line))
            if utterance is None:
                continue
            if others:
                objects = scopes(msgspec.json.decode(line))
                utterance.values = [*utterance.values, *(looked_up(name, objects) for name in others)]
        except NOT_JSON as error:
            wrong = "does not fit the format" if isinstance(error, msgspec.ValidationError) else "is not JSON"
            utterance = Utterance("", fault=f"the line {wrong}: {error}")
        except BadUtteranceError as error:
            utterance = Utterance(error.args[0], fault=error.args[1])
        utterance.line = number
        yield utterance


def looked_up(name: str, objects: list[Any]) -> object:
    """The value in the first of the JSON objects that has one, or None."""
    return next(
        (each[name] for each in objects if isinstance(each, dict) and each.get(name) is not None), None
    )
