"""From a wxfilename to its Output."""

from __future__ import annotations

import os
import re

from kio_client.core.errors import AccessError, MissingFileError, UsageError, naming
from kio_client.core.keys import to_bytes
from kio_client.core.specifiers import is_url
from kio_server.engine.storage.filenames import Filename, parse_output
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Input
from kio_server.engine.writers.claims import TargetClaim
from kio_server.engine.writers.in_place import DescriptorOutput, PipeOutput
from kio_server.engine.writers.outputs import Output
from kio_server.engine.writers.staged import StagedFile

# Even where these lead to a regular file, the shell that redirected them holds it open: it must stay.
_STANDARD = {"": 1, "/dev/stdout": 1, "/dev/stderr": 2}
_NUMBERED = re.compile(r"/(?:dev|proc/self)/fd/([0-9]{1,9})")


def open_output(site: Site, name: str, script: Input | None = None) -> Output:
    """`script` is the list of destinations that gave the name, if one did."""
    if is_url(name):
        raise UsageError(f"{name} cannot be written from here: all files of a table must lie in one place")
    filename = parse_output(name)
    if filename.path.endswith("/"):
        raise UsageError(f"{name} names a folder, and a file is wanted here")
    with naming(name):
        if site.working_folder:
            if output := _in_place(site, site.working_folder, filename):
                return output
        elif not filename.path:
            raise AccessError(
                "a server writes to no command and not to its stdout; name a file under its root"
            )
        return StagedFile(TargetClaim(site, name, site.output_path(name, script)))


def _in_place(site: Site, folder: bytes, filename: Filename) -> Output | None:
    path = filename.path
    if filename.command:
        return PipeOutput(filename.command, folder)
    if path in _STANDARD:
        return DescriptorOutput.inherited(path or "stdout", _STANDARD[path])
    if numbered := _NUMBERED.fullmatch(path):
        return DescriptorOutput.inherited(path, int(numbered[1]))
    try:
        if site.status(path).is_folder or site.file(filename):
            return None
    except MissingFileError:
        return None
    return DescriptorOutput.special(path, os.path.join(folder, to_bytes(path)))
