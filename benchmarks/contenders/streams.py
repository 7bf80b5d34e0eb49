"""Reading a whole table in file order."""

from __future__ import annotations

import shlex
import shutil
import subprocess
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import grpc
import kaldi_native_io as library
import numpy as np

import kio_client as kio
from benchmarks.contenders.base import LIBRARY, Job, KioContender, TableContender
from benchmarks.peers import stream
from benchmarks.servers import NO_PROXY, Server, running
from benchmarks.tables import Entries


class Stream(KioContender):
    def prepare(self, server: Server) -> Job:
        return lambda: kio.read(self.rspecifier(server), self.table.read_kind)


class Chunks(KioContender):
    def prepare(self, server: Server) -> Job:
        return lambda: (
            ("", chunk) for chunk in kio.read(self.rspecifier(server), self.table.read_kind).chunks()
        )

    def delivered(self, server: Server) -> Entries:
        for _, chunk in super().delivered(server):
            yield from zip(chunk.keys, map(np.copy, np.split(chunk.data, chunk.offsets[1:-1])), strict=True)


@dataclass(frozen=True, kw_only=True)
class BareStream(TableContender):
    """The archive's bytes over grpcio, each message copied once into an array. Nothing is parsed."""

    name: str = "bare gRPC stream"

    def serve(self) -> AbstractContextManager[Server]:
        return running("benchmarks.peers.stream", self.table.path("ark"))

    def prepare(self, server: Server) -> Job:
        read: Any = grpc.insecure_channel(server.address, NO_PROXY).unary_stream(stream.METHOD)
        return lambda: (("", np.frombuffer(message, np.uint8).copy()) for message in read(b""))

    def expected(self) -> Entries:
        return (("", np.frombuffer(message, np.uint8)) for message in stream.messages(self.table.path("ark")))


@dataclass(frozen=True, kw_only=True)
class Sequential(TableContender):
    """A sequential reader class. The library's is not charged for making its arrays safe to keep."""

    name: str = LIBRARY
    stem: str = ""
    """Of the class, if it is not that of the table's kind."""

    def prepare(self, server: Server) -> Job:
        reader = getattr(self.module, f"Sequential{self.stem or self.table.read_stem}Reader")
        return lambda: reader(self.table.rspecifier(self.form))

    def expected(self) -> Entries | None:
        return None if self.name == LIBRARY else replace(self, name=LIBRARY).delivered(Server())


@dataclass(frozen=True, kw_only=True)
class LibraryCopies(TableContender):
    """The library, with each value made into an owned array, as kio's are."""

    name: str = "library + copy"

    def prepare(self, server: Server) -> Job:
        dtype = np.int32 if self.table.kind == "int32_vector" else np.float32
        return lambda: ((key, np.array(value, dtype)) for key, value in self.table.read(self.form))


@dataclass(frozen=True, kw_only=True)
class Kaldiio(TableContender):
    name: str = "kaldiio"

    def exact(self) -> bool:
        return not (self.table.compressed or self.table.text)

    def prepare(self, server: Server) -> Job:
        import kaldiio

        load = kaldiio.load_ark if self.form == "ark" else kaldiio.load_scp_sequential
        return lambda: load(str(self.table.path(self.form)))


@dataclass(frozen=True, kw_only=True)
class KaldiCopy(TableContender):
    """copy-feats, or its like for vectors, to /dev/null. Its start-up is timed too."""

    name: str = "Kaldi"

    def absence(self) -> str:
        return "" if shutil.which(self._command()[0]) else "Kaldi is left out: its programs are not on PATH."

    def prepare(self, server: Server) -> Job:
        def copy() -> Entries:
            subprocess.run([*self._command(), "ark:/dev/null"], stderr=subprocess.DEVNULL, check=True)
            return ()

        return copy

    def delivered(self, server: Server) -> Entries:
        reader = getattr(library, f"Sequential{self.table.read_stem}Reader")
        entries: Entries = reader(f"ark:{shlex.join(self._command())} ark:- 2>/dev/null |")
        return entries

    def _command(self) -> list[str]:
        programs = {"float_vector": "copy-vector", "int32_vector": "copy-int-vector"}
        return [programs.get(self.table.kind, "copy-feats"), self.table.rspecifier(self.form)]


@dataclass(frozen=True, kw_only=True)
class Flight(TableContender):
    batch_bytes: int

    def absence(self) -> str:
        return "" if find_spec("pyarrow") else "Flight is left out: pyarrow is not installed."

    def serve(self) -> AbstractContextManager[Server]:
        return running("benchmarks.peers.flight", self.table.path("scp"), self.batch_bytes)

    def prepare(self, server: Server) -> Job:
        from benchmarks.peers.flight import Client

        return Client(server.address).read
