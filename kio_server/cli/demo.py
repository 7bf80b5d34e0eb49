"""`kio demo`."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

import kio_client as kio
from kio_client import kernels
from kio_server.cli import terminal

SAMPLE = Path(__file__).with_name("sample")

_SHADES = " .:-=+*#%@"
_PICTURE_ROWS, _PICTURE_COLUMNS = 8, 76
_QUIET, _LOUD = 12, 22
"""The log energies of the first shade and of the last."""

_NEXT_STEPS = """
For your own data, on the data node:
    {kio} serve /path/to/recipe
and in another shell there:
    {kio} info scp:kio://127.0.0.1/data/train/wav.scp

    import kio_client as kio
    data = kio.Dataset("kio://127.0.0.1/data/train", fields=["wav", "text"]).fbank(80)
    for batch in data.batches(max_seconds=600): ...

If the recipe has moved, serve it with --map OLD=NEW.
For trainers on other machines, serve it with --host 0.0.0.0 and --token-file FILE.
They set KIO_TOKEN, and write the data node's name in place of 127.0.0.1."""


@click.command()
def demo() -> None:
    """Serve a small sample of real speech, make batches of features from it, and draw one."""
    command = [sys.executable, "-m", "kio_server.cli", "serve", str(SAMPLE), "--port", "0"]
    command += ["--log-level", "warning"]
    # The user's own settings, such as a token file, are not meant for this server.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name == "KIO_KERNELS" or not name.startswith("KIO_")
    }
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as server:
        try:
            assert server.stdout
            if not (announcement := server.stdout.readline().split()):
                raise kio.KioError("the demo's server did not start")
            _show_batches(announcement[-1].decode())
        finally:
            server.terminate()
    program = sys.argv[0] if Path(sys.argv[0]).name == "kio" else "kio"
    for line in _NEXT_STEPS.format(kio=program).split("\n"):
        terminal.show(line)


def _show_batches(url: str) -> None:
    terminal.show(f"A server is up at {url}. It sends FLAC files, and the client makes filterbanks of them.")
    terminal.show(f"Batches of up to 8 s, padding included (kernels: {kernels.IMPLEMENTATION})")
    batches = list(kio.Dataset(url, fields=["wav", "text"]).fbank(80).batches(max_seconds=8, shuffle=False))
    for number, batch in enumerate(batches, 1):
        feats = batch["feats"]
        terminal.show()
        terminal.show(f"Batch {number} has the shape {feats.shape}")
        for key, frames, words in zip(batch.keys, batch.lengths["feats"], batch["text"], strict=True):
            terminal.show(f"  {key}  {frames:>3} x {feats.shape[2]} {feats.dtype}  {' '.join(words)}")

    terminal.show()
    terminal.show("Batch 1 with its padding, where time runs to the right and frequency upward")
    for feats, words in zip(batches[0]["feats"], batches[0]["text"], strict=True):
        for line in _picture(feats):
            terminal.show(f"  |{line}|")
        terminal.show(f"   {' '.join(words)}")


def _picture(feats: NDArray[np.float32]) -> list[str]:
    """Each character shows the mean of a block of the matrix."""
    bands = [band.mean(1) for band in np.array_split(feats, _PICTURE_ROWS, axis=1)]
    cells = np.array([[block.mean() for block in np.array_split(band, _PICTURE_COLUMNS)] for band in bands])
    levels = np.interp(cells, [_QUIET, _LOUD], [0, len(_SHADES) - 1]).round().astype(int)
    return ["".join(_SHADES[level] for level in row) for row in levels[::-1]]
