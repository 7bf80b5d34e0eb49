"""A client does one thing after another, at random, and checks every value that it gets."""

from __future__ import annotations

import random
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, zip_longest
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any, NamedTuple

import grpc
import numpy as np

import kio_client as kio
from benchmarks.servers import NO_PROXY
from benchmarks.soak import corpus
from benchmarks.soak.corpus import Entry, Served

READS, VALUES, BYTES = "reads", "values checked", "bytes checked"
CANCELS, REFUSALS, WRITES = "cancelled reads", "bad requests refused", "writes"
ABANDONED, CUT_OFF = "abandoned writes", "writes lost with the worker"
WRONG, FAILED = "wrong values", "failed reads and writes"
COUNTS = (READS, VALUES, BYTES, CANCELS, REFUSALS, WRITES, ABANDONED, CUT_OFF, WRONG, FAILED)


class Plan(NamedTuple):
    address: str
    kill: float
    """By `time.monotonic`, as `end` is."""
    end: float


_tables: dict[str, Served] = {}


def prepare(root: Path, ready: Barrier) -> None:
    """Once in each process, before the clock starts."""
    _tables.update(corpus.load(root))
    ready.wait()


def run(plan: Plan, tokens: list[str]) -> Counter[str]:
    """The counts of one thread for each token. With a token of its own, each has a connection of its own."""
    with ThreadPoolExecutor(len(tokens)) as threads:
        return sum(threads.map(lambda token: _Client(plan, token).run(), tokens), Counter())


class _Abandon(Exception):
    pass


class _Client:
    def __init__(self, plan: Plan, token: str) -> None:
        self._plan = plan
        self._options = kio.Options(token=token)
        self._random = random.Random()
        self._counts = Counter[str]()
        self._root = f"kio://{plan.address}"
        self._upload = f"{self._root}/{corpus.UPLOADS}/{token}.ark"
        self._uploaded: list[Entry] = []

    def run(self) -> Counter[str]:
        weights = {self._fetch: 10, self._stream: 3, self._cancel: 3, self._misbehave: 3, self._write: 1}
        action = self._write  # first, so that the number of files does not grow later
        while time.monotonic() < self._plan.end:
            try:
                action()
            except Exception:
                self._counts[FAILED] += 1
                traceback.print_exc()
            (action,) = self._random.choices(list(weights), list(weights.values()))
        return self._counts

    def _fetch(self) -> None:
        url, (_, kind, entries) = self._any_table()
        wanted = self._random.sample(entries, self._random.randint(1, min(len(entries), 16)))
        keys = [key for key, _ in wanted]
        with kio.open(url, kind, options=self._options) as table:
            self._check(zip(keys, table.get_many(keys), strict=True), wanted)
            self._check([(keys[0], table[keys[0]])], wanted[:1])

    def _stream(self) -> None:
        url, (_, kind, entries) = self._any_table()
        self._check(kio.read(url, kind, options=self._options), entries)

    def _cancel(self) -> None:
        url, (_, kind, entries) = self._any_table()
        count = self._random.randint(1, len(entries) // 3)
        with kio.read(url, kind, options=self._options) as reader:
            self._check(islice(reader, count), entries[:count])
        self._counts[CANCELS] += 1

    def _misbehave(self) -> None:
        url, (_, kind, _) = self._any_table()
        root, options = self._root, self._options
        mistakes: list[tuple[type[Exception], Callable[[], object]]] = [
            (kio.MissingKeyError, lambda: kio.open(url, kind, options=options)["nobody"]),
            (kio.MissingFileError, lambda: kio.open(f"{root}/{self._random.random()}.ark", options=options)),
            (kio.AccessError, lambda: kio.open(f"{root}/../outside.ark", options=options)),
            (kio.AccessError, lambda: kio.open(url, options=kio.Options(token="unknown"))),
            (kio.DataError, lambda: list(kio.read(f"{root}/{corpus.CUT_ARCHIVE}", options=options))),
            (kio.DataError, lambda: list(kio.read(f"{root}/plain/table.ark", "posterior", options=options))),
            (grpc.RpcError, self._send_noise),
        ]
        refusal, mistake = self._random.choice(mistakes)
        try:
            mistake()
        except refusal:
            self._counts[REFUSALS] += 1
        else:
            raise AssertionError(f"a bad request was answered, and {refusal.__name__} was due")

    def _send_noise(self) -> None:
        noise = self._random.randbytes(self._random.randint(1, 200))
        metadata = (("authorization", f"Bearer {self._options.token}"),)
        with grpc.insecure_channel(self._plan.address, NO_PROXY) as channel:
            call: Any = channel.unary_stream("/kio.v1.Tables/Fetch")
            list(call(noise, metadata=metadata))

    def _write(self) -> None:
        """Replaces its table, or gives up before the end and must find the old one."""
        entries, began = self._random.sample(_tables["plain"].entries, 6), time.monotonic()
        try:
            with kio.create(self._upload, "float_matrix", options=self._options) as out:
                for key, value in entries:
                    out[key] = value
                if self._uploaded and self._random.random() < 0.3:
                    raise _Abandon
            self._uploaded = entries
            self._counts[WRITES] += 1
        except _Abandon:
            self._counts[ABANDONED] += 1
        except kio.UnavailableError:
            # A write cannot resume, and may have been committed without a word of it.
            if self._counts[CUT_OFF] or not began - 1 < self._plan.kill < time.monotonic():
                raise
            self._uploaded = []
            self._counts[CUT_OFF] += 1
            return
        self._check(kio.open(self._upload, options=self._options).items(), self._uploaded)

    def _any_table(self) -> tuple[str, Served]:
        table = self._random.choice(list(_tables.values()))
        return f"{self._root}/{self._random.choice(table.forms)}", table

    def _check(self, found: Iterable[Entry], expected: list[Entry]) -> None:
        for (key, value), (right_key, right) in zip_longest(found, expected, fillvalue=("", np.empty(0))):
            same = key == right_key and value.dtype == right.dtype and np.array_equal(value, right)
            self._counts[WRONG] += not same
            self._counts[VALUES] += 1
            self._counts[BYTES] += value.nbytes
        self._counts[READS] += 1
