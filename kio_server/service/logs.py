"""The server's log: one line of text or JSON for each event, whatever characters a client sends."""

from __future__ import annotations

import json
import logging
import os
from datetime import datetime, timezone

_LONGEST_FIELD = 3072
"""In bytes, after escaping. A pipe writes only 4,096 atomically, so workers could mix up longer lines."""


def configure(form: str, level: str) -> None:
    """Takes over all logging of the process. `extra={"fields": {...}}` adds fields to an event."""
    # grpc's core writes to stderr in a format of its own, and may quote a peer.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if form == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    ours = logging.getLogger("kio")
    ours.handlers.clear()
    ours.setLevel(level.upper())


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self._event(record))

    def _event(self, record: logging.LogRecord) -> dict[str, object]:
        event = {
            "time": datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        event = {name: _cut(value) for name, value in event.items() if value is not None}
        if record.exc_info:
            event["traceback"] = self.formatException(record.exc_info)
        return event


class _Text(_Json):
    """Fields are written as JSON values, so that a client's text cannot pass for another field either."""

    def format(self, record: logging.LogRecord) -> str:
        event = self._event(record)
        head = "{} {} [{}] {}".format(*map(event.pop, ("time", "level", "pid", "message")))
        words = [head.encode("unicode_escape").decode()]
        return " ".join(words + [f"{name}={json.dumps(value)}" for name, value in event.items()])


def _cut(value: object) -> object:
    shown, edge = value, _LONGEST_FIELD
    while isinstance(value, str) and len(json.dumps(shown)) > _LONGEST_FIELD:
        edge //= 2
        shown = f"{value[:edge]}...{value[-edge:]}"
    return shown
