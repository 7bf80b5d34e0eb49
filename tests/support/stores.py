"""Two stores with one interface for tests: a folder, and a dict that knows nothing of POSIX."""

import itertools
import posixpath
from pathlib import Path

from kio_client.core.errors import MissingFileError
from kio_server.engine.limits import Limits
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sites.local import LocalSite
from kio_server.engine.storage.sources import Source, Status

_etags = itertools.count()


class FolderStore:
    """The working directory."""

    def __init__(self):
        self.site = LocalSite(load_url=None)

    def put(self, name, data):
        Path(name).parent.mkdir(exist_ok=True)
        Path(f"{name}.new").write_bytes(data)
        Path(f"{name}.new").replace(name)

    def delete(self, name):
        Path(name).unlink()


class MemoryStore(Site):
    """Like an object store, it has flat names, and an ETag for each version of an object."""

    limits = Limits()
    scope = "memory"

    def __init__(self):
        self.site = self
        self.objects = {}

    def put(self, name, data):
        self.objects[name] = next(_etags), data

    def delete(self, name):
        del self.objects[name]

    def file(self, filename, script=None):
        return _Object(self.objects, filename.path, self.status(filename.path)) if filename.path else None

    def status(self, path, script=None):
        if path in self.objects:
            etag, data = self.objects[path]
            return Status(False, len(data), etag)
        if self._names(path):
            return Status(True, 0, None)
        raise MissingFileError(f"{path}: no such object")

    def _names(self, folder):
        prefix = posixpath.join(folder, "")
        return dict.fromkeys(
            {name[len(prefix) :].split("/")[0] for name in self.objects if name.startswith(prefix)}
        )


class _Object(Source):
    def __init__(self, objects, name, status):
        self.name, self.size, self.stamp = name, status.size, status.stamp
        self._objects = objects

    def read_ranges(self, ranges):
        self.check()
        _, data = self._objects[self.name]
        return [data[offset : offset + size] for offset, size in ranges]

    def check(self):
        if self._objects.get(self.name, (None,))[0] != self.stamp:
            raise self.changed()
