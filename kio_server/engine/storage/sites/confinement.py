"""Keeping paths inside some folders, in two steps.

`resolve` turns a path into one that is free of symlinks, so that it can be judged by its text. `open_beneath`
then opens it and follows no symlink at all, so that one swapped in between the two steps leads nowhere.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from kio_server.engine.storage.sites.object_names import is_object, normalized

_MOST_LINKS = 40
# O_PATH passes through a folder that may be entered but not listed.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def is_under(path: bytes, folders: Iterable[bytes]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip(b"/") + b"/") for folder in folders)


def mapped(path: bytes, maps: Mapping[bytes, bytes]) -> bytes:
    """The path with the longest of the prefixes that it starts with rewritten."""
    old = max((old for old in maps if is_under(path, [old])), key=len, default=None)
    return path if old is None else maps[old] + path[len(old.rstrip(b"/")) :]


def resolve(path: bytes, maps: Mapping[bytes, bytes], known: Sequence[bytes]) -> bytes | None:
    """As realpath, but the targets of symlinks are mapped. None for a loop. It may lead to an object.

    What does not exist is resolved by its text, so the answer does not tell whether it does. A `..` would
    still tell a link from a folder, so it is also None if one in `path` steps out of a folder that is neither
    in nor above those `known`.
    """
    if is_object(path):
        return normalized(path)
    done: list[bytes] = []
    ahead = path.split(b"/")[::-1]
    links, unread = 0, len(ahead)
    while ahead:
        name = ahead.pop()
        is_own, unread = len(ahead) < unread, min(len(ahead), unread)
        if name == b"..":
            here = b"/" + b"/".join(done)
            if is_own and not (is_under(here, known) or any(is_under(each, [here]) for each in known)):
                return None
            del done[-1:]
        elif name not in (b"", b"."):
            try:
                target = mapped(os.readlink(b"/".join([b"", *done, name])), maps)
            except OSError:
                done.append(name)
                continue
            if (links := links + 1) > _MOST_LINKS:
                return None
            if is_object(target):
                return normalized(b"/".join([target, *ahead[::-1]]))
            if target.startswith(b"/"):
                done.clear()
            ahead += target.split(b"/")[::-1]
    return b"/" + b"/".join(done)


def status_beneath(path: bytes) -> os.stat_result:
    """As lstat of a resolved path, following no symlink on the way either."""
    folder, name = os.path.split(path)
    descriptor = open_beneath(folder, _PASS_THROUGH)
    try:
        return os.lstat(name or b".", dir_fd=descriptor)
    finally:
        os.close(descriptor)


def open_beneath(path: bytes, flags: int, create_under: Iterable[bytes] = ()) -> int:
    """Opens a resolved path. Whatever is missing of it inside `create_under` is made, as folders."""
    *folders, last = path.split(b"/")[1:]
    steps = [*((name, _PASS_THROUGH) for name in folders), (last or b".", flags | os.O_NOFOLLOW)]
    here, walked = os.open(b"/", _PASS_THROUGH), b""
    for name, how in steps:
        try:
            if is_under(walked, create_under):
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=here)
            following = os.open(name, how, dir_fd=here)
        except OSError as error:
            if error.errno == errno.ELOOP:
                raise PermissionError(errno.EACCES, "it became a symlink while it was being opened") from None
            raise
        finally:
            os.close(here)
        here, walked = following, walked + b"/" + name
    return here
