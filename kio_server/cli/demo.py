"""`kio demo`."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import click

import kio_client as kio
from kio_client import kernels
from kio_server.cli import terminal

SAMPLE = Path(__file__).with_name("sample")

_NEXT_STEPS = """
For your own data, on the data node:
    {kio} serve /path/to/recipe
and in another shell there:
    {kio} info scp:kio://127.0.0.1/data/train/feats.scp

    import kio_client as kio
    for key, feats in kio.read("scp:kio://127.0.0.1/data/train/feats.scp"): ...

If the recipe has moved, serve it with --map OLD=NEW.
For trainers on other machines, serve it with --host 0.0.0.0 and --token-file FILE.
They set KIO_TOKEN, and write the data node's name in place of 127.0.0.1."""


@click.command()
def demo() -> None:
    """Serve a small sample of real speech features, and stream it through the client."""
    command = [sys.executable, "-m", "kio_server.cli", "serve", str(SAMPLE), "--port", "0"]
    command += ["--log-level", "warning"]
    # The user's own settings, such as a token file, are not meant for this server.
    environment = {
        name: value for name, value in os.environ.items() if name == "KIO_KERNELS" or name[:4] != "KIO_"
    }
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as server:
        try:
            assert server.stdout
            if not (announcement := server.stdout.readline().split()):
                raise kio.KioError("the demo's server did not start")
            _stream(announcement[-1].decode())
        finally:
            server.terminate()
    program = sys.argv[0] if Path(sys.argv[0]).name == "kio" else "kio"
    for line in _NEXT_STEPS.format(kio=program).split("\n"):
        terminal.show(line)


def _stream(url: str) -> None:
    terminal.show(
        f"A server is up at {url}. Streaming scp:{url}/feats.scp (kernels: {kernels.IMPLEMENTATION})"
    )
    terminal.show()
    words = dict(kio.read(f"ark:{url}/text", "token_vector"))
    for key, feats in kio.read(f"scp:{url}/feats.scp"):
        frames, width = feats.shape
        terminal.show(
            f"  {key}  {frames:>3} x {width} {feats.dtype}  mean {feats.mean():5.2f}  {' '.join(words[key])}"
        )
