"""Writing archives and single objects. Local files are written in place, as kaldiio writes them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from kio_client.core.batch import Buffer
from kio_client.core.errors import BadValueError, UsageError, from_os_error, located, naming
from kio_client.core.keys import checked, quoted
from kio_client.core.kinds import ANY
from kio_client.kaldiio._encoding import ValueEncoder, value_encoder
from kio_client.kaldiio._files import (
    File,
    check_endian,
    is_pipe,
    label_of,
    name_of,
    opened,
    parse_specifier,
    url_of,
)
from kio_client.tables.writing import create, save


def save_ark(
    ark: File,
    array_dict: Mapping[str, Any],
    scp: File | None = None,
    append: bool = False,
    text: bool = False,
    endian: str = "<",
    compression_method: int | None = None,
    write_function: str | None = None,
    write_kwargs: Mapping[str, Any] | None = None,
) -> None:
    """Writes each value, which is an array or (rate, samples), to an archive, and its place to a script.

    `write_function` is "soundfile", "soundfile_flac" or "numpy". A value that cannot be stored raises
    BadValueError, and leaves no part of its entry.
    """
    check_endian(endian)
    encode = value_encoder(text, compression_method, write_function, write_kwargs)
    with _output(ark, scp, append) as output:
        for key in array_dict:
            output.write(key, _encoded(encode, key, array_dict[key]))


def save_mat(fname: File, array: Any, endian: str = "<", compression_method: int | None = None) -> int:
    """Writes a single object, and returns its size in bytes."""
    check_endian(endian)
    data = b"".join(value_encoder(compression_method=compression_method)(array))
    if url := url_of(fname):
        save(url, data, ANY.name)
    else:
        with naming(label_of(fname)), opened(fname, "wb") as file:
            file.write(data)
    return len(data)


class WriteHelper(AbstractContextManager["WriteHelper"]):
    """Writes to `ark:ARK` or `ark,scp:ARK,SCP`, by `writer(key, value)` or `writer[key] = value`."""

    def __init__(
        self,
        wspecifier: str,
        compression_method: int | None = None,
        write_function: str | None = None,
        write_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        spec = parse_specifier(wspecifier)
        if spec["ark"] is None:
            raise UsageError(f"{wspecifier}: a script is written with its archive, by ark,scp:ARK,SCP")
        self.closed = False
        self._flushes = spec["f"]
        self._encode = value_encoder(spec["t"], compression_method, write_function, write_kwargs)
        self._output = _output(spec["ark"], spec["scp"], append=False)

    def __call__(self, key: str, array: Any) -> None:
        if self.closed:
            raise UsageError("the writer is closed")
        self._output.write(key, _encoded(self._encode, key, array))
        if self._flushes:
            self._output.flush()

    __setitem__ = __call__

    def close(self) -> None:
        self.__exit__(None, None, None)

    def __exit__(self, *error: Any) -> None:
        self.closed = True
        self._output.__exit__(*error)


class _FileOutput:
    def __init__(self, ark: File, scp: File | None, append: bool) -> None:
        self._name = label_of(ark)
        self._script: Any = None
        mode = "a" if append else "w"
        if scp is not None:
            path = name_of(ark) or getattr(ark, "name", None)
            if (
                not isinstance(path, str)
                or path in ("-", "<stdout>")
                or is_pipe(path)
                or path.endswith(".gz")
            ):
                raise BadValueError(f"a script can point only into a plain file, and {self._name} is not one")
        with ExitStack() as files:
            self._archive = files.enter_context(opened(ark, f"{mode}b"))
            if scp is not None:
                self._offset = self._archive.tell()
                self._script = files.enter_context(opened(scp, mode))
            self._files = files.pop_all()

    def write(self, key: str, pieces: list[Buffer]) -> None:
        prefix = checked(key) + b" "
        try:
            self._archive.write(prefix)
            for piece in pieces:
                self._archive.write(piece)
            if self._script is not None:
                start = self._offset + len(prefix)
                self._offset = start + sum(map(len, pieces))
                self._script.write(f"{key} {self._name}:{start}\n")
        except OSError as error:
            raise from_os_error(error, self._name) from None

    def flush(self) -> None:
        with naming(self._name):
            self._archive.flush()
            if self._script is not None:
                self._script.flush()

    def __enter__(self) -> _FileOutput:
        return self

    def __exit__(self, *_: object) -> None:
        with naming(self._name):
            self._files.close()


class _ServedOutput:
    def __init__(self, ark: File, scp: File | None, append: bool) -> None:
        if not url_of(ark) or not (scp is None or url_of(scp)):
            raise UsageError("an archive and its script must both be URLs, or neither")
        if append:
            raise UsageError(f"{ark}: a server does not append. Write all the entries with one WriteHelper")
        self._writer = create(f"ark:{ark}" if scp is None else f"ark,scp:{ark},{scp}", ANY.name)

    def write(self, key: str, pieces: list[Buffer]) -> None:
        self._writer.write(key, b"".join(pieces))

    def flush(self) -> None:
        self._writer.flush()

    def __enter__(self) -> _ServedOutput:
        return self

    def __exit__(self, *error: Any) -> None:
        self._writer.__exit__(*error)


def _output(ark: File, scp: File | None, append: bool) -> _FileOutput | _ServedOutput:
    return (_ServedOutput if url_of(ark) or url_of(scp) else _FileOutput)(ark, scp, append)


def _encoded(encode: ValueEncoder, key: str, value: Any) -> list[Buffer]:
    if not isinstance(key, str):
        raise BadValueError(f"a key must be a str, but got {key!r}")
    try:
        return encode(value)
    except BadValueError as error:
        raise located(error, f"key {quoted(key)}") from None
