"""The part of the shell's language that needs no shell: words, quotes, `|` and `2>/dev/null`."""

from __future__ import annotations

import re

from kio_client.core.errors import AccessError
from kio_client.core.keys import quoted

_PIECE = r"""'[^'\0]*'|"(?:[^"\\$`\0]|\\[^\n\0])*"|\\[^\n\0]|[^ \t\n\0'"\\|&;<>()$`*?\[]"""
_NULL = r"[ \t]*/dev/null(?![^ \t|])"
_TOKEN = re.compile(rf"[ \t]+|(\|)|(?![#~])((?:{_PIECE})+)")
_NO_LOG = re.compile(rf"2>>?{_NULL}")
_NO_INPUT = re.compile(rf"(?<=[ \t])<{_NULL}")
_QUOTING = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)""")
_ESCAPE_IN_QUOTES = re.compile(r"""\\([$`"\\])""")
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")


def stages_of(command: str, *, skip_null: bool = False) -> list[list[str]]:
    """The words of each program of a pipeline. Raises AccessError for what a shell would take otherwise.

    `skip_null` accepts the redirections that change nothing on a server, which logs no program's stderr and
    gives the first one no stdin. Checksums and table versions go without it, so that stored ones stay valid.
    """
    stages: list[list[str]] = [[]]
    position = 0
    while position < len(command):
        null = _NO_LOG.match(command, position) or (len(stages) == 1 and _NO_INPUT.match(command, position))
        if null and skip_null:
            position = null.end()
            continue
        token = _TOKEN.match(command, position)
        if not token or (not stages[-1] and (token[1] or _ASSIGNMENT.match(token[0]))):
            raise _needs_shell(command, f"at {quoted(command[position : position + 20])}")
        if token[1]:
            stages.append([])
        elif token[2]:
            stages[-1].append(_QUOTING.sub(_unquoted, token[2]))
        position = token.end()
    if not stages[-1]:
        raise _needs_shell(command, "at its end")
    return stages


def _unquoted(match: re.Match[str]) -> str:
    return match[1] or match[3] or _ESCAPE_IN_QUOTES.sub(r"\1", match[2] or "")


def _needs_shell(command: str, where: str) -> AccessError:
    return AccessError(
        f"the command {quoted(command)} has shell syntax {where}, and a server runs no shell. "
        "Use only words, quotes and |, or move the rest into a script and name that with --allow-command"
    )
