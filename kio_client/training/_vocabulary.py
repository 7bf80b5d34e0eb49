"""Symbol tables and tokenizers, which turn words and labels into integers."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal

from kio_client.core.arguments import check_choice, described, whole
from kio_client.core.errors import DataError, UsageError, naming
from kio_client.core.keys import quoted, to_bytes, to_text, to_texts
from kio_client.core.options import Options
from kio_client.core.specifiers import PathLike, as_text, is_specifier, is_url
from kio_client.corpora.column import values_of
from kio_client.tables.routing import read_batches

Unit = Literal["word", "char"]
SymbolSource = PathLike | Mapping[Any, int]
TokenModel = SymbolSource | Callable[[str], Any]

RESERVED = ("<blk>", "<unk>", "<sos/eos>")
"""The first symbols of a table that kio makes. The blank is 0, which is also what batches are padded with."""
SPACES = ("<space>", "▁", "|", " ")
"""The names that toolkits give to the gap between words in a table of characters."""

_SENTENCEPIECE_START = re.compile(rb"\n.\n.{2,100}\x15", re.DOTALL)
"""A model is a protobuf message that begins with a piece and its score. No text has the byte 0x15."""


class SymbolTable:
    def __init__(self, source: SymbolSource, options: Options | None) -> None:
        if isinstance(source, Mapping):
            self.ids = {symbol: whole(f"the id of {symbol!r}", each, 0) for symbol, each in source.items()}
        elif isinstance(source, str | os.PathLike):
            self.ids = _read_symbols(as_text(source), options)
        else:
            raise UsageError(f"a symbol table is a path, a URL or a dict, not {described(source)}")
        lines = sorted(f"{symbol} {each}" for symbol, each in self.ids.items())
        self.content = hashlib.sha256(to_bytes("\n".join(lines))).digest()

    def look_up(self, symbols: Iterable[Hashable], remedy: str, default: int | None = None) -> list[int]:
        if default is not None:
            return [self.ids.get(symbol, default) for symbol in symbols]
        try:
            return [self.ids[symbol] for symbol in symbols]
        except KeyError as error:
            raise DataError(f"{quoted(str(error.args[0]))} is not in the table. {remedy}") from None


class TableTokenizer:
    def __init__(self, table: SymbolTable, unit: Unit, unknown: str | None) -> None:
        if unknown is not None and unknown not in table.ids:
            raise UsageError(f"unknown must be a symbol of the table, which {unknown!r} is not")
        self.table, self.unit, self.content = table, unit, table.content
        self.unknown = None if unknown is None else table.ids[unknown]
        self.space = next((each for each in SPACES if each in table.ids), None)

    def __call__(self, words: Sequence[str]) -> list[int]:
        remedy = f"Add it, or name the symbol for an unknown {self.unit}, as in unknown='<unk>'"
        return self.table.look_up(units_of(words, self.unit, self.space), remedy, self.unknown)


class SentencePieceTokenizer:
    def __init__(self, path: str, model: bytes, unknown: str | None) -> None:
        try:
            import sentencepiece
        except ImportError:
            raise UsageError(f"{path} is a SentencePiece model: pip install 'kaldi-kio[text]'") from None
        try:
            self.processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        except RuntimeError:
            raise DataError(f"{path}: the SentencePiece model is cut or damaged") from None
        self.content, self.unknown_allowed = hashlib.sha256(model).digest(), unknown is not None
        self.unknown_id = self.processor.unk_id()
        self.unknown_piece = self.processor.id_to_piece(self.unknown_id)
        if unknown not in (None, self.unknown_piece):
            raise UsageError(f"{path} has {self.unknown_piece!r} for what is unknown, not {unknown!r}")

    def __call__(self, words: Sequence[str]) -> list[int]:
        ids = self._encode(" ".join(words))
        if self.unknown_id in ids and not self.unknown_allowed:
            word = next((word for word in words if self.unknown_id in self._encode(word)), " ".join(words))
            raise DataError(
                f"{quoted(word)} has characters that the model lacks. Was it trained on text in another "
                f"case? If not, pass unknown={self.unknown_piece!r}"
            )
        return ids

    def _encode(self, text: str) -> list[int]:
        ids: list[int] = self.processor.encode(to_bytes(text))
        return ids


class FunctionTokenizer:
    content = b""

    def __init__(self, function: Callable[[str], Any]) -> None:
        self.function = function

    def __call__(self, words: Sequence[str]) -> Any:
        return self.function(" ".join(words))


Tokenizer = TableTokenizer | SentencePieceTokenizer | FunctionTokenizer


def open_tokenizer(model: TokenModel, unit: Unit, unknown: str | None, options: Options | None) -> Tokenizer:
    check_choice("unit", unit, "word", "char")
    if not isinstance(unknown, str | None):
        raise UsageError(f"unknown must be a symbol, such as '<unk>', not {described(unknown)}")
    if callable(model):
        if unit != "word" or unknown is not None:
            raise UsageError("unit and unknown do not apply to a function, which gets the whole transcript")
        return FunctionTokenizer(model)
    if isinstance(model, str | os.PathLike) and (proto := _sentencepiece_model(path := as_text(model))):
        if unit != "word":
            raise UsageError(f"unit does not apply to {path}, a SentencePiece model with units of its own")
        return SentencePieceTokenizer(path, proto, unknown)
    return TableTokenizer(SymbolTable(model, options), unit, unknown)


def words_of(transcript: Any) -> Sequence[str]:
    """A stored transcript is a list of words, but a user's function may have joined them."""
    if isinstance(transcript, str):
        return [to_text(word) for word in to_bytes(transcript).split()]
    if not isinstance(transcript, list | tuple) or not all(isinstance(word, str) for word in transcript):
        raise UsageError(f"'text' must be a list of words or a string, not {described(transcript)}")
    return transcript


def units_of(words: Sequence[str], unit: Unit, space: str | None) -> Sequence[str]:
    if unit == "word":
        return words
    if space is None:
        return "".join(words)
    return [space if char == " " else char for char in " ".join(words)]


def make_symbols(transcripts: Iterable[Any], unit: Unit, allow: Iterable[str] | None) -> dict[str, int]:
    check_choice("unit", unit, "word", "char")
    if not isinstance(allow, Iterable | None) or (isinstance(allow, str) and unit == "word"):
        raise UsageError(f"allow must be a collection of {unit}s, not {described(allow)}")
    found: set[str] = set()
    for transcript in transcripts:
        found.update(units_of(words_of(transcript), unit, SPACES[0]))
    if allow is not None:
        found &= {*allow, *SPACES[:1] * (unit == "char")}
    return numbered([*RESERVED, *sorted(found.difference(RESERVED))])


def numbered(symbols: Iterable[Any]) -> dict[Any, int]:
    return {symbol: number for number, symbol in enumerate(symbols)}


def _sentencepiece_model(path: str) -> bytes | None:
    if is_url(path):
        if path.endswith(".model"):
            raise UsageError(f"{path}: a SentencePiece model must be a local file")
        return None
    if not os.path.isfile(path):
        return None
    with naming(path), open(path, "rb") as file:
        return file.read() if _SENTENCEPIECE_START.match(file.peek()) else None


def _read_symbols(path: str, options: Options | None) -> dict[Any, int]:
    ids: dict[str, int] = {}
    for batch in read_batches([path if is_specifier(path) else f"ark:{path}"], "token_vector", options):
        for symbol, rest in zip(to_texts(batch.keys), values_of(batch), strict=True):
            if not re.fullmatch("[0-9]{1,18}", number := " ".join(rest)):
                raise DataError(
                    f"{path}: a symbol table has a symbol and its id on each line, but {quoted(symbol)} is "
                    f"followed by {quoted(number) if number else 'nothing'}"
                )
            if symbol in ids:
                raise DataError(f"{path}: {quoted(symbol)} is listed twice")
            ids[symbol] = int(number)
    if not ids:
        raise DataError(f"{path}: the symbol table is empty")
    return ids
