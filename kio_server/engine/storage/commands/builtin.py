"""Commands that only decode one file. A server reads that file itself, and starts no process."""

from __future__ import annotations

import posixpath

from kio_client.core.errors import AccessError
from kio_server.engine.storage.commands.words import stages_of

_LETTERS = {
    "--stdout": "c",
    "--to-stdout": "c",
    "--decode": "d",
    "--decompress": "d",
    "--uncompress": "d",
    "--silent": "s",
    "--totally-silent": "s",
    "--quiet": "q",
}
_FLAGS = {
    # program: (the flags that it needs, all that it may have)
    "cat": ("", ""),
    "flac": ("cd", "cds"),
    "gunzip": ("c", "cdq"),
    "gzip": ("cd", "cdq"),
    "zcat": ("", "cdq"),
}


def decoded_file(command: str) -> str | None:
    """FILE, if the command is `flac -c -d -s FILE`, `gunzip -c FILE` or `cat FILE` in any spelling."""
    try:
        (program, *words), *others = stages_of(command)
    except AccessError:
        return None
    if others or (known := _FLAGS.get(posixpath.basename(program))) is None:
        return None
    end = words.index("--") if "--" in words else len(words)
    files = [word for word in words[:end] if not word.startswith("-")] + words[end + 1 :]
    flags = set("".join(_LETTERS.get(word, word[1:] or "-") for word in words[:end] if word.startswith("-")))
    needed, allowed = known
    if len(files) == 1 and files[0] not in ("", "-") and set(needed) <= flags <= set(allowed):
        return files[0]
    return None
