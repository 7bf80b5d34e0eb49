"""Samples, and the machine that they were taken on, kept as JSON. A run replaces only its own workloads."""

from __future__ import annotations

import json
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.rounds import Samples
from kio_client.kernels import IMPLEMENTATION

VERSION = 1
_PACKAGES = (
    "kaldi-kio",
    "numpy",
    "grpcio",
    "protobuf",
    "kaldi_native_io",
    "kaldiio",
    "pyarrow",
    "lhotse",
    "torch",
)


class Result(NamedTuple):
    samples: Samples
    machine: str
    notes: list[str]


def load(path: Path) -> dict[str, Result]:
    """By workload. Nothing, if there is no file or it has another version."""
    stored = json.loads(path.read_text()) if path.exists() else {}
    if stored.get("version") != VERSION:
        return {}
    return {name: Result(**result) for name, result in stored["workloads"].items()}


def record(path: Path, name: str, result: Result | None) -> None:
    """None drops what an earlier run measured."""
    results = {**load(path), name: result}
    workloads = {name: result._asdict() for name, result in results.items() if result}
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps({"version": VERSION, "workloads": workloads}, indent=1))
    draft.replace(path)


def machine() -> str:
    """The hardware and the versions, as a sentence or two."""
    model = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip("\t :")
    cores, gibibytes = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    versions = [
        f"{name} {each.version}" for name in _PACKAGES for each in [*metadata.distributions(name=name)][:1]
    ]
    return (
        f"{model or platform.machine()}, {cores} cores, {gibibytes:.0f} GiB, Linux {platform.release()}, "
        f"{' '.join(platform.libc_ver())}. Python {platform.python_version()}, {', '.join(versions)}. "
        f"kio's kernels: {IMPLEMENTATION}."
    )
