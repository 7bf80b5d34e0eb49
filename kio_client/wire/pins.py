"""Keeps all calls on a table at one version of its data, on whichever replicas they go to.

A server compares the stamps of its files only with a version that it gave out itself. With any other version
it can compare just a sample, which a rewrite in place may leave as it was. So:

- The first listed replica that answers says which data is meant. The others are asked at once whether they
  have it, and each that does is from then on sent its own stamps.
- A replica that joins later counts only once the others have confirmed that their files are unchanged.
- A replica that had this version and now reports a change ends the read, since the others may share its
  storage. One that never had the version is a stale copy, and is passed over with a warning.
- With a stored index every replica checks all that it serves, so a change on one only rules that one out.
"""

from __future__ import annotations

import logging
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import TypeVar

from kio_client.core.backend import TableRef, content_hash
from kio_client.core.errors import ChangedError, MissingFileError, UsageError
from kio_client.wire import messages
from kio_client.wire import tables_pb2 as pb
from kio_client.wire.channels import Address, Channel
from kio_client.wire.replicas import Attempt, Replicas

_T = TypeVar("_T")

_log = logging.getLogger("kio")
_NODE, _NODE_AND_STAMPS = slice(17, 25), slice(17, 33)


class ReplicatedVersion(bytes):
    """A version, with its form for each replica that has served it. A pickle takes these along."""

    def __init__(self, _: bytes) -> None:
        self.by_replica: dict[Address, bytes] = {}


class _ReadEnded(Exception):
    """Carries the message of a ChangedError past the failover, which would try another replica."""


class Pin:
    """Without a version, and until `open` is called, calls go to any replica as they are."""

    def __init__(self, replicas: Replicas, ref: TableRef, version: bytes = b"") -> None:
        self.table = messages.table_to_wire(ref)
        """For a request to copy. `run` fills in the version."""
        self.version = version if isinstance(version, ReplicatedVersion) else ReplicatedVersion(version)
        self._replicas = replicas
        self._ref = ref
        self._warned: set[Address] = set()
        self._change = ""
        """The message of the change that ended the read. Every later call raises it again."""

    def open(self, index: bool) -> pb.Description:
        """Describes the table. If it has no version yet, the first listed replica that answers gives one."""
        request = pb.DescribeRequest(table=self.table, index=index)

        def attempt(channel: Channel) -> Generator[tuple[Address, pb.Description], None, None]:
            try:
                yield channel.address, _described(channel, request)
            except UsageError as error:
                if self._ref.corpus and str(error).startswith("container number"):
                    cause = "is too old to read manifests and tars. Upgrade kio there"
                    raise UsageError(f"{self._ref.path}: the server {channel.address} {cause}") from None
                raise

        if self.version:
            ((_, description),) = self.run(request.table, attempt)
            return description
        ((first, description),) = self._replicas.run(attempt, pinned=False, in_order=True)
        self.version = ReplicatedVersion(description.version)
        self.version.by_replica[first] = description.version
        with self._remembering_change():
            self._replicas.try_others(first, self._compare)
        if (listed_first := self._replicas.hosts[0]) != first.host:
            _log.warning(
                "%s did not open %s, so %s says which data is meant", listed_first, self._ref.path, first
            )
        return description

    def run(self, table: pb.Table, attempt: Attempt[_T]) -> Generator[_T, None, None]:
        """As `Replicas.run`. `table` is part of the attempt's request, and gets each replica's version."""

        def pinned(channel: Channel) -> Generator[_T, None, None]:
            with self._handling_change(channel):
                if self.version:
                    table.version = self.version.by_replica.get(channel.address) or self._join(channel)
                yield from attempt(channel)

        if self._change:
            raise ChangedError(self._change)
        with self._remembering_change():
            yield from self._replicas.run(pinned, pinned=bool(self.version))

    def _join(self, channel: Channel) -> bytes:
        """Returns the version for a replica that has not served this table before."""
        own = self._version_on(channel)
        self._replicas.try_others(channel.address, self._compare)
        return self.version.by_replica.setdefault(channel.address, own)

    def _compare(self, channel: Channel) -> Generator[bytes, None, None]:
        with self._handling_change(channel):
            yield self.version.by_replica.setdefault(channel.address, self._version_on(channel))

    def _version_on(self, channel: Channel) -> bytes:
        """Returns the version with this replica's stamps. Raises ChangedError if it has other files."""
        version = bytearray(self.version.by_replica.get(channel.address, self.version))
        theirs = self._describe(channel, bytes(version))
        if _node(theirs) and _node(self.version):
            version[_NODE_AND_STAMPS] = theirs[_NODE_AND_STAMPS]
        return bytes(version)

    def _describe(self, channel: Channel, version: bytes) -> bytes:
        return _described(
            channel, pb.DescribeRequest(table=messages.table_to_wire(self._ref, version))
        ).version

    def _has_served(self, channel: Channel) -> bool:
        if channel.address in self.version.by_replica:
            return True
        with suppress(MissingFileError):
            node = _node(self.version)
            return bool(node) and node == _node(self._describe(channel, b""))
        return False

    @contextmanager
    def _handling_change(self, channel: Channel) -> Generator[None, None, None]:
        """Decides whether a ChangedError ends the read, or only rules this replica out."""
        try:
            yield
        except ChangedError as change:
            address = channel.address
            if not self.version or len(self._replicas.addresses()) < 2:
                raise
            if not content_hash(self.version) and self._has_served(channel):
                raise _ReadEnded(f"{address}: {change}") from None
            if address not in self._warned:
                self._warned.add(address)
                _log.warning(
                    "the replicas disagree on %s: %s has other data, and is not used", self._ref.path, address
                )
            raise

    @contextmanager
    def _remembering_change(self) -> Generator[None, None, None]:
        try:
            yield
        except _ReadEnded as ended:
            self._change = str(ended)
            raise ChangedError(self._change) from None


def _described(channel: Channel, request: pb.DescribeRequest) -> pb.Description:
    return pb.Description.FromString(list(channel.call("Describe", request.SerializeToString()))[-1])


def _node(version: bytes) -> bytes:
    """The node that gave the version out. A table with a stored index has one version on all nodes."""
    return b"" if content_hash(version) else version[_NODE]
