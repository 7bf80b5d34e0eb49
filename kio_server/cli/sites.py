"""The site of the commands that use the engine directly."""

from __future__ import annotations

from kio_client.tables.routing import load_batch
from kio_server.engine.storage.sites.local import LocalSite


def local_site() -> LocalSite:
    """This machine's files. A script's line that is a URL is fetched with the environment's credentials."""
    return LocalSite(lambda url, kind: load_batch(url, kind, None))
