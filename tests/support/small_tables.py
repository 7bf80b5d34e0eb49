"""Small tables for the writers' tests, with the bytes that they must come to."""

import os
import struct

from kio_client.core.batch import Batch, Encoding, Packed
from kio_server.engine.storage.sites.local import LocalSite

KIND = "float_vector"


def local_site():
    return LocalSite(load_url=None)


def payload(key, length):
    return (key.encode() * (4 * length))[: 4 * length]


def batch(*keys, length=3):
    entries = Batch(KIND)
    for key in keys:
        entries.append(key.encode(), Packed(Encoding.FLOAT32, length, 1, payload(key or "-", length)))
    return entries


def vector(key, length=3):
    return b"\0BFV \4" + struct.pack("<i", length) + payload(key or "-", length)


def ark(*keys, length=3):
    return b"".join(key.encode() + b" " + vector(key, length) for key in keys)


def scp(name, *keys):
    return "".join(
        f"{key} {name}:{len(ark(*keys[:i])) + len(key) + 1}\n" for i, key in enumerate(keys)
    ).encode()


def contents(folder):
    """Every file's bytes by its path within the folder, hidden files too."""
    return {os.path.relpath(path, folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
